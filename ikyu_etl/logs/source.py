"""Landing the folder of access logs. Only files that have changed are opened, and only new lines parsed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from daylake.days import DAY, Window
from daylake.draft import Draft, open_draft
from daylake.engines.embedded import Embedded, open_embedded
from daylake.files.listing import SourceFile, list_files
from daylake.rejects import replace_rejects
from daylake.settings import Settings
from daylake.sources import Landing, Source
from daylake.sql import literal
from daylake.store import Store
from ikyu_etl.erasures import purge, read_erased
from ikyu_etl.landed import LANDED_EVENTS, REJECTED
from ikyu_etl.logs import events
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.identity import Log, Register
from ikyu_etl.logs.loading import Loaded, Portion, load
from ikyu_etl.logs.survey import Found, survey
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

_NO_REJECTS = pa.schema({"file": pa.string(), "log": pa.string(), "line": pa.int64(), "reason": pa.string()})


class LogSource(Source):
    """Its notes hold `logs`, and `files`, which gives each file's stamp, log and number of data lines."""

    landed = LANDED_EVENTS

    def __init__(
        self,
        folder: str | Path | None,
        store: Store,
        settings: Settings,
        options: IkyuSettings,
        masker: Masker,
    ) -> None:
        self.folder, self.store, self.settings = folder, store, settings
        self.options, self.masker, self.checksums = options, masker, ChecksumFiles(store)
        self.rules = options.model_dump_json(include={"timezone", "kept_query_keys", "private_paths"})

    def probe(self) -> str:
        files = list_files(self.folder, "ikyu.logs", self.settings.home) if self.folder else []
        return repr([(file.name, file.stamp()) for file in files])

    def land(self, days: Window | None) -> Landing:
        if self.folder is None:
            return Landing()
        purge(self.store, LANDED_EVENTS, self.settings.memory_mb)
        with open_draft(self.store, LANDED_EVENTS) as draft:
            self.masker.erased = read_erased(self.store)
            notes = {"logs": {}, "files": {}, "rules": self.rules, **draft.base.ledger.notes}
            files = list_files(self.folder, "ikyu.logs", self.settings.home)
            refused: dict[str, str] = {}
            found = self._find_changed(files, notes, refused)
            present = {file.name for file in files}
            if found or not present.issuperset(notes["files"]) or notes["rules"] != self.rules:
                with open_embedded(self.settings.memory_mb, draft.scratch / "spill") as engine:
                    # A file can prove bad after some of its rows are staged. Then all is staged without it.
                    while (staged := self._stage(draft, engine, notes, found, present, refused)) is None:
                        found = [one for one in found if one.file.name not in refused]
                        draft.discard()
                draft.publish(notes=staged)
        problems = [f"{name} was refused: {cause}." for name, cause in sorted(refused.items())]
        return Landing(
            problems, {"files": len(files), "files read": len(found), "files refused": len(refused)}
        )

    def _find_changed(
        self, files: Sequence[SourceFile], notes: Mapping[str, Any], refused: dict[str, str]
    ) -> list[Found]:
        known = notes["files"] if notes["rules"] == self.rules else {}

        changed = [file for file in files if file.stamp() != known.get(file.name, [None])[0]]
        records = {file.name: notes["files"][file.name] for file in changed if file.name in notes["files"]}
        earlier = {name: Log(*notes["logs"][log]) for name, (_, log, _) in records.items() if log}
        return survey(changed, earlier, self.checksums, self.masker, refused)

    def _stage(
        self,
        draft: Draft,
        engine: Embedded,
        notes: Mapping[str, Any],
        found: Sequence[Found],
        present: set[str],
        refused: dict[str, str],
    ) -> dict[str, Any] | None:
        """Return the new notes, or None after adding to `refused`."""
        before = {name: Log(*fields) for name, fields in notes["logs"].items()}
        files = {name: record for name, record in notes["files"].items() if name in present}
        register = Register(
            before, {name: record[1] for name, record in files.items() if record[1]}, self.checksums.load
        )
        reread = notes["rules"] != self.rules
        portions = self._find_portions(register, found, reread)
        for one in found:
            lines = one.log.lines - one.shape.header_lines if one.log and one.shape else 0
            files[one.file.name] = [one.stamp, register.files.get(one.file.name), lines]

        kept = {name: portions[name].start if name in portions else log.lines for name, log in before.items()}
        engine.connection.register(
            "kept",
            pa.table({"log": pa.array(kept, pa.string()), "lines": pa.array(kept.values(), pa.int64())}),
        )
        dropped = self._drop_lines(
            draft, engine, {n: log for n, log in before.items() if kept[n] < log.lines}, reread
        )
        parse = partial(events.parse, masker=self.masker, zone=self.options.timezone)
        loaded = load([*portions.values()], parse, draft.scratch)
        rejects = [part.cast(_NO_REJECTS) for part in loaded.rejects]
        engine.connection.register("rejects", pa.concat_tables([_NO_REJECTS.empty_table(), *rejects]))
        keep = "starts_with(log, 'database:') or line <= (select lines from kept where kept.log = old.log)"
        engine.bind("old", self.store.snapshot(REJECTED).rows())
        counts = (
            f"select log, count(*) from (from old where {keep} union all by name from rejects) group by 1"
        )
        bad = Counter(dict(engine.fetch(counts)))
        for name, portion in portions.items():
            log = register.logs[name] = _recount(register.logs[name], name, loaded, dropped[name], bad[name])
            if (log.bad - (not log.terminated)) * 2 > log.records:
                reason = engine.fetch(
                    f"select line, reason from rejects where log = {literal(name)} order by 1 limit 1"
                )
                detail = f"; line {reason[0][0]}: {reason[0][1]}" if reason else ""
                loaded.refused[portion.file.name] = (
                    f"{log.bad:,} of its {log.records:,} lines are bad{detail}"
                )
        if loaded.refused:
            refused |= loaded.refused
            return None
        draft.append(engine, loaded.files)
        replace_rejects(self.store, engine, REJECTED, keep, "from rejects")
        logs = {
            name: [*(vars(log) | {"days": list(log.days)}).values()] for name, log in register.logs.items()
        }
        return {**notes, "logs": logs, "files": files, "rules": self.rules}

    def _find_portions(self, register: Register, found: Sequence[Found], reread: bool) -> dict[str, Portion]:
        """Enter the files in the register. Return, by log, the lines that are to be read."""

        def is_unrelated(one: Found) -> bool:
            return not (one.log and register.find_related(one.file.name, one.log))

        portions: dict[str, Portion] = {}
        # Renamed and grown files first, so that it is known which logs still have an unedited copy.
        for one in sorted(found, key=is_unrelated):
            if not one.log or not one.shape:
                register.files.pop(one.file.name, None)
                continue
            match, read = register.place(one.file.name, one.log, one.completes), self.checksums.load
            again = reread and np.array_equal(read(register.logs[match.log]), read(one.log))
            if (start := 0 if again else match.start) is not None:
                start = min(start, portions[match.log].start) if match.log in portions else start
                portions[match.log] = Portion(
                    one.file, one.stamp, one.shape, match.log, start, partial(read, one.log)
                )
        return portions

    def _drop_lines(
        self, draft: Draft, engine: Embedded, shortened: Mapping[str, Log], redate: bool
    ) -> Counter[str]:
        """Stage the landed rows without the lines that are read again. Return how many each log loses."""
        windows = [Window(*map(date.fromisoformat, log.days)) for log in shortened.values() if log.days]
        # The days of a log may have been found in another zone.
        windows = [Window(window.first - 2 * DAY, window.last + 2 * DAY) for window in windows]
        days = [day for day in draft.base.ledger.filled if any(day in window for window in windows)]
        if not days and not redate:
            return Counter()
        engine.bind("earlier", draft.base.rows(None if redate else windows))
        day = f"timezone({literal(self.options.timezone)}, time)::date" if redate else "day"
        rows = "from earlier join kept using (log)"
        draft.stage(
            engine,
            f"select earlier.* replace ({day} as day) {rows} where line <= lines",
            None if redate else days,
        )
        return Counter(dict(engine.fetch(f"select log, count(*) {rows} where line > lines group by 1")))


def _recount(log: Log, name: str, loaded: Loaded, dropped: int, bad: int) -> Log:
    accepted = log.records - log.bad - dropped + loaded.accepted[name]
    days = sorted([*log.days, *map(str, loaded.days.get(name, ()))])
    return replace(log, records=accepted + bad, bad=bad, days=(days[0], days[-1]) if days else ())

"""Landing the folder of access logs. Only files that have changed are opened, and only new lines parsed."""

import hashlib
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from daylake.days import Window
from daylake.draft import Draft, open_draft
from daylake.engines.embedded import Embedded, open_embedded
from daylake.errors import BadFileError
from daylake.files.listing import SourceFile, list_files
from daylake.ledger import Ledger
from daylake.rejects import replace_rejects
from daylake.settings import Settings
from daylake.sources import Landing, Source
from daylake.sql import literal
from daylake.store import Store
from ikyu_etl.erasures import purge, read_erased
from ikyu_etl.landed import LANDED_EVENTS, REJECTED
from ikyu_etl.logs import events
from ikyu_etl.logs.formats import Shape, find_shape
from ikyu_etl.logs.identity import Log, Register
from ikyu_etl.logs.lines import Checksums, scan
from ikyu_etl.logs.loading import WORKERS, Loaded, Portion, load
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

CHECKSUMS = "log_checksums"
_NO_REJECTS = pa.schema({"file": pa.string(), "log": pa.string(), "line": pa.int64(), "reason": pa.string()})


@dataclass(frozen=True)
class _Found:
    file: SourceFile
    stamp: str
    shape: Shape | None = None
    log: Log | None = None
    completes: bool = False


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
        self.folder, self.store, self.settings, self.options, self.masker = (
            folder,
            store,
            settings,
            options,
            masker,
        )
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
    ) -> list[_Found]:
        known = notes["files"] if notes["rules"] == self.rules else {}

        def look_at(file: SourceFile) -> _Found | None:
            try:
                return self._look_at(file, file.stamp(), notes)
            except (BadFileError, OSError) as error:
                refused[file.name] = str(error)
                return None

        changed = [file for file in files if file.stamp() != known.get(file.name, [None])[0]]
        with ThreadPoolExecutor(WORKERS) as pool:
            return [found for found in pool.map(look_at, changed) if found]

    def _look_at(self, file: SourceFile, stamp: str, notes: Mapping[str, Any]) -> _Found:
        shape = find_shape(file.path)
        if shape is None or not (seen := scan(file.path, shape)).first:
            return _Found(file, stamp)
        name = hashlib.sha256(seen.checksums.tobytes()).hexdigest()[:24]
        self.store.folder.write(f"{CHECKSUMS}/{name}", seen.checksums.astype("<u4").tobytes())
        log = Log(self.masker.digest(seen.first), len(seen.first), name, len(seen.checksums), seen.terminated)
        was = notes["logs"].get(notes["files"].get(file.name, [None, None])[1])
        return _Found(file, stamp, shape, log, bool(was) and self._completes(Log(*was), seen.first))

    def _completes(self, was: Log, first: bytes) -> bool:
        unfinished = not was.terminated and was.records == 1 and len(first) > was.first_length
        return unfinished and self.masker.digest(first[: was.first_length]) == was.first

    def _load(self, name: str) -> Checksums:
        return np.memmap(self.store.folder.fetch([f"{CHECKSUMS}/{name}"], self.store.cache)[0], "<u4", "r")

    def _stage(
        self,
        draft: Draft,
        engine: Embedded,
        notes: Mapping[str, Any],
        found: Sequence[_Found],
        present: set[str],
        refused: dict[str, str],
    ) -> dict[str, Any] | None:
        """Return the new notes, or None after adding to `refused`."""
        before = {name: Log(*fields) for name, fields in notes["logs"].items()}
        files = {name: record for name, record in notes["files"].items() if name in present}
        register = Register(
            before, {name: record[1] for name, record in files.items() if record[1]}, self._load
        )
        reread = notes["rules"] != self.rules
        portions: dict[str, Portion] = {}
        # Renamed and grown files first, so that it is known which logs still have an unedited copy.
        for one in sorted(
            found, key=lambda one: not (one.log and register.find_related(one.file.name, one.log))
        ):
            name = one.file.name
            if not one.log or not one.shape:
                register.files.pop(name, None)
                files[name] = [one.stamp, None, 0]
                continue
            match = register.place(name, one.log, one.completes)
            files[name] = [one.stamp, match.log, one.log.lines - one.shape.header_lines]
            start = 0 if reread and register.logs[match.log].checksums == one.log.checksums else match.start
            if start is not None:
                start = min(start, portions[match.log].start) if match.log in portions else start
                portions[match.log] = Portion(
                    one.file, one.stamp, one.shape, match.log, start, partial(self._load, one.log.checksums)
                )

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
        logs = {name: [*astuple(log)[:-1], list(log.days)] for name, log in register.logs.items()}
        return {**notes, "logs": logs, "files": files, "rules": self.rules}

    def _drop_lines(
        self, draft: Draft, engine: Embedded, shortened: Mapping[str, Log], redate: bool
    ) -> Counter[str]:
        """Stage the landed rows without the lines that are read again. Return how many each log loses."""
        windows = [Window(*map(date.fromisoformat, log.days)) for log in shortened.values() if log.days]
        # The days of a log may have been found in another zone.
        windows = [
            Window(date.fromordinal(w.first.toordinal() - 2), date.fromordinal(w.last.toordinal() + 2))
            for w in windows
        ]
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


def remove_unused_checksums(store: Store, keep_hours: int) -> None:
    """A log that grows leaves its earlier checksums behind.

    Kept versions of the table may still name them.
    """
    with open_draft(store, LANDED_EVENTS) as draft:
        ledgers = store.folder.scan(f"{draft.base.prefix}/_ledger")
        notes = (Ledger.parse(store.folder.read(name) or b"").notes for name in ledgers)
        used = {
            f"{CHECKSUMS}/{Log(*fields).checksums}" for found in notes for fields in found["logs"].values()
        }
        cutoff = time.time() - keep_hours * 3600
        store.folder.delete(
            [name for name, at in store.folder.scan(CHECKSUMS).items() if name not in used and at < cutoff]
        )


def _recount(log: Log, name: str, loaded: Loaded, dropped: int, bad: int) -> Log:
    accepted = log.records - log.bad - dropped + loaded.accepted[name]
    days = sorted([*log.days, *map(str, loaded.days.get(name, ()))])
    return replace(log, records=accepted + bad, bad=bad, days=(days[0], days[-1]) if days else ())

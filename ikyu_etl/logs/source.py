"""Landing the folder of access logs. Only files that have changed are opened, and only new lines parsed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from daylake import Setup
from daylake.engines.duckdb import DuckDBEngine
from daylake.ingest.listing import SourceFile, list_files
from daylake.ingest.sources import Landing, Rejects, Request, name_some
from daylake.storage.snapshots import open_snapshot
from daylake.storage.transaction import Transaction
from daylake.tables.days import DAY, Window
from daylake.tables.sql import literal
from ikyu_etl.erasure_list import read_erased
from ikyu_etl.landed import REJECTED
from ikyu_etl.logs import events
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.identity import Register
from ikyu_etl.logs.inspection import Found, inspect_files
from ikyu_etl.logs.loading import LineRange, Loaded, load
from ikyu_etl.logs.notes import Log, LogFile, LogNotes, read_notes
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

_KEEP_REJECTS = "starts_with(log, 'database:') or line <= (select lines from kept where kept.log = old.log)"
_NO_REJECTS = pa.schema({"file": pa.string(), "log": pa.string(), "line": pa.int64(), "reason": pa.string()})


class LogReader:
    def __init__(self, folder: str | Path, setup: Setup, options: IkyuSettings, masker: Masker) -> None:
        self.folder, self.store, self.home = folder, setup.store, setup.settings.home
        self.options, self.masker, self.checksums = options, masker, ChecksumFiles(setup.store)
        self.rules = options.model_dump_json(include={"timezone", "kept_query_keys", "private_paths"})

    def probe(self) -> str:
        files = list_files(self.folder, "ikyu.logs", self.home)
        return repr([self.rules, [(file.name, file.stamp()) for file in files]])

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        self.masker.erased = read_erased(self.store)
        stored = transaction.base.ledger.notes
        notes = read_notes({"rules": self.rules, **stored})
        files, refused = list_files(self.folder, "ikyu.logs", self.home), dict[str, str]()
        found, present = self._find_changed(files, notes, refused), {file.name for file in files}
        staged = None
        if found or not present.issuperset(notes.files) or notes.rules != self.rules:
            # A file can prove bad after some of its rows are staged. Then all is staged without it.
            while (staged := self._stage(transaction, engine, notes, found, present, refused)) is None:
                found = [one for one in found if one.file.name not in refused]
                transaction.restart()
        return Landing(
            {**stored, **staged.dump()} if staged else None,
            Rejects(_KEEP_REJECTS, "from rejects") if staged else None,
            [f"{name} was refused: {cause}." for name, cause in sorted(refused.items())],
            {"files": len(files), "files read": len(found), "files refused": len(refused)},
            name_some([one.file.name for one in found]),
        )

    def _find_changed(
        self, files: Sequence[SourceFile], notes: LogNotes, refused: dict[str, str]
    ) -> list[Found]:
        stamps = {name: file.stamp for name, file in notes.files.items()} if notes.rules == self.rules else {}
        changed = [file for file in files if file.stamp() != stamps.get(file.name)]
        earlier = {name: notes.logs[file.log] for name, file in notes.files.items() if file.log}
        return inspect_files(changed, earlier, self.checksums, self.masker, refused)

    def _stage(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        notes: LogNotes,
        found: Sequence[Found],
        present: set[str],
        refused: dict[str, str],
    ) -> LogNotes | None:
        """Return the new notes, or None after adding to `refused`."""
        before, files = notes.logs, {name: file for name, file in notes.files.items() if name in present}
        register = Register(
            before, {name: file.log for name, file in files.items() if file.log}, self.checksums.load
        )
        reread = notes.rules != self.rules
        ranges = self._find_ranges(register, found, reread)
        for one in found:
            lines = one.log.lines - one.shape.header_lines if one.log and one.shape else 0
            files[one.file.name] = LogFile(one.stamp, register.files.get(one.file.name), lines)

        kept = {name: ranges[name].start if name in ranges else log.lines for name, log in before.items()}
        engine.connection.register(
            "kept",
            pa.table({"log": pa.array(kept, pa.string()), "lines": pa.array(kept.values(), pa.int64())}),
        )
        dropped = self._drop_lines(
            transaction, engine, {n: log for n, log in before.items() if kept[n] < log.lines}, reread
        )
        parse = partial(events.parse, masker=self.masker, zone=self.options.timezone)
        loaded = load([*ranges.values()], parse, transaction.scratch)
        rejects = [part.cast(_NO_REJECTS) for part in loaded.rejects]
        engine.connection.register("rejects", pa.concat_tables([_NO_REJECTS.empty_table(), *rejects]))
        engine.bind("old", open_snapshot(self.store, REJECTED).files())
        counts = f"select log, count(*) from (from old where {_KEEP_REJECTS} union all by name from rejects) group by 1"
        bad = Counter(dict(engine.fetch(counts)))
        for name, line_range in ranges.items():
            log = register.logs[name] = _recount(register.logs[name], name, loaded, dropped[name], bad[name])
            if (log.bad - (not log.terminated)) * 2 > log.records:
                reason = engine.fetch(
                    f"select line, reason from rejects where log = {literal(name)} order by 1 limit 1"
                )
                detail = f"; line {reason[0][0]}: {reason[0][1]}" if reason else ""
                loaded.refused[line_range.file.name] = (
                    f"{log.bad:,} of its {log.records:,} lines are bad{detail}"
                )
        if loaded.refused:
            refused |= loaded.refused
            return None
        transaction.append(engine, loaded.files)
        return LogNotes(register.logs, files, self.rules)

    def _find_ranges(self, register: Register, found: Sequence[Found], reread: bool) -> dict[str, LineRange]:
        """Enter the files in the register. Return, by log, the lines that are to be read."""

        def is_unrelated(one: Found) -> bool:
            return not (one.log and register.find_related(one.file.name, one.log))

        ranges: dict[str, LineRange] = {}
        # Renamed and grown files first, so that it is known which logs still have an unedited copy.
        for one in sorted(found, key=is_unrelated):
            if not one.log or not one.shape:
                register.files.pop(one.file.name, None)
                continue
            match, read = register.place(one.file.name, one.log, one.completes), self.checksums.load
            again = reread and np.array_equal(read(register.logs[match.log]), read(one.log))
            if (start := 0 if again else match.start) is not None:
                start = min(start, ranges[match.log].start) if match.log in ranges else start
                ranges[match.log] = LineRange(
                    one.file, one.stamp, one.shape, match.log, start, partial(read, one.log)
                )
        return ranges

    def _drop_lines(
        self, transaction: Transaction, engine: DuckDBEngine, shortened: Mapping[str, Log], redate: bool
    ) -> Counter[str]:
        """Stage the landed rows without the lines that are read again. Return how many each log loses."""
        windows = [Window(*map(date.fromisoformat, log.days)) for log in shortened.values() if log.days]
        # The days of a log may have been found in another zone.
        windows = [Window(window.first - 2 * DAY, window.last + 2 * DAY) for window in windows]
        days = [day for day in transaction.base.ledger.filled if any(day in window for window in windows)]
        if not days and not redate:
            return Counter()
        engine.bind("earlier", transaction.base.files(None if redate else windows))
        day = f"timezone({literal(self.options.timezone)}, time)::date" if redate else "day"
        rows = "from earlier join kept using (log)"
        transaction.stage(
            engine,
            f"select earlier.* replace ({day} as day) {rows} where line <= lines",
            None if redate else days,
        )
        return Counter(dict(engine.fetch(f"select log, count(*) {rows} where line > lines group by 1")))


def _recount(log: Log, name: str, loaded: Loaded, dropped: int, bad: int) -> Log:
    accepted = log.records - log.bad - dropped + loaded.accepted[name]
    days = sorted([*log.days, *map(str, loaded.days.get(name, ()))])
    return log._replace(records=accepted + bad, bad=bad, days=[days[0], days[-1]] if days else [])

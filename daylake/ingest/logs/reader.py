"""Landing the folder of access logs. Only files that have changed are opened, and only new lines parsed."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from daylake.engines.duckdb import DuckDBEngine
from daylake.engines.pool import Pool
from daylake.errors import DaylakeError
from daylake.ingest.erasure_list import ErasureList
from daylake.ingest.listing import SourceFile
from daylake.ingest.logs.briefs import Brief
from daylake.ingest.logs.checksums import ChecksumFiles
from daylake.ingest.logs.counts import KEEP_REJECTS, add_counts, count_bad_lines
from daylake.ingest.logs.identity import Register
from daylake.ingest.logs.inspection import Found, inspect
from daylake.ingest.logs.loading import Tally, list_facts, load
from daylake.ingest.logs.notes import LogFile, LogNotes, read_notes
from daylake.ingest.logs.parsing import find_earliest_time
from daylake.ingest.logs.ranges import LineRange
from daylake.ingest.logs.revising import Revision, register_kept, stage_events, write_rezoning
from daylake.ingest.logs.rules import LogRules
from daylake.ingest.parts import REJECTS, Parsed
from daylake.ingest.sources import Landing, Rejects, Request, name_some
from daylake.ingest.tracker import Tracker
from daylake.storage.snapshots import open_snapshot
from daylake.storage.staging import Cluster
from daylake.storage.transaction import Transaction

READING = 2
"""Raise it when lines give more than they did, so that the logs that are still there are read again."""


class LogReader:
    """The reader of a folder or glob of access logs."""

    def __init__(
        self,
        rules: LogRules,
        folder: str | Path,
        home: Path,
        key: bytes,
        erasures: ErasureList,
        cluster: Cluster | None,
    ) -> None:
        self.rules, self.key, self.erasures, self.cluster = rules, key, erasures, cluster
        self.store, self.setting = erasures.store, rules.spelling.name
        self._list_files = partial(SourceFile.find_all, folder, self.setting("logs"), home)
        own = {"timezone": rules.timezone, "reading": READING, "earliest": find_earliest_time(rules).year}
        self.version = json.dumps({**rules.settings, **own})
        """Text that changes when the same lines would give other events."""

    def probe(self) -> str:
        """Return text that changes when a file or a setting does."""
        return repr([self.version, [(file.name, file.stamp()) for file in self._list_files()]])

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """Stage the lines that are new, in place of any that have changed."""
        stored = transaction.base.ledger.notes
        notes = read_notes({"rules": self.version, **stored})
        files, tracker = self._list_files(), Tracker(notes.tracked, self.version)
        found, staged = list[Found](), None
        changes = tracker.find_appended(files, request.is_quick)
        if changes or tracker.records != notes.tracked or notes.rules != self.version:
            pool = Pool.open(transaction, self.cluster)
            brief = Brief.write(pool, self.rules, self.key)
            found = inspect(pool, brief, notes, changes)
            if _reopen_copies(tracker, notes, self._register(notes, tracker, found).edited):
                found = inspect(pool, brief, notes, tracker.find_appended(files, request.is_quick))
            tracker.refused |= {one.name: one.refusal for one in found if one.refusal}
            # A file can prove bad after some of its rows are staged. Then all is staged without it.
            while staged is None:
                found = [one for one in found if one.name not in tracker.refused]
                transaction.restart()
                staged = self._stage(transaction, engine, pool, brief, notes, tracker, found)
        landing = Landing(
            {"masking": self.rules.masking, **stored, **staged.dump()} if staged else None,
            Rejects(KEEP_REJECTS, "from rejects") if staged else None,
            warnings=[] if files else [f"The setting {self.setting('logs')} finds no file."],
            again_at=tracker.find_next_due(),
        )
        return tracker.report(landing, len(files), [one.name for one in found])

    def forget(
        self, transaction: Transaction, engine: DuckDBEngine, file: str | None, ticker: str | None
    ) -> Landing | None:
        """Take out the log that has the name now, or else those that had it last."""
        stored = transaction.base.ledger.notes
        notes = read_notes(stored)
        if not (gone := notes.find_logs(file or "")):
            return None
        kept = {name: 0 if name in gone else log.lines for name, log in notes.logs.items()}
        pool, tracker = Pool.open(transaction, self.cluster), Tracker(notes.tracked, self.version)
        stage_events(self.rules, transaction, self.cluster or engine, pool, notes.logs, Revision(kept), ())
        register_kept(engine, kept)
        _reopen_copies(tracker, notes, gone)
        logs = {name: log.empty(log.lines) if name in gone else log for name, log in notes.logs.items()}
        after = LogNotes(logs, tracker.records, notes.files, notes.rules)
        return Landing({**stored, **after.dump()}, Rejects(KEEP_REJECTS, "from old where false"))

    def _register(self, notes: LogNotes, tracker: Tracker, found: Sequence[Found]) -> Register:
        register = Register(notes, tracker.records, ChecksumFiles(self.store).load)
        register.enter([one for one in found if not one.refusal], notes.rules != self.version)
        return register

    def _stage(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        pool: Pool,
        brief: Brief,
        notes: LogNotes,
        tracker: Tracker,
        found: Sequence[Found],
    ) -> LogNotes | None:
        """Stage the files' new lines, and return the new notes.

        Return None if it must be done again without what was refused or erased.
        """
        register, erased = self._register(notes, tracker, found), self.erasures.read()
        logs, ranges = register.logs, register.ranges
        kept = {name: ranges[name].start if name in ranges else log.lines for name, log in notes.logs.items()}
        revision = Revision(kept, self._write_rezoning(notes, kept))
        outcomes = load(pool, replace(brief, erased=erased), ranges.values())
        loaded = [(one, parsed) for one, parsed in outcomes if isinstance(parsed, Parsed)]
        parts = [part for _, parsed in loaded for part in parsed.parts]
        if exposed := {key for key in list_facts(parts, str) if key not in erased}:
            self.erasures.add(exposed)
            return None
        if refused := {one.found.name: cause for one, cause in outcomes if isinstance(cause, str)}:
            tracker.refused |= refused
            return None
        scanned = list_facts(parts, Found)
        logs |= {register.files[one.name]: one.log for one in scanned if one.log}
        repeats = stage_events(
            self.rules, transaction, self.cluster or engine, pool, notes.logs, revision, parts
        )
        add_counts(logs, list_facts(parts, Tally), repeats)
        register_kept(engine, kept)
        engine.bind("old", open_snapshot(self.store, self.rules.rejected).files())
        engine.connection.register("rejects", _tabulate_rejects(loaded))
        read = {one.found.name: name for name, one in ranges.items()}
        if refused := count_bad_lines(engine, logs, read, self.setting):
            tracker.refused |= refused
            return None
        found = [*{one.name: one for one in [*found, *scanned]}.values()]
        _accept(tracker, found, loaded)
        positions = {name: file.position for name, file in notes.files.items()}
        positions |= {one.name: one.positions[-1] if one.positions else () for one in found}
        files = {name: LogFile(log, positions[name]) for name, log in register.files.items()}
        logs |= {log: logs[log]._replace(file=name) for name, log in register.files.items()}
        return LogNotes(logs, tracker.records, files, self.version)

    def _write_rezoning(self, notes: LogNotes, kept: Mapping[str, int]) -> str:
        """Return the SQL clause that moves the stored rows to a new time zone, or "" if it is unchanged.

        This way the logs that are not read again move too.
        """
        if (zone := json.loads(notes.rules or "{}").get("timezone")) == self.rules.timezone:
            return ""
        local = {
            name: log
            for name, log in notes.logs.items()
            if kept[name] > log.forgotten and "local" in log.clocks
        }
        if mixed := [log.file or name for name, log in local.items() if "zoned" in log.clocks]:
            raise DaylakeError(
                f"The change to {self.setting('timezone')} needs {name_some(mixed)}, which has times with "
                "and without an offset. Restore it, or take its rows out with `daylake forget`."
            )
        return write_rezoning(zone, self.rules.timezone, [*local])


def _tabulate_rejects(loaded: Sequence[tuple[LineRange, Parsed]]) -> pa.Table:
    tables = [REJECTS.append(pa.field("log", pa.string())).empty_table()]
    for one, parsed in loaded:
        if count := len(parsed.rejects):
            rejects = parsed.tabulate_rejects(one.found.name)
            tables.append(rejects.append_column("log", pa.repeat(one.log, count)))
    return pa.concat_tables(tables)


def _accept(tracker: Tracker, found: Sequence[Found], loaded: Sequence[tuple[LineRange, Parsed]]) -> None:
    """Record the files in the tracker.

    One with lines from the future is due again once the first of those times has come.
    """
    times = [(parsed.again_at, one.found.name) for one, parsed in loaded if parsed.again_at]
    early = {name: at for at, name in sorted(times, reverse=True)}
    for one in found:
        was = None if one.change.is_due else tracker.records.get(one.name)
        lines = one.log.lines - one.shape.header_lines if one.log and one.shape else 0
        tracker.accept(one.change, lines, (was and was.again_at) or early.get(one.name))


def _reopen_copies(tracker: Tracker, notes: LogNotes, changed: Collection[str]) -> bool:
    """Make the files due whose lines were left to one of the changed logs. Return whether there are any."""
    names = [
        name
        for name, file in notes.files.items()
        if name in tracker.records and any(other in changed for other in notes.logs[file.log].shares)
    ]
    for name in names:
        tracker.records[name] = tracker.records[name]._replace(again_at=time.time())
    return bool(names)

"""Landing the folder of access logs. Only files that have changed are opened, and only new lines parsed."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from daylake import DaylakeError, Setup
from daylake.engines import DuckDBEngine, Pool
from daylake.ingest import Landing, Rejects, Request, SourceFile, Tracker, Unwanted, name_some
from daylake.storage import Transaction, open_snapshot
from daylake.transform import find_cluster
from ikyu_etl.erasure_list import add_erased, read_erased, seal
from ikyu_etl.landed import REJECTED
from ikyu_etl.logs import events
from ikyu_etl.logs.briefs import Brief
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.counts import KEEP_REJECTS, add_counts, count_bad_lines
from ikyu_etl.logs.identity import Register
from ikyu_etl.logs.inspection import Found, inspect
from ikyu_etl.logs.loading import Loaded, Tally, load
from ikyu_etl.logs.notes import LogFile, LogNotes, read_notes
from ikyu_etl.logs.revising import Revision, register_kept, stage_events, write_rezoning
from ikyu_etl.logs.texts import describe_masking
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

_NO_REJECTS = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string(), "log": pa.string()})


class LogReader:
    """The reader of the source that `ikyu.logs` names."""

    def __init__(self, folder: str | Path, setup: Setup, options: IkyuSettings, masker: Masker) -> None:
        self.folder, self.store, self.home = folder, setup.store, setup.settings.home
        self.options, self.masker, self.rules = options, masker, events.describe_rules(options)
        self.cluster = find_cluster(setup.settings, setup.store, folder)

    def probe(self) -> str:
        """Return text that changes when a file or a setting does."""
        files = SourceFile.find_all(self.folder, "ikyu.logs", self.home)
        return repr([self.rules, [(file.name, file.stamp()) for file in files]])

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """Stage the lines that are new, in place of any that have changed."""
        stored = transaction.base.ledger.notes
        notes = read_notes({"rules": self.rules, **stored})
        files, tracker = (
            SourceFile.find_all(self.folder, "ikyu.logs", self.home),
            Tracker(notes.tracked, self.rules),
        )
        found, staged = list[Found](), None
        changes = tracker.find_appended(files, request.is_quick)
        if changes or tracker.records != notes.tracked or notes.rules != self.rules:
            pool = Pool.open(transaction, self.cluster)
            brief = Brief.write(pool, self.options, self.masker)
            found = inspect(pool, brief, notes, changes)
            if _reopen_copies(tracker, notes, self._register(notes, tracker, found).edited):
                found = inspect(pool, brief, notes, tracker.find_appended(files, request.is_quick))
            tracker.refused |= {one.name: one.refusal for one in found if one.refusal}
            # A file can prove bad after some of its rows are staged. Then all is staged without it.
            while staged is None:
                found = [one for one in found if one.name not in tracker.refused]
                transaction.restart()
                staged = self._stage(transaction, engine, pool, brief, notes, tracker, found)
        return Landing(
            {"masking": describe_masking(self.options), **stored, **staged.dump()} if staged else None,
            Rejects(KEEP_REJECTS, "from rejects") if staged else None,
            tracker.list_refusals(),
            {"files": len(files), "files read": len(found), "files refused": len(tracker.refused)},
            name_some([one.name for one in found]),
            [] if files else ["The setting ikyu.logs finds no file."],
            tracker.find_next_due(),
        )

    def forget(self, transaction: Transaction, engine: DuckDBEngine, unwanted: Unwanted) -> Landing | None:
        """Take out the log that has the name now, or else those that had it last."""
        stored = transaction.base.ledger.notes
        notes = read_notes(stored)
        if not (gone := notes.find_logs(unwanted.file or "")):
            return None
        kept = {name: 0 if name in gone else log.lines for name, log in notes.logs.items()}
        pool, tracker = Pool.open(transaction, self.cluster), Tracker(notes.tracked, self.rules)
        stage_events(transaction, self.cluster or engine, pool, notes.logs, Revision(kept), Loaded())
        register_kept(engine, kept)
        _reopen_copies(tracker, notes, gone)
        logs = {name: log.empty(log.lines) if name in gone else log for name, log in notes.logs.items()}
        after = LogNotes(logs, tracker.records, notes.files, notes.rules)
        return Landing({**stored, **after.dump()}, Rejects(KEEP_REJECTS, "from old where false"))

    def _register(self, notes: LogNotes, tracker: Tracker, found: Sequence[Found]) -> Register:
        register = Register(notes, tracker.records, ChecksumFiles(self.store).load)
        register.enter([one for one in found if not one.refusal], notes.rules != self.rules)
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
        """Return the new notes, or None if it must be done again without what was refused or erased."""
        register, erased = self._register(notes, tracker, found), read_erased(self.store)
        logs, ranges = register.logs, register.ranges
        kept = {name: ranges[name].start if name in ranges else log.lines for name, log in notes.logs.items()}
        revision = Revision(kept, self._write_rezoning(notes, kept))
        loaded = load(pool, replace(brief, erased=erased), ranges.values())
        visitors = {key for one in loaded.list_facts(events.Exposed) for key in one.keys}
        if exposed := {key for key in visitors if seal(key) not in erased}:
            add_erased(self.store, *exposed)
            return None
        if loaded.refused:
            tracker.refused.update(loaded.refused)
            return None
        scanned = loaded.list_facts(Found)
        logs |= {register.files[one.name]: one.log for one in scanned if one.log}
        repeats = stage_events(transaction, self.cluster or engine, pool, notes.logs, revision, loaded)
        add_counts(logs, loaded.list_facts(Tally), repeats)
        register_kept(engine, kept)
        engine.bind("old", open_snapshot(self.store, REJECTED).files())
        engine.connection.register("rejects", pa.concat_tables([_NO_REJECTS.empty_table(), *loaded.rejects]))
        if refused := count_bad_lines(engine, logs, {one.found.name: name for name, one in ranges.items()}):
            tracker.refused |= refused
            return None
        found = [*{one.name: one for one in [*found, *scanned]}.values()]
        _accept(tracker, found, loaded.again_at)
        positions = {name: file.position for name, file in notes.files.items()}
        positions |= {one.name: one.positions[-1] if one.positions else () for one in found}
        files = {name: LogFile(log, positions[name]) for name, log in register.files.items()}
        logs |= {log: logs[log]._replace(file=name) for name, log in register.files.items()}
        return LogNotes(logs, tracker.records, files, self.rules)

    def _write_rezoning(self, notes: LogNotes, kept: Mapping[str, int]) -> str:
        """After a change of zone, the logs that are not read again move too."""
        if (zone := json.loads(notes.rules or "{}").get("timezone")) == self.options.timezone:
            return ""
        local = {
            name: log
            for name, log in notes.logs.items()
            if kept[name] > log.forgotten and "local" in log.clocks
        }
        if mixed := [log.file or name for name, log in local.items() if "zoned" in log.clocks]:
            raise DaylakeError(
                f"The change to ikyu.timezone needs {name_some(mixed)}, which has times with and without an "
                "offset. Restore it, or take its rows out with `daylake forget`."
            )
        return write_rezoning(zone, self.options.timezone, [*local])


def _accept(tracker: Tracker, found: Sequence[Found], early: Mapping[str, float]) -> None:
    """A file is due again once the first of its lines from the future is no longer so."""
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

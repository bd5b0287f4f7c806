"""Landing the folder of access logs. Only files that have changed are opened, and only new lines parsed."""

import json
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa

from daylake import Setup
from daylake.engines import DuckDBEngine, delegate
from daylake.ingest import INSTANT, Landing, Rejects, Request, Tracker, Unwanted, list_files, name_some
from daylake.storage import Transaction
from daylake.transform import find_cluster
from ikyu_etl.erasure_list import add_erased, read_erased, seal
from ikyu_etl.logs import events
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.counts import KEEP_REJECTS, recount
from ikyu_etl.logs.dropping import drop_lines, list_moved, register_kept
from ikyu_etl.logs.executors import Executors
from ikyu_etl.logs.identity import Register
from ikyu_etl.logs.inspection import Found, Inspector
from ikyu_etl.logs.lines import START
from ikyu_etl.logs.loading import LineRange, Loaded, load
from ikyu_etl.logs.notes import Log, LogFile, LogNotes, read_notes
from ikyu_etl.logs.overlaps import Span, drop_repeats, find_overlaps, may_repeat
from ikyu_etl.logs.shapes import ShapeFinder
from ikyu_etl.logs.texts import TextMasker, describe_masking
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

_NO_REJECTS = pa.schema(
    {"file": pa.string(), "log": pa.string(), "line": pa.int64(), "reason": pa.string(), "time": INSTANT}
)


class LogReader:
    def __init__(self, folder: str | Path, setup: Setup, options: IkyuSettings, masker: Masker) -> None:
        self.folder, self.store, self.home = folder, setup.store, setup.settings.home
        self.options, self.masker, self.checksums = options, masker, ChecksumFiles(setup.store)
        self.cluster = find_cluster(setup.settings, setup.store, folder)
        self.shapes, self.rules = ShapeFinder(options), describe_rules(options)

    def probe(self) -> str:
        files = list_files(self.folder, "ikyu.logs", self.home)
        return repr([self.rules, [(file.name, file.stamp()) for file in files]])

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        self.masker.erased = read_erased(self.store)
        stored = transaction.base.ledger.notes
        notes = read_notes({"rules": self.rules, **stored})
        files, tracker = list_files(self.folder, "ikyu.logs", self.home), Tracker(notes.tracked, self.rules)
        inspector = Inspector(notes, self.checksums, self.masker, self.shapes, tracker.refused)
        changes, staged = tracker.find_appended(files), None
        executors = (
            Executors(self.cluster, transaction, self.options, self.masker)
            if self.cluster and changes
            else None
        )
        found = (
            executors.inspect(changes, notes, tracker.refused) if executors else inspector.inspect(changes)
        )
        if found or tracker.records != notes.tracked or notes.rules != self.rules:
            # A file can prove bad after some of its rows are staged. Then all is staged without it.
            while (staged := self._stage(transaction, engine, inspector, tracker, found, executors)) is None:
                found = [one for one in found if one.name not in tracker.refused]
                transaction.restart()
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
        """The log that has the name now, or else those that had it last."""
        stored = transaction.base.ledger.notes
        notes = read_notes(stored)
        if now := notes.files.get(unwanted.file or ""):
            gone = {now.log}
        else:
            present = {file.log for file in notes.files.values()}
            gone = {
                name
                for name, log in notes.logs.items()
                if unwanted.file in (log.file, name) and name not in present
            }
        if not gone:
            return None
        logs = {name: log for name, log in notes.logs.items() if name not in gone}
        kept = {name: 0 if name in gone else log.lines for name, log in notes.logs.items()}
        self._drop_lines(transaction, engine, {name: notes.logs[name] for name in gone}, kept, None)
        tracker = Tracker(notes.tracked, self.rules)
        files = {name: file for name, file in notes.files.items() if file.log not in gone}
        for name in notes.files.keys() - files.keys():
            tracker.forget(name)
        _reopen_copies(tracker, files, logs, gone)
        after = LogNotes(logs, tracker.records, files, notes.rules)
        return Landing({**stored, **after.dump()}, Rejects(KEEP_REJECTS, "from old where false"))

    def _stage(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        inspector: Inspector,
        tracker: Tracker,
        found: Sequence[Found],
        executors: Executors | None,
    ) -> LogNotes | None:
        """Return the new notes, or None if it must be done again without what was refused or erased."""
        notes, before = inspector.notes, inspector.notes.logs
        present = {name: file.log for name, file in notes.files.items() if name in tracker.records}
        register = Register(before, present, self.checksums.load)
        ranges = self._find_ranges(register, found, notes.rules != self.rules)
        kept = {name: ranges[name].start if name in ranges else log.lines for name, log in before.items()}
        shortened = {name: log for name, log in before.items() if kept[name] < log.lines}
        zone = json.loads(notes.rules or "{}").get("timezone")
        moved = list_moved(before, kept) if zone != self.options.timezone else None
        rezoned = None if moved is None else (zone, moved)
        dropped = self._drop_lines(transaction, engine, shortened, kept, rezoned)
        rules = events.Rules(self.masker, TextMasker(self.options), self.options.timezone)
        if executors:
            loaded = executors.load([*ranges.values()], found)
        else:
            loaded = load([*ranges.values()], partial(events.parse, rules=rules), transaction.scratch)
        if exposed := [key for key in loaded.exposed if seal(key) not in self.masker.erased]:
            add_erased(self.store, *exposed)
            self.masker.erased = read_erased(self.store)
            return None
        rejects = [part.cast(_NO_REJECTS) for part in loaded.rejects]
        engine.connection.register("rejects", pa.concat_tables([_NO_REJECTS.empty_table(), *rejects]))
        scanned = inspector.record(
            [(one, loaded.scans[one.name]) for one in found if one.name in loaded.scans]
        )
        for one in scanned:
            register.logs[register.files[one.name]] = cast(Log, one.log)
        recount(self.store, engine, register.logs, ranges, loaded, dropped)
        if loaded.refused:
            tracker.refused |= loaded.refused
            return None
        staying = {name: log for name, log in before.items() if kept[name]}
        self._append(transaction, engine, loaded, find_overlaps(staying, loaded), register.logs)
        found = [*{one.name: one for one in [*found, *scanned]}.values()]
        _accept(engine, tracker, found)
        positions = {name: file.position for name, file in notes.files.items()}
        positions |= {one.name: one.positions[-1] if one.positions else () for one in found}
        files = {name: LogFile(log, positions[name]) for name, log in register.files.items()}
        logs = register.logs | {
            log: register.logs[log]._replace(file=name) for name, log in register.files.items()
        }
        again = {one.name for one in found if one.change.is_due}
        edited = {name for name in shortened if name not in ranges or ranges[name].file.name not in again}
        _reopen_copies(tracker, files, logs, edited)
        return LogNotes(logs, tracker.records, files, self.rules)

    def _drop_lines(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        shortened: Mapping[str, Log],
        kept: Mapping[str, int],
        rezoned: tuple[str, list[str]] | None,
    ) -> Counter[str]:
        register_kept(engine, kept)
        if not transaction.base.ledger.rows or not (shortened or rezoned):
            return Counter()
        work = partial(drop_lines, shortened, kept, rezoned, self.options.timezone)
        return delegate(self.cluster, transaction, engine, work)

    def _append(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        loaded: Loaded,
        spans: Sequence[Span],
        logs: dict[str, Log],
    ) -> None:
        """Stage the new lines but for those that another log has given, and note those in `logs`."""
        cluster, files = self.cluster, loaded.files
        if spans and may_repeat(cluster, transaction, engine, files, spans):
            days, repeats = delegate(cluster, transaction, engine, partial(drop_repeats, files, spans))
            files = {day: found for day, found in files.items() if day not in days}
            for name, original, count in repeats:
                log = logs[name]
                logs[name] = log._replace(shares=sorted({*log.shares, original}), repeats=log.repeats + count)
        if files:
            transaction.append(cluster or engine, files)

    def _find_ranges(
        self, register: Register, found: Sequence[Found], has_new_rules: bool
    ) -> dict[str, LineRange]:
        """Enter the files in the register. Return, by log, the lines that are to be read."""

        def is_unrelated(one: Found) -> bool:
            return not (one.log and register.find_related(one.name, one.log))

        ranges: dict[str, LineRange] = {}
        # Renamed and grown files first, so that it is known which logs still have an unedited copy.
        for one in sorted(found, key=is_unrelated):
            if not one.log or not one.shape:
                register.files.pop(one.name, None)
                continue
            match, read = register.place(one.name, one.log, one.completes), self.checksums.load
            start, is_due = match.start, has_new_rules or one.change.is_due
            if start != 0 and is_due and np.array_equal(read(register.logs[match.log]), read(one.log)):
                start = 0
            if start is not None:
                start = min(start, ranges[match.log].start) if match.log in ranges else start
                position = max((at for at in one.positions if at.line <= start), default=START)
                known = one.known if one.known and one.known[0] >= position.line else None
                ranges[match.log] = LineRange(
                    one.change.file, one.shape, match.log, start, position, one.log.lines or None, known
                )
        return ranges


def _accept(engine: DuckDBEngine, tracker: Tracker, found: Sequence[Found]) -> None:
    """A file is due again once the first of its lines from the future is no longer so."""
    early = dict(
        engine.fetch(
            f"select file, epoch(min(time)) from rejects where reason = '{events.FUTURE}' group by 1"
        )
    )
    for one in found:
        was = None if one.change.is_due else tracker.records.get(one.name)
        lines = one.log.lines - one.shape.header_lines if one.log and one.shape else 0
        tracker.accept(one.change, lines, (was and was.again_at) or early.get(one.name))


def describe_rules(options: IkyuSettings) -> str:
    names = {"timezone", "kept_query_keys", "private_paths", "hotel_page", "log_format", "fields", "encoding"}
    return options.model_dump_json(include=names)


def _reopen_copies(
    tracker: Tracker, files: Mapping[str, LogFile], logs: Mapping[str, Log], changed: Collection[str]
) -> None:
    """A log whose lines were left to one that has since changed must be read anew."""
    for name, file in files.items():
        if file.log not in changed and any(other in changed for other in logs[file.log].shares):
            tracker.records[name] = tracker.records[name]._replace(again_at=time.time())

"""Landing a user's own files. A changed file replaces its rows, and one that has gone keeps them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import DaylakeError
from daylake.ingest.declarations import FileSource
from daylake.ingest.driver import Driver
from daylake.ingest.formats.headers import to_snake_case
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.typed import read_folders
from daylake.ingest.listing import SourceFile
from daylake.ingest.merging import EVERY_ROW, Merger, is_among
from daylake.ingest.parsers import FileParser
from daylake.ingest.parts import Parsed
from daylake.ingest.sources import Landing, Request, name_some
from daylake.ingest.tracker import Tracked, Tracker
from daylake.settings.sections import resolve_path
from daylake.storage.migrations import upgrade_file_notes
from daylake.storage.staging import Cluster
from daylake.storage.transaction import Transaction


class FileReader:
    """Lands a `file_source`. Each file is known by its path from the project's `folder`."""

    def __init__(
        self, name: str, source: FileSource, folder: Path, home: Path, code: str, cluster: Cluster | None
    ) -> None:
        """Set up the reader. `code` stands for the text of the source's `parse`."""
        self.name, self.source, self.folder, self.home, self.cluster = name, source, folder, home, cluster
        self.spelling = Spelling(
            f"{{}} in {name}'s file_source",
            source.encoding,
            source.date_order,
            source.decimal_mark,
            source.columns,
            personal=source.personal,
            day=source.day,
        )
        own = {"format": 3, "day": source.day, "key": source.key}
        own |= {f"types.{column}": kind for column, kind in source.types.items() if kind != "day"}
        self.rules = (
            {key: rule for key, rule in own.items() if rule}
            | {"parse": source.parse and code}
            | self.spelling.list_rules()
        )

    def _list_files(self, path: str | None = None) -> list[SourceFile]:
        path = resolve_path(path or self.source.path, self.folder)
        files = SourceFile.find_all(path, f"path of {self.name}", self.home, self.folder)
        in_paths = {to_snake_case(key) for file in files for key in read_folders(file.name)}
        if named := sorted(in_paths.intersection(self.source.personal)):
            raise DaylakeError(
                f"{self.name} takes the personal column {named[0]} from the names of folders, which are "
                "kept in the table's history. Put the column in the files instead."
            )
        return files

    def probe(self) -> str:
        """Return text that changes when a file or the declaration does."""
        stamps = [(file.name, file.stamp()) for file in self._list_files()]
        return repr([self.rules, replace(self.source, parse=None), stamps])

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """Stage the rows of the new and changed files, in place of those that they gave before."""
        files = self._list_files()
        prefix = files[0].prefix if files else ""
        notes, added = upgrade_file_notes(transaction.base.ledger.notes, prefix)
        tracker = Tracker.load(notes.get("files"), self.rules)
        if not files and not tracker.records:
            raise DaylakeError(f"{self.name} has no rows yet: no file matches {self.source.path}.")
        merger = Merger(self.name, self.source, transaction, engine, self.cluster, request.accepts_deletions)
        # A user's own function may not be safe to call from two threads.
        pool = replace(merger.pool, workers=1) if self.source.parse else merger.pool
        driver = Driver(
            FileParser(self.source, self.spelling, prefix),
            spelling=None if self.source.parse else self.spelling,
        )
        changes = tracker.find_changes(pool, files, lambda name: str(read_folders(name[len(prefix) :]) or ""))
        read = driver.land(pool, tracker, self._list_files)
        present = {file.name for file in files}
        self._drop_excluded(tracker, notes.get("origin"), present, request.accepts_deletions)
        tracker.require_rules_applied(self.spelling.name)
        # The rows of files that have gone are typed again from the table.
        for name in tracker.records.keys() - present:
            tracker.records[name] = tracker.records[name]._replace(rules=tracker.rules)
        read = {name: parsed for name, parsed in read.items() if name in tracker.replaced}
        renamed = {old: one.file.name for one in changes for old in one.replaces[1:] if old not in present}
        landing = self._merge(merger, tracker, {**notes, "origin": self.source.path}, read, added, renamed)
        self.source.require_personal(self.name, transaction.table.column_names)
        return tracker.report(landing, len(files), [*read])

    def forget(
        self, transaction: Transaction, engine: DuckDBEngine, file: str | None, ticker: str | None
    ) -> Landing | None:
        """Stage the table without one file's rows. Return None if that file is not known."""
        prefix = ""
        with suppress(DaylakeError, IndexError):
            prefix = self._list_files()[0].prefix
        notes, added = upgrade_file_notes(transaction.base.ledger.notes, prefix)
        tracker = Tracker.load(notes.get("files"), self.rules)
        if (name := f"{added}{file}") not in tracker.records:
            return None
        tracker.forget(name)
        merger = Merger(self.name, self.source, transaction, engine, self.cluster)
        return self._merge(merger, tracker, notes, {}, added, {}, forgotten=name)

    def _drop_excluded(
        self, tracker: Tracker, path: str | None, present: set[str], is_accepted: bool
    ) -> None:
        """Take out the rows of files that still exist, but that only the former `path` took in."""
        former: set[str] = set()
        with suppress(DaylakeError):
            former = {file.name for file in self._list_files(path)} if path != self.source.path else former
        excluded = sorted(
            name for name in former - present if tracker.records.get(name, Tracked("", "")).rows
        )
        if excluded and not is_accepted:
            raise DaylakeError(
                f"The path of {self.name} no longer takes in {name_some(excluded)}, whose rows it has. "
                "If those rows are meant to go, use `daylake run --accept-deletions`."
            )
        for name in excluded:
            del tracker.records[name]
        tracker.replaced.update(excluded)

    def _merge(
        self,
        merger: Merger,
        tracker: Tracker,
        notes: Mapping[str, Any],
        read: Mapping[str, Parsed],
        prefix: str,
        renamed: Mapping[str, str],
        forgotten: str = "",
    ) -> Landing:
        """Stage the rows that were read in place of the replaced files' rows, and return the landing.

        `prefix` is what the file names in the stored rows lack.
        """
        rejects, replaced = None, tracker.replaced
        if replaced or merger.is_outdated:
            merger.retype(self.spelling, replaced, prefix)
            kept = [was.rows for name, was in tracker.records.items() if name not in replaced]
            keeps_some = any(kept) or not any(was.rows for was in tracker.records.values())
            merger.declare([part for parsed in read.values() for part in parsed.parts], keeps_some)
            merger.stage(is_among(replaced) if keeps_some else EVERY_ROW, renamed, forgotten)
            merger.reject(read)
            rejects = merger.replace_rejects(is_among(replaced, "file"), prefix)
            notes = {"origin": notes.get("origin"), **merger.notes}
        files = {"files": tracker.dump(), "duplicates": tracker.count_copied_rows()}
        return Landing({**notes, **files} if merger.transaction.table.columns else None, rejects)

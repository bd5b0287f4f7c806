"""Reading a user's own files. A changed file replaces its rows, and one that has gone keeps them."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from daylake.engines.duckdb import DuckDBEngine
from daylake.engines.frames import to_arrow
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.declarations import FILE, FileSource, to_snake_case
from daylake.ingest.formats.layout import find_layout
from daylake.ingest.formats.typed import TypedRows, name_columns, read_typed
from daylake.ingest.formats.values import Spelling
from daylake.ingest.listing import SourceFile, list_files
from daylake.ingest.own_rows import OwnRows, type_table
from daylake.ingest.rejects import Reject, require_mostly_valid, tabulate_rejects
from daylake.ingest.sources import Landing, Rejects, Request, name_some
from daylake.ingest.tracker import Change, Tracked, Tracker
from daylake.storage.records import dump_records, load_records
from daylake.storage.transaction import Transaction
from daylake.tables.sql import literal


class FileReader:
    def __init__(self, name: str, source: FileSource, path: str, home: Path, code: str) -> None:
        """`code` stands for the text of the source's `parse`."""
        self.name, self.source, self.path, self.home = name, source, path, home
        self.spelling = Spelling(
            f"{{}} in {name}'s file_source", source.encoding, source.date_order, source.decimal_mark
        )
        rules = [source.day, source.key, sorted(source.types.items()), self.spelling, source.parse and code]
        self.rules = hashlib.sha256(repr(rules).encode()).hexdigest()[:12]

    def _list_files(self) -> list[SourceFile]:
        return list_files(self.path, f"path of {self.name}", self.home)

    def probe(self) -> str:
        return repr([self.rules, [(file.name, file.stamp()) for file in self._list_files()]])

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        base, files = transaction.base, self._list_files()
        tracker = Tracker(load_records(Tracked, base.ledger.notes.get("files")), self.rules)
        if not files and not tracker.records:
            raise DaylakeError(f"{self.name} has no rows yet: no file matches {self.source.path}.")
        rows, changes = OwnRows(transaction, self.source), tracker.find_changes(files)
        rejects = [
            tabulate_rejects(change.file.name, self._read(change, tracker, rows)) for change in changes
        ]
        tracker.require_rules_applied(self.name)
        changed = None
        if tracker.replaced:
            engine.connection.register("replaced", pa.table({"file": sorted(tracker.replaced)}))
            engine.connection.register("rejects", pa.concat_tables([tabulate_rejects("", []), *rejects]))
            keeps_some = any(
                was.rows and name not in tracker.replaced for name, was in tracker.records.items()
            )
            self._merge(transaction, engine, rows, keeps_some)
            table = literal(self.name)
            changed = Rejects(
                f"source <> {table} or file not in (from replaced)",
                f"select *, {table} as source from rejects",
            )
        read = [change.file.name for change in changes if change.file.name in tracker.replaced]
        return Landing(
            {"files": dump_records(tracker.records), "duplicates": tracker.count_copied_rows()}
            if transaction.table.columns
            else None,
            changed,
            tracker.list_refusals(),
            {"files": len(files), "files read": len(read), "files refused": len(tracker.refused)},
            name_some(read),
        )

    def _read(self, change: Change, tracker: Tracker, rows: OwnRows) -> list[Reject]:
        name, count, rejects = change.file.name, 0, list[Reject]()
        try:
            for batch in self._parse(change.file.path):
                kept, rejected = rows.add(name, batch)
                count += kept
                rejects += rejected
                require_mostly_valid(rejects, count + 10_000)
            require_mostly_valid(rejects, count)
        except (BadFileError, OSError) as error:
            tracker.refused[name] = str(error)
            rows.discard(name)
            return []
        if count:
            tracker.accept(change, count)
        else:
            tracker.pass_over(change)
        return rejects

    def _parse(self, path: Path) -> Iterator[TypedRows]:
        source = self.source
        if source.parse:
            try:
                table = to_arrow(source.parse(path), ())
            except Exception as error:
                raise BadFileError(f"parse failed on it: {type(error).__name__}: {error}") from error
            if len(table):
                yield type_table(table, source, self.spelling)
        elif layout := find_layout(path):
            names = name_columns([*map(to_snake_case, layout.header)], layout.width)
            yield from read_typed(path, layout, names, source.types, self.spelling)

    def _merge(self, transaction: Transaction, engine: DuckDBEngine, rows: OwnRows, keeps_some: bool) -> None:
        """Stage the days that the replaced files had or have rows on."""
        base = transaction.base
        rows.declare(base.stored.columns if keeps_some else ())
        if not transaction.table.columns:
            return
        if absent := sorted(self.source.types.keys() - set(transaction.table.column_names)):
            raise DaylakeError(f"{self.name} declares a type for {absent[0]}, but no file has such a column.")
        rows.bind(engine)
        if not keeps_some:
            transaction.stage(engine, "from incoming", None)
            return
        engine.bind("earlier", base.files())
        day, is_replaced = transaction.table.day_sql, f"{FILE} in (from replaced)"
        touched = f"select {day} from incoming union select {day} from earlier where {is_replaced}"
        days = None if transaction.is_reshaped else {found for (found,) in engine.fetch(touched)}
        transaction.stage(
            engine, f"from incoming union all by name from earlier where not {is_replaced}", days
        )

"""Reading a user's own files. A changed file replaces its rows, and one that has gone keeps them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from daylake.engines.duckdb import DuckDBEngine
from daylake.engines.pool import Pool
from daylake.engines.tasks import prepare_tasks
from daylake.errors import DaylakeError
from daylake.ingest.declarations import FILE, FileSource
from daylake.ingest.formats.headers import to_snake_case
from daylake.ingest.formats.typed import read_folders
from daylake.ingest.formats.values import Spelling
from daylake.ingest.listing import SourceFile, group_by_size, list_files
from daylake.ingest.own_files import FileParser, Outcome
from daylake.ingest.own_rows import Part, declare_columns, gather_parts
from daylake.ingest.rejects import tabulate_rejects
from daylake.ingest.sources import Landing, Rejects, Request, Unwanted, name_some
from daylake.ingest.splitting import PIECE_BYTES, Extent, read_in_pieces
from daylake.ingest.tracker import Tracked, Tracker, count_copied_rows, write_rules
from daylake.storage.records import dump_records, load_records
from daylake.storage.staging import Cluster
from daylake.storage.transaction import Transaction
from daylake.tables.declarations import TableFiles
from daylake.tables.sql import literal


class FileReader:
    def __init__(
        self, name: str, source: FileSource, path: str, home: Path, code: str, cluster: Cluster | None
    ) -> None:
        """`code` stands for the text of the source's `parse`."""
        self.name, self.source, self.path, self.home = name, source, path, home
        self.cluster = cluster
        self.spelling = Spelling(
            f"{{}} in {name}'s file_source",
            source.encoding,
            source.date_order,
            source.decimal_mark,
            source.columns,
            personal=source.personal,
        )
        own = {"day": source.day, "key": source.key, "types": source.types, "parse": source.parse and code}
        self.rules = write_rules(own | self.spelling.list_rules())

    def _list_files(self) -> list[SourceFile]:
        files = list_files(self.path, f"path of {self.name}", self.home)
        in_paths = {to_snake_case(key) for file in files for key in read_folders(file.name)}
        if named := sorted(in_paths.intersection(self.source.personal)):
            raise DaylakeError(
                f"{self.name} takes the personal column {named[0]} from the names of folders, which are "
                "kept in the table's history. Put the column in the files instead."
            )
        return files

    def probe(self) -> str:
        return repr(
            [self.rules, [(file.name, file.stamp()) for file in self._list_files()], *self.source.personal]
        )

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        base, files = transaction.base, self._list_files()
        tracker = Tracker(load_records(Tracked, base.ledger.notes.get("files")), self.rules)
        if not files and not tracker.records:
            raise DaylakeError(f"{self.name} has no rows yet: no file matches {self.source.path}.")
        changes = tracker.find_changes(
            Pool.open(transaction, self.cluster), files, lambda name: str(read_folders(name))
        )
        parts, rejects = list[Part](), list[pa.Table]()
        for change, outcome in zip(
            changes, self._parse(transaction, [one.file for one in changes]), strict=True
        ):
            if isinstance(outcome, str):
                tracker.refused[change.file.name] = outcome
                continue
            parts += outcome.parts
            rejects.append(tabulate_rejects(change.file.name, outcome.rejects))
            if outcome.rows:
                tracker.accept(change, outcome.rows)
            else:
                tracker.pass_over(change)
        tracker.require_rules_applied(self.spelling.name)
        changed = self._replace(transaction, engine, tracker, parts, rejects) if tracker.replaced else None
        self.source.require_personal(self.name, transaction.table.column_names)
        read = [change.file.name for change in changes if change.file.name in tracker.replaced]
        return Landing(
            self._write_notes(tracker) if transaction.table.columns else None,
            changed,
            tracker.list_refusals(),
            {"files": len(files), "files read": len(read), "files refused": len(tracker.refused)},
            name_some(read),
        )

    def forget(self, transaction: Transaction, engine: DuckDBEngine, unwanted: Unwanted) -> Landing | None:
        tracker = Tracker(load_records(Tracked, transaction.base.ledger.notes.get("files")), self.rules)
        if unwanted.file not in tracker.records:
            return None
        tracker.forget(unwanted.file)
        rejects = self._replace(transaction, engine, tracker, [], [])
        return Landing(self._write_notes(tracker), rejects)

    def _write_notes(self, tracker: Tracker) -> dict[str, object]:
        return {"files": dump_records(tracker.records), "duplicates": count_copied_rows(tracker.records)}

    def _parse(self, transaction: Transaction, files: Sequence[SourceFile]) -> Iterable[Outcome]:
        parser = FileParser(self.source, self.spelling, prepare_tasks(self.cluster, transaction))
        if self.cluster is None or not files:
            return map(parser.read, files)
        spread = partial(_spread, self.cluster, self.name)
        if self.source.parse:
            return spread(lambda extent: parser.read(extent[0]), [(file, None) for file in files])
        return read_in_pieces(parser, files, spread, PIECE_BYTES, self._list_files)

    def _replace(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        tracker: Tracker,
        parts: Sequence[Part],
        rejects: list[pa.Table],
    ) -> Rejects:
        engine.connection.register("replaced", pa.table({"file": sorted(tracker.replaced)}))
        engine.connection.register("rejects", pa.concat_tables([tabulate_rejects("", []), *rejects]))
        kept = [was.rows for name, was in tracker.records.items() if name not in tracker.replaced]
        keeps_some = any(kept) or not any(was.rows for was in tracker.records.values())
        declare_columns(
            transaction, self.source, transaction.base.stored.columns if keeps_some else (), parts
        )
        if transaction.table.columns:
            self._merge(transaction, engine, parts, sorted(tracker.replaced) if keeps_some else None)
        table = literal(self.name)
        return Rejects(
            f"source <> {table} or file not in (from replaced)", f"select *, {table} as source from rejects"
        )

    def _merge(
        self, transaction: Transaction, local: DuckDBEngine, parts: Sequence[Part], replaced: list[str] | None
    ) -> None:
        """Stage the days that the `replaced` files had or have rows on. None stands for every file."""
        table, engine = transaction.table, self.cluster or local
        if absent := sorted(self.source.types.keys() - set(table.column_names)):
            raise DaylakeError(f"{self.name} declares a type for {absent[0]}, but no file has such a column.")
        inputs = {"incoming": gather_parts(transaction, parts, self.cluster)}
        if replaced is None:
            transaction.stage(engine, "select * from incoming", None, inputs=inputs)
            return
        inputs["earlier"], days = self._find_earlier(transaction), None
        day, is_replaced = table.day_sql, f"{FILE} in ({', '.join(map(literal, replaced))})"
        if not transaction.is_reshaped:
            touched = f"select {day} from incoming union select {day} from earlier where {is_replaced}"
            days = {found for (found,) in transaction.ask(engine, inputs, {"days": touched})["days"]}
        rows = f"select * from incoming union all select * from earlier where not {is_replaced}"
        transaction.stage(engine, rows, days, inputs=inputs)

    def _find_earlier(self, transaction: Transaction) -> TableFiles:
        """The landed rows, with the columns that the table has now."""
        base = transaction.base
        if not transaction.is_reshaped:
            return base.files()
        files = (item for found in base.periods.values() for item in found.items())
        parts = [Part(f"{base.url}/{path}", pa.schema([]), rows) for path, rows in files]
        return gather_parts(transaction, parts, self.cluster)


def _spread(cluster: Cluster, what: str, work: Callable[[Any], Any], extents: Sequence[Extent]) -> list[Any]:
    """Small files share a task, which costs more to start than one of them to read."""
    groups = group_by_size(extents, lambda extent: extent[0].size, PIECE_BYTES // 4)
    results = cluster.spread(lambda group: [*map(work, group)], list(groups), what)
    return [result for group in results for result in group]

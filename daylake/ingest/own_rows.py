"""Staging the rows of a user's own source, whose columns are known only once it has been read."""

from collections.abc import Sequence
from dataclasses import replace
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake.engines.duckdb import DuckDBEngine
from daylake.engines.frames import describe_schema, unite_columns
from daylake.errors import BadFileError
from daylake.ingest.declarations import FILE, LINE, OwnSource
from daylake.ingest.formats.cells import Cells
from daylake.ingest.formats.headers import to_snake_case
from daylake.ingest.formats.numbers import Clues
from daylake.ingest.formats.typed import TypedRows, name_columns, type_cells
from daylake.ingest.formats.values import Spelling, arrow_type
from daylake.ingest.rejects import Reject
from daylake.storage.transaction import Transaction
from daylake.tables.declarations import Column
from daylake.tables.sql import literal, select_nothing


def type_table(rows: pa.Table, source: OwnSource, spelling: Spelling, first_line: int = 1) -> TypedRows:
    """Rows that came with types of their own. Declared types are applied by way of text, as in any file."""
    names = name_columns([*map(to_snake_case, rows.column_names)], rows.num_columns)
    columns, types = [column.combine_chunks() for column in rows.columns], {}
    for at, name in enumerate(names):
        if name in source.types and columns[at].type != arrow_type(source.types[name]):
            columns[at], types[name] = columns[at].cast(pa.string()), source.types[name]
    cells = Cells(columns, pa.array(np.arange(first_line, first_line + len(rows))), [])
    return type_cells(cells, names, types, spelling, Clues(","))


class OwnRows:
    """Gathers batches in scratch files, so that memory does not grow with the source."""

    def __init__(self, transaction: Transaction, source: OwnSource) -> None:
        self.transaction, self.source = transaction, source
        self._parts: dict[str, list[tuple[str, pa.Schema]]] = {}

    def add(self, file: str, batch: TypedRows) -> tuple[int, list[Reject]]:
        """Return the number of rows kept, and the rejected ones."""
        rows, rejects = pa.Table.from_batches([batch.rows]), list(batch.rejects)
        rows = rows.append_column(FILE, pa.repeat(file, len(rows))).append_column(LINE, batch.lines)
        for name in filter(None, [self.source.day, *self.source.key]):
            if name not in rows.column_names:
                raise BadFileError(f"it has no column {name} among {', '.join(batch.rows.column_names[:12])}")
            if rows[name].null_count:
                empty = rows[name].is_null()
                rejects += [Reject(line, f"has no {name}") for line in rows[LINE].filter(empty).to_pylist()]
                rows = rows.filter(pc.invert(empty))
        path = str(self.transaction.scratch / f"{uuid4().hex}.parquet")
        pyarrow.parquet.write_table(rows, path)
        self._parts.setdefault(file, []).append((path, rows.schema))
        return len(rows), rejects

    def discard(self, file: str) -> None:
        self._parts.pop(file, None)

    def declare(self, earlier: Sequence[Column]) -> None:
        """Give the transaction's table columns that hold the `earlier` rows and the new ones."""
        schemas = dict.fromkeys(schema for parts in self._parts.values() for _, schema in parts)
        columns = unite_columns([earlier, *map(describe_schema, schemas)])
        columns = tuple(
            replace(column, personal="sensitive" if column.name in self.source.personal else None)
            for column in sorted(columns, key=lambda column: column.name in (FILE, LINE))
        )
        self.transaction.restart(replace(self.transaction.base.table, columns=columns))

    def bind(self, engine: DuckDBEngine) -> None:
        """As `incoming`, with every column of the table."""
        query = select_nothing(self.transaction.table)
        if paths := ", ".join(literal(path) for parts in self._parts.values() for path, _ in parts):
            options = "union_by_name = true, hive_partitioning = false"
            query += f" union all by name from read_parquet([{paths}], {options})"
        engine.connection.execute(f"create or replace view incoming as {query}")

"""Staging the rows of a user's own source, whose columns are known only once it has been read."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake.engines.frames import describe_schema, unite_columns
from daylake.engines.tasks import Task, run_tasks
from daylake.errors import BadFileError
from daylake.ingest.contract import Batch
from daylake.ingest.declarations import FILE, LINE, OwnSource
from daylake.ingest.listing import group_by_size
from daylake.ingest.rejects import Reject
from daylake.ingest.splitting import Parsed
from daylake.storage.staging import Cluster
from daylake.storage.transaction import Transaction
from daylake.tables.declarations import Column, Table, TableFiles

TASK_ROWS = 1_000_000


class Part(NamedTuple):
    """A batch of rows in a scratch file, so that memory does not grow with the source."""

    path: str
    schema: pa.Schema
    rows: int
    shift: int = 0
    """What must be added to the lines of a piece to give those of its file."""


def add_batch(parsed: Parsed[Part], task: Task, source: OwnSource, file: str, batch: Batch) -> None:
    """Write the rows that have a day and a key as a part, and reject the others."""
    rows, rejects = pa.Table.from_batches([batch.rows]), list(batch.rejects)
    rows = rows.append_column(FILE, pa.repeat(file, len(rows))).append_column(LINE, batch.lines)
    for name in filter(None, [source.day, *source.key]):
        if name not in rows.column_names:
            # In a file with no header, the names are the values of its first row.
            is_safe = set(source.personal) <= set(rows.column_names)
            among = f" among {', '.join(batch.rows.column_names[:12])}" if is_safe else ""
            raise BadFileError(f"it has no column {name}{among}")
        if rows[name].null_count:
            empty = rows[name].is_null()
            rejects += [Reject(line, f"has no {name}") for line in rows[LINE].filter(empty).to_pylist()]
            rows = rows.filter(pc.invert(empty))
    parsed.count(len(rows), rejects, batch.last_line)
    pyarrow.parquet.write_table(
        rows, path := task.name_file(), 120_000, use_dictionary=[FILE], compression="none"
    )
    parsed.parts.append(Part(task.keep(path), rows.schema, len(rows)))


def declare_columns(
    transaction: Transaction, source: OwnSource, earlier: Sequence[Column], parts: Sequence[Part]
) -> None:
    """Give the transaction's table columns that hold the `earlier` rows and the new ones."""
    schemas = dict.fromkeys(part.schema for part in parts)
    base = transaction.base
    files = [base.files(), TableFiles(base.table, tuple(part.path for part in parts), cache=base.store.cache)]
    columns = source.mark_personal(unite_columns([earlier, *map(describe_schema, schemas)], files))
    ordered = tuple(sorted(columns, key=lambda column: column.name in (FILE, LINE)))
    transaction.restart(replace(transaction.base.table, columns=ordered))


def gather_parts(
    transaction: Transaction, parts: Sequence[Part], cluster: Cluster | None = None
) -> TableFiles:
    """The parts as rows of the table, though each may lack some of its columns or have narrower types."""
    table, task = transaction.table, Task.here(transaction)
    if not cluster:
        return task.reach(TableFiles(table, tuple(part.path for part in parts), hive_keys=()))
    groups = [
        group
        for _, alike in groupby(parts, lambda part: part.shift)
        for group in group_by_size(alike, lambda part: part.rows, TASK_ROWS)
    ]
    return task.reach(
        TableFiles(table, tuple(run_tasks(cluster, transaction, partial(_retype, table), groups)))
    )


def _retype(table: Table, task: Task, parts: Sequence[Part]) -> str:
    files = TableFiles(table, tuple(part.path for part in parts), hive_keys=())
    return task.retype(files, table, f"select * replace ({LINE} + {parts[0].shift} as {LINE}) from given")

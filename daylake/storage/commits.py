"""Committing staged files and a ledger to a Delta table."""

import json
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from uuid import uuid4

from deltalake import CommitProperties, DeltaTable, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction, RemoveAction

from daylake.errors import ConflictError, DaylakeError
from daylake.storage.ledger import Ledger
from daylake.storage.snapshots import APPLICATION, PeriodFiles, Snapshot, find_delta_options
from daylake.storage.staging import PERIOD
from daylake.tables.declarations import Table


def commit(
    base: Snapshot,
    table: Table,
    replaced: Iterable[str],
    added: PeriodFiles,
    ledger: Ledger,
    summary: Mapping[str, Any],
) -> None:
    """In one commit, empty the `replaced` periods and add the staged files, which `table` describes.

    If its shape is not the stored one, all the old files go.
    """
    folder, now = base.store.folder, time.time_ns()
    millis = now // 1_000_000
    # Delta cannot change its partition column, and a model may come to have a column named period.
    column = (
        base.delta.metadata().partition_columns[0] if base.delta else PERIOD if table.model_file else "period"
    )
    schema = _declare_schema(table, column)
    overwrites = base.delta is not None and (table.shape != base.stored.shape or not base.ledger_name)

    def add(period: str, file: str) -> AddAction:
        path = f"{column}={period}/{uuid4().hex}.parquet"
        size = folder.adopt(file, f"{base.prefix}/{path}", base.store.cache)
        stats = json.dumps({"numRecords": added[period][file]})
        return AddAction(path, size, {column: period}, millis, True, stats)

    actions: list[AddAction | RemoveAction] = [
        RemoveAction(path, True, millis, partition_values={column: period})
        for period in (() if overwrites else replaced)
        for path in base.periods.get(period, ())
    ]
    with ThreadPoolExecutor(16 if base.store.is_remote else 1) as pool:
        actions += pool.map(
            lambda pair: add(*pair), [(period, file) for period in added for file in added[period]]
        )
    folder.write(f"{base.prefix}/_ledger/{now}.json", ledger.dump())
    properties = CommitProperties({APPLICATION: summary}, app_transactions=[Transaction(APPLICATION, now)])
    try:
        delta = base.delta or _create(base, table, schema, column)
        if overwrites:
            delta.create_write_transaction(actions, "overwrite", schema, column, commit_properties=properties)
        else:
            delta.create_write_transaction(
                actions, "append", delta.schema(), column, commit_properties=properties
            )
    except CommitFailedError as error:
        raise ConflictError(
            f"{table.name} was not published, as another host wrote it meanwhile ({error})."
        ) from None
    except DeltaError as error:
        raise DaylakeError(f"{table.name} was not published: {error}") from None


def _declare_schema(table: Table, period_column: str) -> Schema:
    def describe(kind: str) -> object:
        if kind.startswith("array<"):
            return {"type": "array", "elementType": describe(kind[6:-1]), "containsNull": True}
        return kind

    columns = [(column.name, column.type, column.description) for column in table.columns]
    columns.append((period_column, "string", "The day or month of the file that holds the row."))
    fields = [
        {
            "name": name,
            "type": describe(kind),
            "nullable": True,
            "metadata": {"comment": text} if text else {},
        }
        for name, kind, text in columns
    ]
    return Schema.from_json(json.dumps({"type": "struct", "fields": fields}))


def _create(base: Snapshot, table: Table, schema: Schema, column: str) -> DeltaTable:
    options = find_delta_options(base.store)
    delta = DeltaTable.create(
        base.url, schema, "ignore", column, table.name, table.description, storage_options=options
    )
    if delta.transaction_version(APPLICATION) is not None:
        raise ConflictError(f"{table.name} was not published, as another host created it meanwhile.")
    return delta

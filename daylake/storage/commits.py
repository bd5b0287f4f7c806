"""Committing staged files and a ledger to a Delta table."""

import json
import shutil
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.transaction import AddAction

from daylake.errors import ConflictError, DaylakeError
from daylake.storage.folder_interface import STAGING
from daylake.storage.folders import is_remote
from daylake.storage.ledger import Ledger
from daylake.storage.snapshots import APPLICATION, PeriodFiles, Snapshot, find_delta_options, open_snapshot
from daylake.storage.staging import PERIOD
from daylake.storage.statistics import describe_file, list_described
from daylake.tables.declarations import Table
from daylake.tables.types import split_type

STATS_COLUMNS = "delta.dataSkippingStatsColumns"
DEFAULT_RETENTION_DAYS = {"delta.deletedFileRetentionDuration": 7, "delta.logRetentionDuration": 30}
# Delta's cleanup of the log can take a version that was written long ago and was current until today.
_KEEP_LOG = PostCommitHookProperties(cleanup_expired_logs=False)


def commit(
    base: Snapshot,
    table: Table,
    replaced: Iterable[str],
    added: PeriodFiles,
    ledger: Ledger,
    summary: Mapping[str, Any],
) -> None:
    """Empty the `replaced` periods and add the staged files, in one Delta commit that names the ledger.

    `table` describes the staged files. If its shape differs from the stored one, all the old files are taken
    out of the table.
    """
    if base.lender:
        # An environment's first commit of a table also takes in the files that stay as production has them.
        kept = base.periods.keys() - replaced if table.shape == base.stored.shape else ()
        linked = link_periods(base, kept, base.store.root / STAGING / table.name)
        added = {period: {**linked.get(period, {}), **added.get(period, {})} for period in {*linked, *added}}
        base = Snapshot(base.store, table, None)
    folder, now = base.store.folder, time.time_ns()
    millis = now // 1_000_000
    # Delta cannot change its partition column, which earlier releases named otherwise.
    column = base.delta.metadata().partition_columns[0] if base.delta else PERIOD
    schema = _declare_schema(table, column)
    overwrites = base.delta is not None and (table.shape != base.stored.shape or not base.ledger_name)

    def add(period: str, file: str) -> AddAction:
        path = f"{column}={period}/{uuid4().hex}.parquet"
        is_stored = is_remote(file)
        with folder.open(file[len(folder.url) + 1 :]) if is_stored else Path(file).open("rb") as content:
            stats = describe_file(table, content)
        size = folder.adopt(file, f"{base.prefix}/{path}", base.store.cache)
        return AddAction(path, size, {column: period}, millis, True, stats)

    with ThreadPoolExecutor(8 if base.store.is_remote else 1) as pool:
        pairs = [(period, file) for period in added for file in added[period]]
        actions: list[Any] = list(pool.map(lambda pair: add(*pair), pairs))
    folder.write(f"{base.prefix}/_ledger/{now}.json", ledger.dump())
    properties = CommitProperties({APPLICATION: summary}, app_transactions=[Transaction(APPLICATION, now)])
    with _explain(table, "published"):
        delta = _reopen(base) if base.delta else _create(base, table, schema, column)
        emptied = [] if overwrites else sorted(base.periods.keys() & replaced)
        delta.create_write_transaction(
            actions,
            "overwrite" if overwrites or emptied else "append",
            schema if overwrites else delta.schema(),
            column,
            [(column, "in", emptied)] if emptied else None,
            commit_properties=properties,
            post_commithook_properties=_KEEP_LOG,
        )
        if overwrites and STATS_COLUMNS in delta.metadata().configuration:
            _limit_statistics(open_snapshot(base.store, table))
        set_retention(base)


def link_periods(snapshot: Snapshot, periods: Iterable[str], scratch: Path) -> PeriodFiles:
    """Hard-link or copy these periods' files into `scratch`, and return the new paths.

    A commit may then move the new files without touching the originals.
    """
    linked: dict[str, dict[str, int]] = {}
    for period in periods:
        files, holder = snapshot.periods[period], snapshot.holder
        paths = holder.folder.fetch([f"{snapshot.prefix}/{path}" for path in files], holder.cache)
        for path, rows in zip(paths, files.values(), strict=True):
            try:
                (link := scratch / uuid4().hex).hardlink_to(path)
            except OSError:
                shutil.copyfile(path, link)
            linked.setdefault(period, {})[str(link)] = rows
    return linked


def set_retention(base: Snapshot) -> None:
    """Make Delta's retention properties cover `keep_days`. It commits only if they must change."""
    if base.delta is None:
        return
    if changes := _find_retention_changes(base.store.keep_days, base.delta.metadata().configuration):
        # If another host writes the table meanwhile, the next commit or upkeep sets them.
        with suppress(CommitFailedError):
            delta = DeltaTable(base.url, storage_options=find_delta_options(base.store))
            delta.alter.set_table_properties(changes, post_commithook_properties=_KEEP_LOG)


def _find_retention_changes(keep_days: int, properties: Mapping[str, str]) -> dict[str, str]:
    defaults = {name: f"interval {days} days" for name, days in DEFAULT_RETENTION_DAYS.items()}
    wanted = {name: f"interval {max(days, keep_days)} days" for name, days in DEFAULT_RETENTION_DAYS.items()}
    return {name: value for name, value in wanted.items() if value != properties.get(name, defaults[name])}


def compact(base: Snapshot, periods: Collection[str]) -> None:
    """Merge the files of these periods, leaving the ledger as it is.

    This runs Delta's own OPTIMIZE, so readers of the table's changes skip the commit.
    """
    summary = {"days": "", "rows": base.ledger.rows, "cause": "files were compacted"}
    with _explain(base.table, "compacted"):
        delta = _limit_statistics(base)
        delta.optimize.compact(
            [(delta.metadata().partition_columns[0], "in", list(periods))],
            max_concurrent_tasks=2,
            commit_properties=CommitProperties({APPLICATION: summary}),
            post_commithook_properties=_KEEP_LOG,
        )


@contextmanager
def _explain(table: Table, done: str) -> Iterator[None]:
    try:
        yield
    except CommitFailedError as error:
        raise ConflictError(
            f"{table.name} was not {done}, as another host wrote it meanwhile ({error})."
        ) from None
    except DeltaError as error:
        raise DaylakeError(f"{table.name} was not {done}: {error}") from None


def _limit_statistics(base: Snapshot) -> DeltaTable:
    """Keep Delta's own writers from noting the values of personal columns in the log."""
    delta, names = _reopen(base), list_described(base.stored)
    wanted = (
        ",".join(f"`{name}`" for name in names if "`" not in name) or delta.metadata().partition_columns[0]
    )
    if delta.metadata().configuration.get(STATS_COLUMNS) != wanted:
        delta.alter.set_table_properties({STATS_COLUMNS: wanted}, post_commithook_properties=_KEEP_LOG)
    return delta


def _reopen(base: Snapshot) -> DeltaTable:
    """Return the Delta table at the same version, opened again if it is in object storage.

    The credentials that it was first opened with may have expired during a long build.
    """
    assert base.delta
    if not base.store.is_remote:
        return base.delta
    return DeltaTable(base.url, base.delta.version(), find_delta_options(base.store))


def _declare_schema(table: Table, period_column: str) -> Schema:
    def declare(name: str, kind: str, text: str = "") -> object:
        metadata = {"comment": text} if text else {}
        return {"name": name, "type": describe(kind), "nullable": True, "metadata": metadata}

    def describe(kind: str) -> object:
        shape, parts = split_type(kind)
        inner = [describe(part) for _, part in parts]
        if shape == "array":
            return {"type": shape, "elementType": inner[0], "containsNull": True}
        if shape == "map":
            return {"type": shape, "keyType": inner[0], "valueType": inner[1], "valueContainsNull": True}
        if shape == "struct":
            return {"type": shape, "fields": [declare(name, part) for name, part in parts]}
        return kind

    columns = [(column.name, column.type, column.description) for column in table.columns]
    columns.append((period_column, "string", "The day, month or year of the file that holds the row."))
    fields = [declare(*column) for column in columns]
    return Schema.from_json(json.dumps({"type": "struct", "fields": fields}))


def _create(base: Snapshot, table: Table, schema: Schema, column: str) -> DeltaTable:
    options, retention = find_delta_options(base.store), _find_retention_changes(base.store.keep_days, {})
    delta = DeltaTable.create(
        base.url, schema, "ignore", column, table.name, table.description, retention, options
    )
    if delta.transaction_version(APPLICATION) is not None:
        raise ConflictError(f"{table.name} was not published, as another host created it meanwhile.")
    return delta

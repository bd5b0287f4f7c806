"""Delta tables, on disk or in object storage: reading a snapshot, and committing staged files."""

import json
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from deltalake import CommitProperties, DeltaTable, Field, Schema, Transaction
from deltalake.exceptions import CommitFailedError, DeltaError
from deltalake.schema import PrimitiveType
from deltalake.transaction import AddAction, RemoveAction

from daylake.days import Window, merge
from daylake.engines import PERIOD, Files
from daylake.errors import ConflictError, DaylakeError
from daylake.folders import Folder, is_remote, open_folder
from daylake.ledger import Ledger
from daylake.tables import Rows, Table

# A commit names its ledger by an application transaction. Checkpoints keep those, while they drop
# commit metadata, and Delta refuses two concurrent commits that carry the same application.
APPLICATION = "daylake"


@dataclass(frozen=True)
class Store:
    root: Path
    """For what is this host's own: locks, scratch files, and the cache of remote files."""
    url: str
    """For the tables and what belongs with them. It is `root`, unless they are in object storage."""
    rehearsal: dict[str, Ledger] | None = field(default=None, compare=False)
    """In a dry run, the ledgers that would have been committed."""

    @property
    def folder(self) -> Folder:
        return open_folder(self.url)

    @property
    def cache(self) -> Path:
        return self.root / "cache"

    @property
    def delta_options(self) -> dict[str, str] | None:
        if not is_remote(self.url):
            return None
        from daylake.buckets import find_options

        return find_options(self.url)

    def snapshot(self, table: Table) -> "Snapshot":
        found = Snapshot(self, table, None)
        if not self.folder.has_files(f"{found.prefix}/_delta_log", ".json"):
            return found
        return Snapshot(self, table, DeltaTable(found.url, storage_options=self.delta_options))


@lru_cache(maxsize=40)
def _read_ledger(folder: Folder, name: str) -> Ledger:
    """A ledger never changes, and a run asks for each many times."""
    if (stored := folder.read(name)) is None:
        raise DaylakeError(f"{folder.url}/{name} is missing. Restore it from a backup.")
    return Ledger.parse(stored)


@dataclass(frozen=True)
class _Version:
    url: str
    number: int
    ledger_name: str | None
    """It tells a table from one that was deleted and made again."""
    delta: DeltaTable = field(compare=False)


@lru_cache(maxsize=16)
def _list_files(version: _Version) -> Files:
    found: dict[str, dict[str, int]] = {}
    if (actions := version.delta.get_add_actions(flatten=True)).num_rows:
        columns = (
            actions.column(name).to_pylist() for name in (f"partition.{PERIOD}", "path", "num_records")
        )
        for period, path, rows in zip(*columns, strict=True):
            found.setdefault(period, {})[path] = rows
    return found


@dataclass(frozen=True)
class Snapshot:
    """One version of a table. A table that was never written has no files and an empty ledger."""

    store: Store
    table: Table
    delta: DeltaTable | None = field(repr=False)

    @property
    def prefix(self) -> str:
        return f"tables/{self.table.name.replace('.', '/')}"

    @property
    def url(self) -> str:
        return f"{self.store.url}/{self.prefix}"

    @cached_property
    def is_reshaped(self) -> bool:
        """Whether the declared columns are no longer those stored. Such a table counts as never built."""
        if self.delta is None or self.delta.schema() == _declare_schema(self.table):
            return False
        if self.table.sql is None:
            raise DaylakeError(
                f"{self.url} has other columns than this release declares, and cannot be rebuilt."
            )
        return True

    @cached_property
    def ledger_name(self) -> str | None:
        number = self.delta.transaction_version(APPLICATION) if self.delta and not self.is_reshaped else None
        return None if number is None else f"{self.prefix}/_ledger/{number}.json"

    @cached_property
    def ledger(self) -> Ledger:
        if rehearsed := (self.store.rehearsal or {}).get(self.table.name):
            return rehearsed
        return _read_ledger(self.store.folder, self.ledger_name) if self.ledger_name else Ledger()

    @cached_property
    def files(self) -> Files:
        """The paths are inside the table's folder."""
        if self.delta is None or self.is_reshaped:
            return {}
        return _list_files(_Version(self.url, self.delta.version(), self.ledger_name, self.delta))

    def rows(self, windows: Iterable[Window] | None = None) -> Rows:
        days = None if windows is None else tuple(merge(windows))
        periods, url = sorted(self.files), self.url
        if days is not None:
            spans = [(self.table.period_of(w.first), self.table.period_of(w.last)) for w in days]
            periods = [period for period in periods if any(low <= period <= high for low, high in spans)]
        paths = tuple(f"{url}/{path}" for period in periods for path in self.files[period])
        return Rows(self.table, paths, days, cache=self.store.cache)


def _declare_schema(table: Table) -> Schema:
    types = {column.name: column.type for column in table.columns} | {PERIOD: "string"}
    return Schema([Field(name, PrimitiveType(kind)) for name, kind in types.items()])


def commit(
    base: Snapshot, replaced: Iterable[str], added: Files, ledger: Ledger, summary: Mapping[str, Any]
) -> None:
    """In one commit, empty the `replaced` periods and add the staged files."""
    if base.store.rehearsal is not None:
        base.store.rehearsal[base.table.name] = ledger
        return
    table, folder, now = base.table, base.store.folder, time.time_ns()
    millis = now // 1_000_000

    def add(period: str, file: str) -> AddAction:
        path = f"{PERIOD}={period}/{uuid4().hex}.parquet"
        size = folder.adopt(file, f"{base.prefix}/{path}", base.store.cache)
        return AddAction(
            path, size, {PERIOD: period}, millis, True, json.dumps({"numRecords": added[period][file]})
        )

    actions: list[AddAction | RemoveAction] = [
        RemoveAction(path, True, millis, partition_values={PERIOD: period})
        for period in replaced
        for path in base.files.get(period, ())
    ]
    with ThreadPoolExecutor(16 if is_remote(base.url) else 1) as pool:
        actions += pool.map(
            lambda pair: add(*pair), [(period, file) for period in added for file in added[period]]
        )
    folder.write(f"{base.prefix}/_ledger/{now}.json", ledger.dump().encode())
    schema = _declare_schema(table)
    properties = CommitProperties({APPLICATION: summary}, app_transactions=[Transaction(APPLICATION, now)])
    try:
        delta = base.delta or _create(base, schema)
        delta.create_write_transaction(
            actions,
            "overwrite" if base.is_reshaped else "append",
            schema,
            PERIOD,
            commit_properties=properties,
        )
    except CommitFailedError as error:
        raise ConflictError(
            f"{table.name} was not published, as another host wrote it meanwhile ({error})."
        ) from None
    except DeltaError as error:
        raise DaylakeError(f"{table.name} was not published: {error}") from None


def _create(base: Snapshot, schema: Schema) -> DeltaTable:
    table, options = base.table, base.store.delta_options
    delta = DeltaTable.create(
        base.url, schema, "ignore", PERIOD, table.name, table.description, storage_options=options
    )
    if delta.transaction_version(APPLICATION) is not None:
        raise ConflictError(f"{table.name} was not published, as another host created it meanwhile.")
    return delta

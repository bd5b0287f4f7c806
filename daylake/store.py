"""Delta tables on disk: reading a snapshot, and committing files that an engine has staged."""

import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from deltalake import CommitProperties, DeltaTable, Field, Schema, Transaction
from deltalake.schema import PrimitiveType
from deltalake.transaction import AddAction, RemoveAction

from daylake.days import Window, merge
from daylake.home import write_atomically
from daylake.ledger import Ledger
from daylake.tables import Rows, Table

PERIOD = "period"
"""The Delta partition column: the day or month that a file holds."""

# A commit names its ledger by an application transaction. Checkpoints keep those, while they drop
# commit metadata, and Delta refuses two concurrent commits that carry the same application.
APPLICATION = "daylake"


@dataclass(frozen=True)
class Snapshot:
    """One version of a table. A table that was never written has no files and an empty ledger."""

    table: Table
    folder: Path
    delta: DeltaTable | None = field(repr=False)

    @cached_property
    def ledger(self) -> Ledger:
        number = self.delta.transaction_version(APPLICATION) if self.delta else None
        if number is None:
            return Ledger()
        return Ledger.parse((self.folder / "_ledger" / f"{number}.json").read_text("utf-8"))

    @cached_property
    def files(self) -> Mapping[str, Mapping[str, int]]:
        """By period, the paths inside the table's folder, with their row counts."""
        found: dict[str, dict[str, int]] = {}
        if self.delta and (actions := self.delta.get_add_actions(flatten=True)).num_rows:
            columns = (
                actions.column(name).to_pylist() for name in (f"partition.{PERIOD}", "path", "num_records")
            )
            for period, path, rows in zip(*columns, strict=True):
                found.setdefault(period, {})[path] = rows
        return found

    def rows(self, windows: Iterable[Window] | None = None) -> Rows:
        days = None if windows is None else tuple(merge(windows))
        periods = sorted(self.files)
        if days is not None:
            spans = [(self.table.period_of(w.first), self.table.period_of(w.last)) for w in days]
            periods = [period for period in periods if any(low <= period <= high for low, high in spans)]
        paths = tuple(f"{self.folder}/{path}" for period in periods for path in self.files[period])
        return Rows(self.table, paths, days)


@dataclass(frozen=True)
class Store:
    root: Path

    def snapshot(self, table: Table) -> Snapshot:
        folder = self.root.joinpath("tables", *table.name.split("."))
        exists = any((folder / "_delta_log").glob("*.json"))
        return Snapshot(table, folder, DeltaTable(folder) if exists else None)


def commit(
    base: Snapshot,
    replaced: Iterable[str],
    added: Mapping[str, Mapping[Path, int]],
    ledger: Ledger,
    summary: Mapping[str, Any],
) -> None:
    """In one commit, empty the `replaced` periods and add the files, given with their row counts."""
    table, now = base.table, time.time_ns()
    millis = now // 1_000_000
    fields = [Field(column.name, PrimitiveType(column.type)) for column in table.columns]
    schema = Schema([*fields, Field(PERIOD, PrimitiveType("string"))])
    delta = base.delta or DeltaTable.create(
        base.folder, schema, partition_by=PERIOD, name=table.name, description=table.description
    )
    actions: list[AddAction | RemoveAction] = [
        RemoveAction(path, True, millis, partition_values={PERIOD: period})
        for period in replaced
        for path in base.files.get(period, ())
    ]
    for period, files in added.items():
        values = {PERIOD: period}
        for file, rows in files.items():
            path = f"{PERIOD}={period}/{uuid4().hex}.parquet"
            (base.folder / path).parent.mkdir(exist_ok=True)
            size = file.rename(base.folder / path).stat().st_size
            actions.append(AddAction(path, size, values, millis, True, json.dumps({"numRecords": rows})))
    write_atomically(base.folder / "_ledger" / f"{now}.json", ledger.dump().encode())
    properties = CommitProperties({APPLICATION: summary}, app_transactions=[Transaction(APPLICATION, now)])
    delta.create_write_transaction(actions, "append", schema, PERIOD, commit_properties=properties)

"""Dagster's SQLite event log, made cheap for runs that cover thousands of partitions.

It writes the same rows to the same files as the stock class. It keeps one SQLAlchemy engine per file,
where the stock class builds several per event, and it writes a batch of events in one transaction.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from dagster import DagsterInstance, EventLogEntry
from dagster._core.events import ASSET_EVENTS
from dagster._core.storage.event_log import SqlEventLogStorageTable, SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable
from dagster._serdes import ConfigurableClassData, serialize_value

from daylake.orchestration.compat import quicken_backfills

BUSY_SECONDS = 30
_BATCH_METHODS = ("_event_to_row", "index_transaction", "_store_asset_event_tags", "_store_asset_event")
"""Where a release of Dagster lacks one of them, its own way stores the events."""
_CAN_BATCH = all(hasattr(SqliteEventLogStorage, name) for name in _BATCH_METHODS)


@lru_cache(maxsize=32)
def _engine(url: str) -> sa.Engine:
    # No pooling: the UI follows a run by watching its file, which changes when the last connection
    # closes. It also leaves no open connection for a forked process to inherit.
    return sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": BUSY_SECONDS})


class FastEventLog(SqliteEventLogStorage):
    def __init__(self, inst_data: ConfigurableClassData | None = None) -> None:
        self._inst_data = inst_data
        self._known_tables: set[str] = set()
        # Dagster hands over batches only when this is set.
        os.environ.setdefault("DAGSTER_EVENT_BATCH_SIZE", "1000")

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Any) -> "FastEventLog":
        return cls(inst_data)

    def register_instance(self, instance: DagsterInstance) -> None:
        # Only the instance knows its folder: bare `dagster dev` makes a new one each time.
        if not self.has_instance:
            super().__init__(str(Path(instance.root_directory, "history", "runs")), self._inst_data)
        super().register_instance(instance)
        # This class is the only code of ours that the daemon loads.
        quicken_backfills()

    @contextmanager
    def _connect(self, shard: str) -> Iterator[sa.Connection]:
        with self._db_lock:
            engine = _engine(self.conn_string_for_shard(shard))
            if shard not in self._initialized_dbs:
                self._initdb(engine)
                self._initialized_dbs.add(shard)
            with engine.begin() as connection:
                yield connection

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._known_tables and super().has_table(table_name):
            self._known_tables.add(table_name)
        return table_name in self._known_tables

    def store_event_batch(self, events: Sequence[EventLogEntry]) -> None:
        for (run_id, about_assets), group in groupby(
            events, lambda event: (event.run_id, event.dagster_event_type in ASSET_EVENTS)
        ):
            if about_assets and _CAN_BATCH:
                self._store_asset_events(run_id, list(group))
            else:
                super().store_event_batch(list(group))

    def _store_asset_events(self, run_id: str, events: list[EventLogEntry]) -> None:
        table, rows = SqlEventLogStorageTable, [self._event_to_row(event) for event in events]
        with self.run_connection(run_id) as connection:
            connection.execute(table.insert(), rows)
        with self.index_transaction() as connection:
            connection.execute(table.insert(), rows)
            # This transaction holds the write lock, so its rows have consecutive ids.
            last = connection.execute(sa.select(sa.func.max(table.c.id))).scalar_one()
            ids = range(last - len(rows) + 1, last + 1)
            self._store_asset_event_tags(connection, events, ids)
            # An asset's summary row depends only on its latest event of each type.
            latest = {(row["asset_key"], row["dagster_event_type"]): at for at, row in enumerate(rows)}
            for at in sorted(latest.values()):
                self._store_asset_event(connection, events[at], ids[at])

    def _store_asset_check_evaluation_planned(self, event: EventLogEntry, event_id: int | None) -> None:
        # A ranged run plans each check per partition. The stock class serializes the event for each.
        planned = event.get_dagster_event().asset_check_planned_data
        subset = getattr(planned, "partitions_subset", None)
        if not _CAN_BATCH or not subset:
            super()._store_asset_check_evaluation_planned(event, event_id)
            return
        insert = AssetCheckExecutionsTable.insert().values(
            asset_key=planned.asset_key.to_string(),
            check_name=planned.check_name,
            run_id=event.run_id,
            execution_status="PLANNED",
            evaluation_event=serialize_value(event),
            evaluation_event_timestamp=self._event_to_row(event)["timestamp"],
            evaluation_event_storage_id=event_id,
        )
        keys = subset.get_partition_keys()
        with self.index_connection() as connection:
            connection.execute(insert, [{"partition": key} for key in keys])

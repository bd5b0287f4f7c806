"""Dagster's SQLite event log, made cheap for runs that cover thousands of partitions.

The stock class reads its files. It keeps one SQLAlchemy engine per file, where the stock class builds several
per event, it writes a batch of events in one transaction, and it serializes an event once for a whole range.
"""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from json.encoder import encode_basestring_ascii
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from dagster import DagsterInstance, EventLogEntry
from dagster._core.events import ASSET_EVENTS
from dagster._core.storage.event_log import SqlEventLogStorageTable, SqliteEventLogStorage
from dagster._serdes import ConfigurableClassData

from daylake.orchestration.compat import Plain, quicken_daemon

BUSY_SECONDS = 30
_BATCH_METHODS = ("_event_to_row", "index_transaction", "_store_asset_event_tags", "_store_asset_event")
"""Where a release of Dagster lacks one of them, its own way stores the events."""
_CAN_BATCH = all(hasattr(SqliteEventLogStorage, name) for name in _BATCH_METHODS)


_COLUMNS = "run_id, dagster_event_type, timestamp, step_key, asset_key, event, partition"
_INSERT = f"insert into event_logs ({_COLUMNS}) values (?, ?, ?, ?, ?, ?, ?)"
_INSERT_TAG = (
    "insert into asset_event_tags (asset_key, event_timestamp, event_id, key, value) values (?, ?, ?, ?, ?)"
)
_DELETE_PLANNED = """
    delete from event_logs where asset_key = ? and dagster_event_type = 'ASSET_MATERIALIZATION_PLANNED'
    and partition in (select value from json_each(?)) and +run_id = ?
"""
"""The plus keeps SQLite from searching by the run, which has the events of every asset."""
_PRAGMAS = "pragma synchronous = normal; pragma cache_size = -30000"
"""A power cut may then lose the last events, and still leaves the file whole."""
_BLANK = "\0"
"""Stands in a serialized event for each value that differs between partitions."""


@lru_cache(maxsize=32)
def _engine(url: str) -> sa.Engine:
    # No pooling: the UI follows a run by watching its file, which changes when the last connection
    # closes.
    engine = sa.create_engine(url, poolclass=sa.NullPool, connect_args={"timeout": BUSY_SECONDS})
    sa.event.listen(engine, "connect", lambda connection, _: connection.executescript(_PRAGMAS))
    return engine


def _to_template(fields: object) -> str:
    """Return the fields as JSON with `%s` for each blank, to be filled in order by the % operator."""
    return json.dumps(fields, separators=(",", ":")).replace("%", "%%").replace(json.dumps(_BLANK), "%s")


class FastEventLog(SqliteEventLogStorage):
    """Dagster's SQLite event log, with events written in batches and ranges of partitions in bulk."""

    def __init__(self, inst_data: ConfigurableClassData | None = None) -> None:
        self._inst_data = inst_data
        self._known_tables: set[str] = set()
        # Dagster hands over batches only when this is set.
        os.environ.setdefault("DAGSTER_EVENT_BATCH_SIZE", "1000")

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        """Return the schema of the configuration, which is empty."""
        return {}

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData | None, config_value: Any) -> "FastEventLog":
        """Create the event log from its block in `dagster.yaml`."""
        return cls(inst_data)

    def register_instance(self, instance: DagsterInstance) -> None:
        """Attach the event log to the instance, and open its files in the instance's folder."""
        # Only the instance knows its folder: bare `dagster dev` makes a new one each time.
        if not self.has_instance:
            super().__init__(str(Path(instance.root_directory, "history", "runs")), self._inst_data)
            # The last connection to close must copy the journal, so one to the index stays open.
            self._keeper = sqlite3.connect(
                self.path_for_shard("index"), BUSY_SECONDS, check_same_thread=False
            )
            self._keeper.execute("select 1 from sqlite_master limit 1").fetchall()
        super().register_instance(instance)
        # This class is the only code of ours that the daemon loads.
        quicken_daemon()

    def dispose(self) -> None:
        """Close the connection that keeps the index open, and then the storage."""
        self._keeper.close()
        super().dispose()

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
        """Return whether the database has this table. A table that was found once is not looked up again."""
        if table_name not in self._known_tables and super().has_table(table_name):
            self._known_tables.add(table_name)
        return table_name in self._known_tables

    @property
    def supports_partition_subset_in_asset_materialization_planned_events(self) -> bool:
        """Whether Dagster may plan a whole range of partitions with one event."""
        return _CAN_BATCH

    def store_event(self, event: EventLogEntry) -> None:
        """Store one event. One that plans a range of partitions is written in bulk."""
        if _find_range(event):
            self._store_planned_range(event)
        else:
            super().store_event(event)

    def store_event_batch(self, events: Sequence[EventLogEntry]) -> None:
        """Store the events in order, with consecutive asset events of one run written together."""
        for (run_id, about_assets), group in groupby(
            events,
            lambda event: (event.run_id, event.dagster_event_type in ASSET_EVENTS and not _find_range(event)),
        ):
            if about_assets and _CAN_BATCH:
                self._store_asset_events(run_id, list(group))
            else:
                super().store_event_batch(list(group))

    def _store_asset_events(self, run_id: str, events: list[EventLogEntry]) -> None:
        table, rows = SqlEventLogStorageTable, [self._event_to_row(event) for event in events]
        if run_id:
            with self.run_connection(run_id) as connection:
                connection.execute(table.insert(), rows)
        with self.index_transaction() as connection:
            connection.execute(table.insert(), rows)
            ids = _find_ids(connection, len(rows))
            self._store_asset_event_tags(connection, events, ids)
            # An asset's summary row depends only on its latest event of each type.
            latest = {(row["asset_key"], row["dagster_event_type"]): at for at, row in enumerate(rows)}
            for at in sorted(latest.values()):
                self._store_asset_event(connection, events[at], ids[at])

    def _describe(self, event: EventLogEntry) -> tuple[tuple[Any, ...], Any]:
        """Return the leading columns of the event's row, and the fields that are stored as JSON."""
        row = self.prepare_insert_event(event).compile().params
        row["timestamp"] = f"{row['timestamp']:%Y-%m-%d %H:%M:%S.%f}"
        fields = json.loads(row["event"])
        # Dagster fills in the empty ones again, and without them a fourth row fits on SQLite's page.
        fields["dagster_event"] = {
            name: value for name, value in fields["dagster_event"].items() if value or name == "pipeline_name"
        }
        return tuple(row[name] for name in _COLUMNS.split(", ")[:5]), fields

    def _store_planned_range(self, event: EventLogEntry) -> None:
        """Store an event that plans a range of partitions.

        The run's own file gets it once. The index gets a row for each partition, to tell which are under way.
        """
        columns, fields = self._describe(event)
        fields["dagster_event"]["event_specific_data"] |= {"partition": _BLANK, "partitions_subset": None}
        template, keys = _to_template(fields), _find_range(event).get_partition_keys()
        rows = [(*columns, template % json.dumps(key), key) for key in keys]
        with self.run_connection(event.run_id) as connection:
            connection.execute(self.prepare_insert_event(event))
        with self.index_transaction() as connection:
            self._store_asset_event(connection, event, self._insert(connection, rows)[-1])

    def store_partitions(self, like: EventLogEntry, partitions: Sequence[Plain]) -> None:
        """Store materializations that differ from `like` only in their partition, data version and numbers.

        They go only to the index, which is what asset pages, backfills and automation read. There they take
        the place of their planned events. The caller reports one more in the usual way, which the run's page
        shows, and which becomes the asset's latest.
        """
        columns, fields = self._describe(like)
        stored = fields["dagster_event"]["event_specific_data"]["materialization"]
        fields["dagster_event"]["event_specific_data"].pop("asset_lineage", None)
        for entry in stored["metadata_entries"]:
            entry["entry_data"]["value"] = _BLANK
        tags = list(stored.get("tags") or ())
        stored |= {"partition": _BLANK, **({"tags": dict.fromkeys(tags, _BLANK)} if tags else {})}
        template, labels = _to_template(fields), [entry["label"] for entry in stored["metadata_entries"]]
        rows = []
        for one in partitions:
            texts = map(encode_basestring_ascii, [str(one.partition), *(one.tags[name] for name in tags)])
            rows.append(
                (*columns, template % (*(one.metadata[label] for label in labels), *texts), one.partition)
            )
        with self.index_connection() as connection:
            if like.run_id:
                keys = json.dumps([one.partition for one in partitions])
                connection.exec_driver_sql(_DELETE_PLANNED, (columns[4], keys, like.run_id))
            placed = list(zip(self._insert(connection, rows), partitions, strict=True))
            for name in tags:
                tagged = [(columns[4], columns[2], at, name, one.tags[name]) for at, one in placed]
                connection.exec_driver_sql(_INSERT_TAG, tagged)

    def _insert(self, connection: sa.Connection, rows: list[tuple[Any, ...]]) -> range:
        connection.exec_driver_sql(_INSERT, rows)
        return _find_ids(connection, len(rows))

    def _store_asset_check_evaluation_planned(self, event: EventLogEntry, event_id: int | None) -> None:
        # Dagster plans each check for every partition of a range, and then stores one result for them all.
        found = event.get_dagster_event()
        planned: Any = found.asset_check_planned_data
        if len(getattr(planned, "partitions_subset", None) or ()) > 1:
            whole = type(planned)(asset_key=planned.asset_key, check_name=planned.check_name)
            event = event._replace(dagster_event=found._replace(event_specific_data=whole))
        super()._store_asset_check_evaluation_planned(event, event_id)


def _find_range(event: EventLogEntry) -> Any:
    """Return the partitions that the event plans, or None if it does not plan a range."""
    found = event.dagster_event
    is_plan = found and found.is_asset_materialization_planned
    return getattr(found.event_specific_data, "partitions_subset", None) if found and is_plan else None


def _find_ids(connection: sa.Connection, count: int) -> range:
    """Return the ids of the rows just written.

    They are consecutive, because their transaction holds the write lock.
    """
    last: int = connection.exec_driver_sql("select max(id) from event_logs").scalar_one()
    return range(last - count + 1, last + 1)

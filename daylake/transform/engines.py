"""The engines of one run. One that the settings do not name is never imported."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from daylake.settings import Settings
from daylake.storage.folders import is_remote
from daylake.storage.staging import Cluster, Engine
from daylake.storage.store import Store
from daylake.storage.transaction import claim_scratch
from daylake.tables.declarations import Table

if TYPE_CHECKING:
    from daylake.engines.duckdb import DuckDBEngine


class Engines(ExitStack):
    """The engines of one run, which gives each table the engine that computes it.

    All tables that use DuckDB share one database, and so one `memory_mb`.
    """

    def __init__(self, settings: Settings, store: Store) -> None:
        super().__init__()
        self.settings, self.store, self._lock = settings, store, threading.Lock()
        self._sessions: list[DuckDBEngine] = []
        self._idle: list[DuckDBEngine] = []
        self._is_stopped = False
        self.places: dict[str, str] = {}
        """By table, where it was last computed and why, if that is not simply this host's DuckDB."""

    @contextmanager
    def open(self, table: Table, tables: Mapping[str, Table]) -> Iterator[Engine]:
        """Yield the engine that the settings name, or this host's for a table that cannot be computed there.

        `tables` has, by name, at least those that the table and its audits read.
        """
        settings = self.settings
        is_kept = settings.engine == "databricks" and not self._choose_databricks(table, tables)
        if settings.engine == "spark":
            self.places[table.name] = (
                "Spark" if table.sql or find_cluster(settings, self.store) else "this host"
            )
        if is_kept or settings.engine == "duckdb" or not (table.sql or find_cluster(settings, self.store)):
            with self.open_local() as engine:
                yield engine
        elif settings.engine == "spark":
            from daylake.engines.spark import SparkEngine

            yield SparkEngine(settings.spark, self.store.url, settings.memory_mb)
        else:
            from daylake.services.databricks.engine import DatabricksEngine
            from daylake.services.databricks.workspace import Workspace

            yield DatabricksEngine(Workspace(settings.databricks, self.store))

    def _choose_databricks(self, table: Table, tables: Mapping[str, Table]) -> bool:
        """Return whether Databricks gives the table the same rows as DuckDB, and note the place."""
        from daylake.engines.portable import find_unportable
        from daylake.services.databricks.catalog import Registered

        reason = find_unportable(table, tables) if table.sql else "its Python"
        self.places[table.name] = f"DuckDB here, because of {reason}" if reason else "Databricks"
        if reason and table.views:
            # Databricks will not see the new rows, so the export must ask it which views they need.
            self.store.delete_state(Registered, table.name)
        return reason is None

    @contextmanager
    def open_local(self) -> Iterator["DuckDBEngine"]:
        """Yield a session of DuckDB that nobody else uses meanwhile."""
        from daylake.engines.duckdb import open_duckdb

        with self._lock:
            if self._is_stopped:
                raise KeyboardInterrupt
            if not self._sessions:
                spill = self.enter_context(claim_scratch(self.store)) / "spill"
                self._sessions.append(self.enter_context(open_duckdb(self.settings.memory_mb, spill)))
                self._idle += self._sessions
            if not self._idle:
                self._idle.append(self._sessions[0].open_session(f"daylake {len(self._sessions)}"))
                self._sessions += self._idle
            session = self._idle.pop()
        try:
            yield session
        finally:
            session.release()
            self._idle.append(session)

    def interrupt(self) -> None:
        """Stop the queries that are under way, and refuse further ones."""
        with self._lock:
            self._is_stopped = True
        for session in self._sessions:
            session.stop()


def find_cluster(settings: Settings, store: Store, source: str | Path | None = None) -> Cluster | None:
    """Return the cluster on which Python work can run, or None if the work must stay on this host.

    The engine must be Spark. Its executors must also reach the store and the files of any `source`, so these
    must be remote.
    """
    if settings.engine != "spark" or not store.is_remote or (source is not None and not is_remote(source)):
        return None
    import pyarrow as pa

    from daylake.engines.spark import SparkEngine

    # The host then handles few rows, and Arrow's own allocator would keep what each thread has once used.
    pa.set_memory_pool(pa.system_memory_pool())
    return SparkEngine(settings.spark, store.url, settings.memory_mb)

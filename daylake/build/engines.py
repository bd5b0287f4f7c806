"""The engine that the settings name. The others are never imported."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from daylake.engines.duckdb import open_duckdb
from daylake.settings import Settings
from daylake.storage.folders import is_remote
from daylake.storage.staging import Cluster, Engine
from daylake.storage.store import Store


@contextmanager
def open_engine(settings: Settings, store: Store, scratch: Path) -> Iterator[Engine]:
    if settings.engine == "spark":
        from daylake.engines.spark import SparkEngine

        yield SparkEngine(settings.spark, store.url)
    elif settings.engine == "databricks":
        from daylake.services.databricks.engine import DatabricksEngine
        from daylake.services.databricks.workspace import Workspace

        yield DatabricksEngine(Workspace(settings.databricks, store))
    else:
        with open_duckdb(settings.memory_mb, scratch / "spill") as engine:
            yield engine


def find_cluster(settings: Settings, store: Store, source: str | Path | None = None) -> Cluster | None:
    """The engine, if it runs Python too, and its executors reach the store and the files of any `source`."""
    if settings.engine != "spark" or not store.is_remote or (source is not None and not is_remote(source)):
        return None
    import pyarrow as pa

    from daylake.engines.spark import SparkEngine

    # The host then handles few rows, and Arrow's own allocator would keep what each thread has once used.
    pa.set_memory_pool(pa.system_memory_pool())
    return SparkEngine(settings.spark, store.url)

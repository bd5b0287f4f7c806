"""Engines, which run SQL over Parquet files and write Parquet files, and tasks on a cluster's executors."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.engines.duckdb import DuckDBEngine
    from daylake.engines.pool import Pool
    from daylake.engines.tasks import Task
else:
    __getattr__ = export_lazily(__name__)

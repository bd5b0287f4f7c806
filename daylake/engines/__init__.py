"""Engines run SQL over Parquet files and write Parquet files. They know nothing of Delta."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.engines.duckdb import DuckDBEngine, connect, open_duckdb
    from daylake.engines.frames import to_frame
    from daylake.engines.tasks import Task, delegate, run_tasks
else:
    __getattr__ = export_lazily(__name__)

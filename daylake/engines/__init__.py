"""Engines turn SQL and input files into staged Parquet files. They know nothing of Delta or Dagster."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from daylake.tables import Rows


class Engine(Protocol):
    def bind(self, name: str, rows: Rows) -> None:
        """Make the rows readable as `name`, which may have a schema before a dot."""

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query with a small result."""

    def write(self, sql: str, folder: Path, partition: str) -> Mapping[str, Mapping[Path, int]]:
        """Write a query's rows under a new folder. Return each partition's files and their row counts."""

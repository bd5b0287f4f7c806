"""Engines turn SQL and input files into staged Parquet files. They know nothing of Delta."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from daylake.days import Window
from daylake.tables import Rows, Table

PERIOD = "period"
"""The column by which files are partitioned: the day or month that a file holds."""

Files = Mapping[str, Mapping[str, int]]
"""By period, each file's path or URL with its row count."""
Answers = Mapping[str, Sequence[Sequence[Any]]]
"""The rows of each question's result. The first column is a date."""


@dataclass(frozen=True)
class Order:
    """Write the query's rows, then ask the questions about them. All SQL is in DuckDB's dialect."""

    table: Table
    query: str
    inputs: Mapping[str, Rows]
    days: tuple[Window, ...] | None
    """The days of the written rows that the questions see as `staged`."""
    questions: Mapping[str, str]


class Engine(Protocol):
    writes_to_storage: bool
    """Whether it writes to object storage itself, rather than to this host's disk."""

    def stage(self, order: Order, folder: str) -> tuple[Files, Answers]:
        """`folder` does not exist yet."""

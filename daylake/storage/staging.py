"""What a transaction asks of an engine."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

from daylake.storage.snapshots import PeriodFiles
from daylake.tables.audits import Results
from daylake.tables.days import Window
from daylake.tables.declarations import Table, TableFiles

T = TypeVar("T")
R = TypeVar("R")
PERIOD = "daylake_period"
"""The last column of a staged query: the day or month of the file that a row goes into."""


class Arrangement(NamedTuple):
    """The transaction's answer to an engine about which files to write for a query's rows."""

    years: Set[str]
    """The years whose months may share one file."""
    unchanged: Set[str]
    """The periods, such years among them, whose rows need not be written."""


@dataclass(frozen=True)
class StageRequest:
    """A request that an engine write a query's rows to files, and then run the audit queries.

    All its SQL is in DuckDB's dialect.
    """

    table: Table
    query: str | None
    """The query whose rows are written. If it is None, only the audit queries run."""
    inputs: Mapping[str, TableFiles]
    days: tuple[Window, ...] | None = None
    """The days of the written rows that the audit queries see as `staged`."""
    audit_queries: Mapping[str, str] = field(default_factory=dict)
    expected_rows: int | None = None
    """About how many rows the query gives, if that is known. An engine may audit few enough in memory."""
    arrange: Callable[[Results], Arrangement] = lambda results: Arrangement(set(), set())
    """Takes the results of the audit queries, and says which files are wanted. An engine need not call it."""

    @property
    def timezone(self) -> str:
        """The time zone in which the queries run."""
        return (self.table.is_built and self.table.timezone) or "UTC"

    @property
    def without_code(self) -> "StageRequest":
        """A copy without Python functions, for sending to another process or host.

        The functions may hold the settings, with all their secrets.
        """
        inputs = {name: replace(one, table=one.table.without_code) for name, one in self.inputs.items()}
        # Only a built table's queries run in its own time zone.
        table = replace(self.table.without_code, sql="built" if self.table.is_built else None)
        return StageRequest(table, self.query, inputs, self.days, self.audit_queries, self.expected_rows)


class Engine(Protocol):
    """Something that runs a transaction's SQL and writes the rows as Parquet files."""

    writes_to_storage: bool
    """Whether it writes to object storage itself, rather than to this host's disk."""

    def stage(self, request: StageRequest, folder: str) -> tuple[PeriodFiles, Results]:
        """Carry out the request, and return the files written and the results of the audit queries.

        The files go into `folder`, which does not exist yet.
        """


@runtime_checkable
class Cluster(Engine, Protocol):
    """An engine with executors, which run Python."""

    @property
    def translating(self) -> Engine:
        """An engine that computes SQL in the cluster's own dialect, for work too large for one executor."""

    def stage_all(self, work: Sequence[tuple[StageRequest, str]]) -> list[tuple[PeriodFiles, Results]]:
        """Do what `stage` does for each request and folder, side by side."""

    def spread(self, work: Callable[[T], R], items: Sequence[T], what: str) -> list[R]:
        """Call `work` for each item on the executors. `what` names the work in a message."""

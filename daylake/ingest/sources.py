"""What every source declares, and what its reader does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from daylake.tables.days import Window
from daylake.tables.declarations import Table

if TYPE_CHECKING:
    from daylake.engines.duckdb import DuckDBEngine
    from daylake.storage.transaction import Transaction


@dataclass(frozen=True)
class Rejects:
    """A change to the table of rejected rows, as SQL for the reader's engine."""

    keep: str
    """The condition on which a row of `old` stays."""
    added: str


@dataclass(frozen=True)
class Landing:
    """What a reader has staged."""

    notes: Mapping[str, Any] | None = None
    """For the ledger, which gives them back next time. None leaves them as they are."""
    rejects: Rejects | None = None
    problems: Sequence[str] = ()
    """What was refused. Everything else is staged."""
    counts: Mapping[str, int] = field(default_factory=dict)
    cause: str = ""
    """What was new, such as the names of files."""


@dataclass(frozen=True)
class Request:
    """What one ingestion asks of a reader."""

    days: Window | None = None
    """At least these days must be up to date afterwards. None means all."""
    accepts_deletions: bool = False


class Reader(Protocol):
    """Parses, types and masks outside data once. It publishes nothing itself."""

    def probe(self) -> str:
        """Text that changes when the source or its settings do, and is cheap enough for a sensor."""

    def stage(self, transaction: "Transaction", engine: "DuckDBEngine", request: Request) -> Landing: ...


@dataclass(frozen=True, eq=False)
class Source:
    """Outside data, and the landed table that keeps all its rows, whatever their day."""

    table: Table
    rejected: Table
    open: Callable[[], Reader]
    kind: str = "file"
    """For the UI's icon."""
    sets_calendar: bool = True
    """Whether the days of its rows decide the pipeline's first and last day."""
    hides_changes: bool = False
    """Whether it can change while its probe stays the same. Schedules read such a source every time."""
    reads_days: bool = False
    """Whether it can read only some days."""
    repair: Callable[[], None] | None = None
    """Finishes what a killed command has left undone in the landed table."""


def name_some(names: Sequence[str], limit: int = 5) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more

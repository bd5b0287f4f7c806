"""What the store remembers of each source between runs."""

from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from typing import ClassVar

from daylake.storage.ledger import Ledger
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.tables.days import Window
from daylake.tables.declarations import Table

FEW_EARLY_ROWS, EARLY_SHARE, SILENT_DAYS = 10, 0.001, 366


@dataclass(frozen=True)
class Ingested:
    """How a source's last ingestion ended."""

    KIND: ClassVar[str] = "sources"
    probe: str | None = None
    """That of the source when it was last read whole."""
    refusals: tuple[str, ...] = ()
    error: str | None = None
    """Why it could not be read at all."""
    is_transient: bool = False
    counts: dict[str, int] = field(default_factory=dict)
    cause: str = ""
    """What was new when its rows last changed."""
    changed_at: float = 0
    warnings: tuple[str, ...] = ()
    again_at: float | None = None
    seen: str | None = None
    """Stands for a glance at the source, and the landed table's commit, after a reading with no problem."""

    @property
    def problems(self) -> list[str]:
        """The error if there is one, and else the refusals."""
        return [self.error] if self.error else list(self.refusals)


@dataclass(frozen=True)
class Publishing:
    """A record that a landing is between its two commits, with the versions that the tables had before."""

    KIND: ClassVar[str] = "publishing"
    ledger_name: str | None
    rejected_version: int | None


@dataclass(frozen=True)
class Scrub:
    """A record that something private has left a landed table, and must leave its old versions too.

    That includes the old versions of all the tables that follow from it.
    """

    KIND: ClassVar[str] = "scrubs"


@dataclass(frozen=True)
class Span:
    """A copy of a table's first and last day with rows, so that loading definitions opens no table."""

    KIND: ClassVar[str] = "spans"
    first: date | None
    last: date | None


def find_span(table: Table, ledger: Ledger) -> Window | None:
    """Return the window from the table's first to its last day with rows, or None if it has none.

    A mistyped year would stretch it. So a few early rows are left out if more than a year with no rows lies
    between them and the rest.
    """
    if not (days := ledger.filled if table.day else ()):
        return None
    first, early, total = days[0], 0, ledger.rows
    for day, following in pairwise(days):
        early += ledger.days[day].rows
        if early >= max(FEW_EARLY_ROWS, total * EARLY_SHARE) or 2 * early >= total:
            break
        if (following - day).days > SILENT_DAYS:
            first = following
    return Window(first, days[-1])


def read_span(store: Store, table: Table) -> Window | None:
    """Return the table's span of days from its record, or else from its ledger."""
    if (span := store.read_state(Span, table.name)) is None:
        return find_span(table, open_snapshot(store, table).ledger)
    return Window(span.first, span.last) if span.first and span.last else None


def write_span(store: Store, table: Table, ledger: Ledger) -> None:
    """Record the table's span of days, if it has changed."""
    found = find_span(table, ledger)
    span = Span(found.first, found.last) if found else Span(None, None)
    if store.read_state(Span, table.name) != span:
        store.write_state(table.name, span)

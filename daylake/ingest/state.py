"""What the store remembers of each source between runs."""

from dataclasses import dataclass, field
from datetime import date
from typing import ClassVar

from daylake.storage.ledger import Ledger
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.tables.days import Window
from daylake.tables.declarations import Table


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

    @property
    def problems(self) -> list[str]:
        return [self.error] if self.error else list(self.refusals)


@dataclass(frozen=True)
class Span:
    """A copy of a table's first and last day with rows, so that loading definitions opens no table."""

    KIND: ClassVar[str] = "spans"
    first: date | None
    last: date | None


def find_span(table: Table, ledger: Ledger) -> Window | None:
    return Window(ledger.filled[0], ledger.filled[-1]) if table.day and ledger.filled else None


def read_span(store: Store, table: Table) -> Window | None:
    if (span := store.read_state(Span, table.name)) is None:
        return find_span(table, open_snapshot(store, table).ledger)
    return Window(span.first, span.last) if span.first and span.last else None


def write_span(store: Store, table: Table, ledger: Ledger) -> None:
    found = find_span(table, ledger)
    span = Span(found.first, found.last) if found else Span(None, None)
    if store.read_state(Span, table.name) != span:
        store.write_state(table.name, span)

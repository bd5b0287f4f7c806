"""What every source declares, and what its reader does."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, runtime_checkable

from daylake.tables.declarations import Table

if TYPE_CHECKING:
    from daylake.engines.duckdb import DuckDBEngine
    from daylake.storage.transaction import Transaction

T = TypeVar("T")


class Rejects(NamedTuple):
    """A change to the table of rejected rows, as SQL for the reader's engine."""

    keep: str
    """The condition on which a row of `old` stays."""
    added: str


@dataclass(frozen=True)
class Landing:
    """What a reader has staged."""

    notes: Mapping[str, Any] | None = None
    """For the ledger, which gives them back next time. None leaves them as they are."""
    rejects: tuple[str, str] | None = None
    """The change to the rejected rows: a condition on which a row of `old` stays, and a query of new ones."""
    problems: Sequence[str] = ()
    """What was refused. Everything else is staged."""
    counts: Mapping[str, int] = field(default_factory=dict)
    cause: str = ""
    """What was new, such as the names of files."""
    warnings: Sequence[str] = ()
    again_at: float | None = None
    """When to read the source again, even if it has not changed."""


@dataclass(frozen=True)
class Request:
    """What one ingestion asks of a reader."""

    accepts_deletions: bool = False
    is_quick: bool = False
    """Whether a database may be asked only for the rows that it says have changed."""
    reconciles: bool = False
    """Whether a database must be read whole, to find the changes that its cursor does not show."""
    is_forced: bool = False
    """Whether every cursor is set aside, a function's too."""
    is_trial: bool = False
    """Whether nothing will be published. A function is not called then, since it may give a row only once."""
    shared: "Shared" = field(default_factory=lambda: Shared(), compare=False)


class Shared(ExitStack):
    """What the sources that are ingested together share, such as a database's snapshot."""

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._found = threading.Lock(), dict[object, Any]()

    def get(self, key: object, make: Callable[[], AbstractContextManager[T]]) -> T:
        """Return what is shared under this key. The first caller's `make` opens it."""
        with self._lock:
            if key not in self._found:
                self._found[key] = self.enter_context(make())
            found: T = self._found[key]
            return found


@dataclass(frozen=True)
class Unwanted:
    """What `daylake forget` takes out."""

    file: str | None = None
    ticker: str | None = None


class Reader(Protocol):
    """Parses, types and masks outside data once. It publishes nothing itself."""

    def probe(self) -> str:
        """Return text that changes when the source or its settings do, cheaply enough for a sensor."""

    def stage(self, transaction: "Transaction", engine: "DuckDBEngine", request: Request) -> Landing:
        """Stage the source's new rows in the transaction, and return the landing that describes them."""
        ...


@runtime_checkable
class Forgetful(Protocol):
    """A reader that can take the rows of one file or ticker out again, for `daylake forget`."""

    def forget(
        self, transaction: "Transaction", engine: "DuckDBEngine", file: str | None, ticker: str | None
    ) -> Landing | None:
        """Stage the table without this file's or ticker's rows, or return None if it has none.

        No source file is opened.
        """


class Person(NamedTuple):
    """Someone to erase from a pipeline's landed tables."""

    keys: Sequence[str]
    """What stands for them in the tables."""
    erase: Callable[[], None]
    remains: Sequence[str]
    """For the receipt: what is not removed."""


def _count_noted(rows: int, notes: Mapping[str, Any]) -> tuple[int, int]:
    standing = notes.get("standing", rows)
    return standing, notes.get("current", rows) - standing + notes.get("duplicates", 0)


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
    repair: Callable[[], None] | None = None
    """Brings the landed rows in line with today's format, masking and erasures. It needs no file."""
    erase: Callable[[str], int] | None = None
    """Removes a person, by a personal value, from the rows that only daylake still has. Returns how many."""
    owns: str = "true"
    """The condition on which a rejected row is this source's."""
    glance: Callable[[], object] | None = None
    """Gives all that a reading depends on besides the landed table, without loading the reader."""
    published: str | None = None
    """The table in which users find its rows. Unset, it is the landed table's name without `landed_`."""
    count: Callable[[int, Mapping[str, Any]], tuple[int, int]] = _count_noted
    """From the ledger's number of rows and its notes, gives the rows that stand and the duplicates."""
    find_person: Callable[[str], tuple[Sequence[str], Callable[[], None], Sequence[str]]] | None = None
    """Finds someone by their id, for a source that masks ids and keeps the erased ones out from then on."""
    tidy: Callable[[], None] | None = None
    """Does its part of the nightly upkeep."""

    @property
    def finds_columns(self) -> bool:
        """Whether its columns show only when it is read, as with `file_source`."""
        return not self.table.columns


def name_some(names: Sequence[str], limit: int = 5) -> str:
    """Return the first few names for a message, with a count of the others."""
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more

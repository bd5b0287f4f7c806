"""What a pipeline gives daylake. A class named in the entry-point group `daylake.pipelines` joins."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from daylake.days import Window, stretches
from daylake.errors import DaylakeError
from daylake.ledger import Ledger
from daylake.settings import Section, Settings
from daylake.tables import Rows, Table

if TYPE_CHECKING:
    import dagster as dg

    from daylake.project import Project
    from daylake.store import Store


@dataclass(frozen=True)
class TableStatus:
    table: str
    rows: int | None
    built: int | None = None
    missing: int | None = None
    stale: int | None = None


@dataclass(frozen=True)
class Status:
    tables: Sequence[TableStatus]
    remarks: Sequence[str] = ()


class Pipeline(ABC):
    """Creating one opens nothing, and its module imports neither Dagster nor an engine."""

    name: ClassVar[str]
    section: ClassVar[type[Section]]
    position: ClassVar[int] = 100
    """Pipelines run and are listed in this order."""
    needs: ClassVar[Sequence[str]] = ()
    """The pipelines whose tables this one reads."""
    result: ClassVar[Table | None] = None
    """The table whose last rows `daylake run` prints."""

    def __init__(self, project: "Project") -> None:
        self.project = project
        self.settings: Settings = project.settings

    @property
    @abstractmethod
    def is_sample(self) -> bool: ...

    @property
    def root(self) -> Path:
        return self.settings.home / "sample" if self.is_sample else self.settings.home

    @property
    def store(self) -> "Store":
        from daylake.store import Store

        storage = self.settings.storage
        return Store(
            self.root, f"{storage}/sample" if storage and self.is_sample else storage or str(self.root)
        )

    @property
    @abstractmethod
    def tables(self) -> Sequence[Table]:
        """The tables that users query."""

    def rows(self, table: Table, window: Window | None = None) -> Rows:
        return self.store.snapshot(table).rows(None if window is None else [window])

    @abstractmethod
    def definitions(self) -> "dg.Definitions": ...

    @abstractmethod
    def run(self, window: Window | None) -> list[str]:
        """Rebuild the window, or with none build what is missing or stale. Return what went wrong."""

    @property
    def is_embedded(self) -> bool:
        """Whether a run starts no paid work in a cloud."""
        return self.settings.engine == "duckdb" and not self.settings.storage

    @property
    def starts_automated(self) -> bool:
        return self.settings.automation == "on" or (self.settings.automation == "auto" and self.is_embedded)

    @property
    def stored_tables(self) -> Sequence[Table]:
        """Its Delta tables, those that only it reads among them."""
        return self.tables

    def list_built(self) -> Mapping[Table, Ledger]:
        """The tables that are daily assets, with their ledgers."""
        return {}

    def keep_up(self) -> str:
        """Compact files and remove what is old. Return what was done."""
        from daylake import upkeep

        store, hours = self.store, self.settings.keep_days * 24
        periods = sum(upkeep.compact(store, table, self.settings.memory_mb) for table in self.stored_tables)
        files = sum(upkeep.vacuum(store, table, hours) for table in self.stored_tables)
        upkeep.sweep(store, hours)
        return f"{self.name}: compacted {periods:,} days or months, and removed {files:,} old files."

    def erase(self, user_id: str) -> list[str]:
        """Remove a person for good, and return the receipt. It is empty where no people are known."""
        return []

    def find_latest(self) -> Rows | None:
        if self.result is None:
            return None
        snapshot = self.store.snapshot(self.result)
        return snapshot.rows(stretches(snapshot.ledger.filled[-5:]))

    def deploy(self) -> list[str]:
        """Create or update what runs in a cloud. Return what was done."""
        raise DaylakeError(f"{self.name} has nothing to deploy.")

    def follow(self) -> list[str]:
        """Correct what is built, after a pipeline that this one needs has run without it."""
        return []

    @abstractmethod
    def status(self, look: bool = False) -> Status:
        """With `look`, what has changed in the sources counts too."""

    @abstractmethod
    def explain(self) -> list[str]:
        """What a run would do, and why, without doing it."""

"""One version of a table: its ledger, its files, and the columns that they have."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daylake.errors import DaylakeError
from daylake.storage.folder_interface import Folder
from daylake.storage.ledger import Day, Ledger, load_declaration
from daylake.storage.migrations import upgrade_columns
from daylake.storage.store import Store, locate_table
from daylake.tables.days import UNDATED, Window, merge
from daylake.tables.declarations import Table, TableFiles

if TYPE_CHECKING:
    from deltalake import DeltaTable

# A commit names its ledger by an application transaction. Checkpoints keep those, while they drop
# commit metadata, and Delta refuses two concurrent commits that carry the same application.
APPLICATION = "daylake"

PeriodFiles = Mapping[str, Mapping[str, int]]
"""For each period (a day, month or year), the path or URL of each of its files, with the file's row count."""


@dataclass(frozen=True)
class Snapshot:
    """One version of a table, with its ledger and its files.

    A table that was never written has no files and an empty ledger.
    """

    store: Store
    table: Table
    """The table as it is declared now."""
    delta: "DeltaTable | None" = field(repr=False)
    lender: Store | None = None
    """Production, if the store is an environment that reads the table from there."""

    @property
    def holder(self) -> Store:
        """The store that has the table's files."""
        return self.lender or self.store

    @property
    def prefix(self) -> str:
        """The path of the table's folder inside the store."""
        return locate_table(self.table.name)

    @property
    def url(self) -> str:
        """The full path or URL of the table's folder."""
        return f"{self.holder.url}/{self.prefix}"

    @cached_property
    def ledger_name(self) -> str | None:
        """The path of this version's ledger inside the store, or None if it has none."""
        number = self.delta.transaction_version(APPLICATION) if self.delta else None
        return None if number is None else f"{self.prefix}/_ledger/{number}.json"

    @cached_property
    def ledger(self) -> Ledger:
        """This version's ledger, which is empty if the table was never written."""
        return _read_ledger(self.holder.folder, self.ledger_name) if self.ledger_name else Ledger()

    @cached_property
    def stored(self) -> Table:
        """The table as it was declared when this version was written, which is what readers get."""
        if self.delta is None or self.ledger_name is None:
            return self.table
        if self.ledger.declared:
            found = load_declaration(self.table.name, self.ledger.declared)
        else:
            found = upgrade_columns(self.table, self.delta.schema().to_json())
        return self.table if found.shape == self.table.shape else found

    @property
    def is_reshaped(self) -> bool:
        """Whether the stored rows have other columns than those declared now."""
        return self.stored is not self.table

    @cached_property
    def periods(self) -> PeriodFiles:
        """The files of each period, by their paths inside the table's folder."""
        if self.delta is None:
            return {}
        return _list_files(_Version(self.url, self.delta.version(), self.ledger_name, self.delta))

    @cached_property
    def largest_file_bytes(self) -> int:
        """The size of the largest data file, or 0 if there is none."""
        if self.delta is None or not (actions := self.delta.get_add_actions()).num_rows:
            return 0
        return int(max(actions.column("size_bytes").to_pylist()))

    def files(self, windows: Iterable[Window] | None = None) -> TableFiles:
        """Return the files that hold the days of these windows, or all the files if `windows` is None."""
        table = self.stored
        days = None if windows is None or not table.day else tuple(merge(windows))
        periods, url = sorted(self.periods), self.url
        if days is not None:
            spans = [(str(window.first), str(window.last)) for window in days]
            periods = [p for p in periods if any(low[: len(p)] <= p <= high[: len(p)] for low, high in spans)]
        paths = tuple(f"{url}/{path}" for period in periods for path in self.periods[period])
        return TableFiles(table, paths, days, cache=self.holder.cache)


class _Located(Snapshot):
    """A table whose files are not in the store. They never change, so their names are its version."""

    @cached_property
    def _found(self) -> tuple[TableFiles, int]:
        assert self.table.locate
        return self.table.locate()

    @cached_property
    def ledger(self) -> Ledger:
        files, rows = self._found
        names = repr([files.table.shape, sorted(path.rpartition("/")[2] for path in files.paths)])
        content = int.from_bytes(blake2b(names.encode(), digest_size=8).digest())
        return Ledger({UNDATED: Day(rows, content)} if rows else {})

    @cached_property
    def stored(self) -> Table:
        return self._found[0].table

    def files(self, windows: Iterable[Window] | None = None) -> TableFiles:
        return self._found[0]


def open_snapshot(store: Store, table: Table, version: int | None = None) -> Snapshot:
    """Open a table at the given version, or at its latest.

    An environment that lacks the table gets production's.
    """
    if table.locate:
        return _Located(store, table, None)
    if not (holder := store.find_holder(table.name)).holds(table.name):
        return Snapshot(store, table, None)
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    url, lender = f"{holder.url}/{locate_table(table.name)}", None if holder is store else holder
    try:
        return Snapshot(store, table, DeltaTable(url, version, find_delta_options(holder)), lender)
    except (DeltaError, OSError) as error:
        missing = f"{table.name} has no version {version}."
        raise DaylakeError(f"Could not open {url}: {error}" if version is None else missing) from None


def read_stamp(store: Store, table: Table) -> str | None:
    """Return text that changes with each commit of a table, without opening the table.

    Only a Delta table on disk has such a stamp. For any other the result is None.
    """
    if table.locate or (store := store.find_holder(table.name)).is_remote:
        return None
    log = f"{store.url}/{locate_table(table.name)}/_delta_log"
    try:
        last = max(name for name in os.listdir(log) if name.endswith(".json"))  # noqa: PTH208
        return f"{last} {Path(log, last).stat().st_mtime_ns}"
    except (FileNotFoundError, ValueError):
        return None


def read_snapshot(store: Store, table: Table, stamp: str | None) -> Snapshot:
    """Return the latest version of a table, for reading only.

    Calls with the same stamp from `read_stamp` share one snapshot, so the table is opened only once.
    """
    return _open_once(store, table, stamp) if stamp else open_snapshot(store, table)


@lru_cache(maxsize=128)
def _open_once(store: Store, table: Table, stamp: str) -> Snapshot:
    return open_snapshot(store, table)


def find_delta_options(store: Store) -> dict[str, str] | None:
    """Return the storage options that deltalake needs for this store, or None if it is on disk."""
    if not store.is_remote:
        return None
    from daylake.storage.buckets import find_options

    return find_options(store.url)


@lru_cache(maxsize=128)
def _read_ledger(folder: Folder, name: str) -> Ledger:
    """Read a ledger. The result is cached, since a ledger never changes and a run asks for it often."""
    if (stored := folder.read(name)) is None:
        raise DaylakeError(f"{folder.url}/{name} is missing. Restore it from a backup.")
    return Ledger.parse(stored)


@dataclass(frozen=True)
class _Version:
    url: str
    number: int
    ledger_name: str | None
    """It tells a table from one that was deleted and made again."""
    delta: Any = field(compare=False)


@lru_cache(maxsize=16)
def _list_files(version: _Version) -> PeriodFiles:
    found: dict[str, dict[str, int]] = {}
    if (actions := version.delta.get_add_actions(flatten=True)).num_rows:
        names = (f"partition.{version.delta.metadata().partition_columns[0]}", "path", "num_records")
        for period, path, rows in zip(*(actions.column(name).to_pylist() for name in names), strict=True):
            found.setdefault(period, {})[path] = rows
    return found

"""Keeping a copy of a table outside the lake."""

import hashlib
import logging
import secrets
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any, ClassVar, Protocol

from daylake.errors import DaylakeError, to_failure
from daylake.storage.ledger import EMPTY, Ledger
from daylake.storage.snapshots import open_snapshot
from daylake.storage.states import list_states
from daylake.storage.store import Store
from daylake.tables.days import ALL_DAYS, OWNER_DAY, describe, to_ranges
from daylake.tables.declarations import Table, TableFiles

_LAKE_FILE = "lake.id"

log = logging.getLogger(__name__)


class Destination(Protocol):
    """A place outside the lake that holds a copy of a table.

    It records which days it holds in the same transaction as the rows, so a failed load is done again.
    """

    def read_contents(self) -> Mapping[date, str]:
        """Return, for each day that was loaded, the `contents` value that came with it."""

    def replace(self, files: TableFiles, contents: Mapping[date, str]) -> None:
        """Replace exactly the days in `contents` by the rows of `files`, either all of them or none."""


@dataclass(frozen=True, eq=False)
class Export:
    """The declaration of a copy of one table that is kept current outside the lake."""

    table: str
    place: str
    """A word for where the copy is, such as `warehouse`."""
    target: str
    """The copy's name there."""
    open: Callable[[Table], Destination]
    server: str = ""
    """A name for the server that the destination is on, which holds no secret."""
    database: tuple[str, str] | None = field(default=None, repr=False)
    """For a SQL database: its URL, and the setting that gives it."""
    runs: tuple[str, ...] = ()
    """The models that the destination computes, from this copy alone."""
    notes_owner: bool = True
    """Whether the destination keeps what it is told of each day, and so can remember its lake."""

    @property
    def name(self) -> str:
        """The export's name, such as `stocks.gold_in_warehouse`."""
        return f"{self.table}_in_{self.place}"


@dataclass(frozen=True)
class Exported:
    """The record of how an export's last attempt ended, kept so that planning needs no connection."""

    KIND: ClassVar[str] = "exports"
    version: str = ""
    error: str | None = None
    tried_at: float = 0


@dataclass(frozen=True)
class Copy:
    """A place that a table was loaded into. The record outlives the export, for erasure to find."""

    KIND: ClassVar[str] = "copies"
    table: str
    place: str
    server: str
    target: str
    is_personal: bool | None = None
    """Whether it was given a personal column. None where only the record of a load tells of the copy."""

    @property
    def name(self) -> str:
        """The name of this record in the store, which is a hash of its fields."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:24]


def list_copies(store: Store, exports: Collection[Export]) -> set[Copy]:
    """Return every place that holds rows, by the records of copies and of each export's last load."""
    tables = {export.name: export.table for export in exports}
    loaded = [
        _read_last_copy(name, tables.get(name) or name.rpartition("_in_")[0], last)
        for name, last in list_states(store, Exported).items()
        if last.version
    ]
    noted = set(list_states(store, Copy).values())
    return noted.union(set(loaded) - {replace(copy, is_personal=None) for copy in noted})


def forget_copy(store: Store, copy: Copy) -> None:
    """Remove the records of a copy that has been emptied."""
    name = f"{copy.table}_in_{copy.place}"
    if (last := store.read_state(Exported, name)) and last.version.startswith(
        f"{copy.server} {copy.target} "
    ):
        store.delete_state(Exported, name)
    store.delete_state(Copy, copy.name)


def _read_last_copy(name: str, table: str, last: Exported) -> Copy:
    server, target, _ = last.version.rsplit(" ", 2)
    return Copy(table, name.removeprefix(f"{table}_in_"), server, target)


def _note_copies(store: Store, export: Export, table: Table, last: Exported) -> None:
    """Record where rows are about to go, and where the last load went if that was somewhere else."""
    is_personal = any(column.personal for column in table.columns)
    copies = [Copy(export.table, export.place, export.server, export.target, is_personal)]
    if last.version and not last.version.startswith(f"{export.server} {export.target} "):
        copies.append(_read_last_copy(export.name, export.table, last))
    for copy in copies:
        if not store.read_state(Copy, copy.name):
            store.write_state(copy.name, copy)


def read_exported(store: Store, export: Export) -> Exported:
    """Return the record of the export's last attempt, which is blank if there has been none."""
    return store.read_state(Exported, export.name) or Exported()


def describe_version(export: Export, ledger: Ledger) -> str:
    """Return text that identifies a load: the server, the target, and the version of the table's rows."""
    return f"{export.server} {export.target} {ledger.content}"


def is_behind(store: Store, export: Export, table: Table, ask: bool = False) -> bool:
    """Return whether the export needs to run, because its last load failed or is out of date.

    With `ask`, the destination is also asked what it holds, in case someone has changed it.
    """
    snapshot, last = open_snapshot(store, table), read_exported(store, export)
    if not snapshot.ledger.days and not last.version:
        return False
    if last.error or last.version != describe_version(export, snapshot.ledger):
        return True
    try:
        return ask and bool(_find_lacking(store, export, export.open(snapshot.stored), snapshot.ledger))
    except Exception:
        # Loading it meets the same fault, and records it.
        return True


def _name_lake(store: Store) -> str:
    """Return a name that no other lake has, not even a copy of this one."""
    return hashlib.sha256((store.folder.read(_LAKE_FILE) or b"") + store.url.encode()).hexdigest()[:16]


def _find_lacking(
    store: Store, export: Export, destination: Destination, ledger: Ledger, takes_over: bool = False
) -> set[date]:
    """Return the days to load. Raise if another lake writes the destination."""
    held = dict(destination.read_contents())
    owner = held.pop(OWNER_DAY, None)
    days = {*held, *ledger.days}
    lacking = {day for day in days if held.get(day, "0") != str(ledger.days.get(day, EMPTY).content)}
    if not export.notes_owner or owner == _name_lake(store):
        return lacking
    # Earlier releases noted no owner, so there the lake's own record of a load decides.
    has_loaded = read_exported(store, export).version.startswith(f"{export.server} {export.target} ")
    if (owner or (held and not has_loaded)) and not takes_over:
        raise DaylakeError(
            f"{export.target} is written by another lake, so it was left as it is. To try a change, use "
            "`--env`. To hand the target over to this lake, use `daylake run --take-exports`."
        )
    # The owner is noted together with a day's rows.
    return lacking or set(ledger.filled[-1:])


def run_export(
    store: Store, export: Export, table: Table, rebuilt: Collection[date] = (), takes_over: bool = False
) -> set[date]:
    """Load the days that the destination lacks, and those just rebuilt. Return them."""
    with store.lock(export.name):
        snapshot, last = open_snapshot(store, table), read_exported(store, export)
        ledger = snapshot.ledger
        try:
            destination = export.open(snapshot.stored)
            store.folder.create(_LAKE_FILE, secrets.token_hex().encode())
            days = _find_lacking(store, export, destination, ledger, takes_over)
            days.update(day for day in rebuilt if day in ledger.days)
            _note_copies(store, export, snapshot.stored, last)
            if days:
                log.info("%s: loading %s into %s", table.name, describe(days), export.target)
                contents = {day: str(ledger.days.get(day, EMPTY).content) for day in sorted(days)}
                contents |= {OWNER_DAY: _name_lake(store)} if export.notes_owner else {}
                destination.replace(snapshot.files(to_ranges(days)), contents)
        except Exception as caught:
            error = to_failure(caught, export.name, any(column.personal for column in table.columns))
            store.write_state(export.name, replace(last, error=str(error), tried_at=time.time()))
            raise error from None
        store.write_state(export.name, Exported(describe_version(export, ledger), None, time.time()))
    return days


def compute_at_copy(
    store: Store,
    export: Export,
    copied: Table,
    result: Table,
    sql: str,
    inputs: Mapping[str, TableFiles],
    path: Path,
) -> TableFiles:
    """Bring the copy up to date, and have its destination run the SQL of `result` on it."""
    run_export(store, export, copied)
    destination: Any = export.open(copied)
    read = inputs[copied.name]
    rows: TableFiles = destination.compute(sql, read.days or [ALL_DAYS], result, path, repr(read.paths))
    return rows


def name_server(url: str) -> str:
    """Return a name for the database at this URL. The name gives away no secret."""
    # What comes before an @ may hold a password.
    return hashlib.sha256(url.rpartition("@")[2].partition("?")[0].encode()).hexdigest()[:12]

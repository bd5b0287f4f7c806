"""Compacting a table's files, removing its old versions, and going back to one that is kept."""

import time
from collections.abc import Mapping
from functools import partial

from daylake.errors import DaylakeError
from daylake.storage.commits import commit, link_periods, set_retention
from daylake.storage.folder_interface import STAGING
from daylake.storage.home import is_unfinished
from daylake.storage.snapshots import Snapshot, open_snapshot
from daylake.storage.store import Store, locate_table
from daylake.storage.transaction import open_transaction
from daylake.tables.declarations import Table

MANY_FILES = 4
SMALL_ROWS = 50_000
"""A period is compacted when it has many files, and they average fewer rows than this."""
MIN_LOG_DAYS = 30
"""The history lists a version for at least this long, though its files may go sooner."""
UNCOMMITTED_HOURS = 24
"""In object storage, a file that no commit names may be another host's for this long."""


def find_crowded_periods(snapshot: Snapshot) -> list[str]:
    """Return the periods that are worth compacting, because they have many small files."""
    periods = snapshot.periods.items()
    return [
        period for period, found in periods if MANY_FILES <= len(found) > sum(found.values()) / SMALL_ROWS
    ]


def vacuum(store: Store, table: Table, keep_hours: int) -> int:
    """Remove the files that no version of the last `keep_hours` needs. Return the number of data files.

    Old ledgers and expired entries of Delta's log are removed too, and are not counted.
    """
    with open_transaction(store, table) as transaction:
        base = transaction.base
        if base.delta is None:
            return 0
        set_retention(base)
        present, cutoff = store.folder.scan(base.prefix), time.time() - keep_hours * 3600
        log = {name: at for name, at in present.items() if name.startswith(f"{base.prefix}/_delta_log/0")}
        found = _find_unneeded(base, keep_hours, log) & present.keys()
        ledgers = sorted(name for name in present if name.startswith(f"{base.prefix}/_ledger/"))
        # A ledger with a later name than the current one is not committed yet, or never will be.
        old = [name for name in ledgers if present[name] < cutoff and name <= (base.ledger_name or "")]
        # The last of the old ledgers belongs to the version that was current at the cutoff.
        # An environment knows its own tables by the start of their logs.
        expired = [] if store.base else _find_expired(log, max(store.keep_days, MIN_LOG_DAYS))
        store.folder.delete([*found, *old[:-1], *expired])
        return len(found)


def _find_unneeded(base: Snapshot, keep_hours: int, log: Mapping[str, float]) -> set[str]:
    """Return the data files that were replaced over `keep_hours` ago, and those that no commit names."""
    assert base.delta
    store, cutoff = base.store, time.time() - keep_hours * 3600
    # On disk this host's lock keeps out every other writer.
    uncommitted_hours = max(keep_hours, UNCOMMITTED_HOURS) if store.is_remote else keep_hours
    find = partial(base.delta.vacuum, dry_run=True, enforce_retention_duration=False)
    replaced = set(find(keep_hours))
    unnamed = set(find(uncommitted_hours, full=True)) - replaced
    # A checkpoint from a time of shorter retention has forgotten files that recent commits replaced.
    for name, at in log.items():
        if unnamed and keep_hours and at >= cutoff and name.endswith(".json"):
            actions = store.folder.read(name) or b""
            unnamed = {path for path in unnamed if path.rpartition("/")[2].encode() not in actions}
    return {f"{base.prefix}/{path}" for path in replaced | unnamed}


def _find_expired(log: Mapping[str, float], days: int) -> list[str]:
    """Return the files of Delta's log that no version of the last `days` days is read from."""
    cutoff = time.time() - days * 86_400
    checkpoints = sorted(name for name in log if name.endswith(".checkpoint.parquet") and log[name] < cutoff)
    # The last one may be of a commit that only set properties, and then the version before it counts.
    return sorted(name for name in log if name < checkpoints[-2]) if len(checkpoints) > 1 else []


def delete_table(store: Store, table: Table) -> None:
    """Delete a table with all its files and history."""
    with open_transaction(store, table):
        store.folder.clear(f"{locate_table(table.name)}/_delta_log")
        store.folder.clear(locate_table(table.name))


def sweep(store: Store, keep_hours: int) -> None:
    """Remove what killed runs abandoned, and cached files, which can be fetched again."""
    cutoff = time.time() - keep_hours * 3600
    sweep_staging(store)
    for folder in ("state", "tables", "log_checksums") if not store.is_remote else ():
        for path in (store.root / folder).rglob(".*.tmp"):
            if is_unfinished(path.name) and path.stat().st_mtime < cutoff:
                path.unlink(missing_ok=True)
    trim_cache(store, keep_hours)


def sweep_staging(store: Store) -> None:
    """Remove the files that were staged in object storage over `UNCOMMITTED_HOURS` ago.

    On disk there is nothing to do, since a table's next writer clears what a killed one has staged.
    """
    if store.is_remote:
        cutoff = time.time() - UNCOMMITTED_HOURS * 3600
        store.folder.delete([name for name, at in store.folder.scan(STAGING).items() if at < cutoff])


def trim_cache(store: Store, keep_hours: int) -> None:
    """Remove the cached files that have not been read for `keep_hours`."""
    cutoff = time.time() - keep_hours * 3600
    for path in store.cache.rglob("*"):
        if path.is_file() and path.stat().st_atime < cutoff:
            path.unlink(missing_ok=True)


def require_kept(snapshot: Snapshot, version: int) -> None:
    """Raise unless all of an old version's files are still there."""
    names = {f"{snapshot.prefix}/{path}" for files in snapshot.periods.values() for path in files}
    if not {*names, snapshot.ledger_name} <= snapshot.holder.folder.scan(snapshot.prefix).keys():
        raise DaylakeError(f"Version {version} of {snapshot.table.name} is no longer kept.")


def roll_back(store: Store, table: Table, version: int) -> None:
    """Make an earlier version current, by committing its files and its ledger again.

    Delta's own RESTORE is not used, because it would not bring back the ledger.
    """
    with open_transaction(store, table) as transaction:
        old = open_snapshot(store, table, version)
        require_kept(old, version)
        copies = link_periods(old, old.periods, transaction.scratch)
        summary = {"days": "", "rows": old.ledger.rows, "cause": f"rolled back to version {version}"}
        commit(transaction.base, old.stored, transaction.base.periods, copies, old.ledger, summary)

"""Compacting a table's files, removing its old versions, and going back to one that is kept."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from daylake.draft import open_draft
from daylake.engines.embedded import open_embedded
from daylake.errors import DaylakeError
from daylake.store import APPLICATION, Snapshot, Store, commit
from daylake.tables import Table

MANY_FILES = 4
SMALL_ROWS = 50_000
"""A period is compacted when it has many files, and they average fewer rows than this."""


def compact(store: Store, table: Table, memory_mb: int) -> int:
    """Return the number of periods rewritten. Their rows and ledger stay as they are."""
    with open_draft(store, table) as draft:
        files = draft.base.files.items()
        periods = [
            period for period, found in files if MANY_FILES <= len(found) > sum(found.values()) / SMALL_ROWS
        ]
        if periods:
            with open_embedded(memory_mb, draft.scratch / "spill") as engine:
                draft.compact(engine, periods)
    return len(periods)


def vacuum(store: Store, table: Table, keep_hours: int) -> int:
    """Remove the files that no version of the last hours needs, and return their number."""
    with open_draft(store, table) as draft:
        if (delta := draft.base.delta) is None:
            return 0
        # Even a vacuum that finds nothing would add two commits.
        if found := delta.vacuum(keep_hours, dry_run=True, enforce_retention_duration=False, full=True):
            delta.vacuum(keep_hours, dry_run=False, enforce_retention_duration=False, full=True)
        delta.cleanup_metadata()
        cutoff = time.time() - keep_hours * 3600
        old = sorted(
            name for name, at in store.folder.scan(f"{draft.base.prefix}/_ledger").items() if at < cutoff
        )
        # The last of the old ledgers belongs to the version that was current at the cutoff.
        store.folder.delete([name for name in old[:-1] if name != draft.base.ledger_name])
        return len(found)


def sweep(store: Store, keep_hours: int) -> None:
    """Remove what engines abandoned in object storage, and cached files, which can be fetched again."""
    cutoff = time.time() - keep_hours * 3600
    if store.url != str(store.root):
        store.folder.delete([name for name, at in store.folder.scan("staging").items() if at < cutoff])
    trim_cache(store, keep_hours)


def trim_cache(store: Store, keep_hours: int) -> None:
    cutoff = time.time() - keep_hours * 3600
    for path in store.cache.rglob("*"):
        if path.is_file() and path.stat().st_atime < cutoff:
            path.unlink(missing_ok=True)


def list_versions(store: Store, table: Table) -> Iterator[tuple[int, datetime, int, str]]:
    """The latest versions, each with its time and the rows and days that its commit wrote."""
    delta = store.snapshot(table).delta
    for entry in delta.history(30) if delta else ():
        if summary := entry.get(APPLICATION):
            at = datetime.fromtimestamp(entry["timestamp"] // 1000, UTC)
            yield entry["version"], at, summary["rows"], summary["days"][:60]


def roll_back(store: Store, table: Table, version: int) -> None:
    """Commit an earlier version's files and ledger again. Delta's own RESTORE would leave the ledger."""
    with open_draft(store, table) as draft:
        try:
            old = Snapshot(store, table, DeltaTable(draft.base.url, version, store.delta_options))
        except DeltaError:
            raise DaylakeError(f"{table.name} has no version {version}.") from None
        names = {
            f"{old.prefix}/{path}": (period, rows)
            for period, found in old.files.items()
            for path, rows in found.items()
        }
        if not {*names, old.ledger_name} <= store.folder.scan(old.prefix).keys():
            raise DaylakeError(f"Version {version} of {table.name} is no longer kept.")
        copies: dict[str, dict[str, int]] = {}
        for number, (name, (period, rows)) in enumerate(names.items()):
            copy = Path(draft.scratch, str(number))
            copy.write_bytes(store.folder.read(name) or b"")
            copies.setdefault(period, {})[str(copy)] = rows
        commit(
            draft.base,
            draft.base.files,
            copies,
            old.ledger,
            {"days": f"as in version {version}", "rows": old.ledger.rows},
        )

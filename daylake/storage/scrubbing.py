"""Removing what a table's old versions, its log and its killed writers have left of private values."""

import io
import json
import shutil
from collections.abc import Collection
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from daylake.storage import maintenance
from daylake.storage.commits import commit
from daylake.storage.ledger import Ledger, load_declaration
from daylake.storage.snapshots import APPLICATION
from daylake.storage.statistics import list_described
from daylake.storage.store import Store, locate_table
from daylake.storage.transaction import open_transaction
from daylake.tables.declarations import Table

_CAUSE = "its earlier history was removed"


def list_declarations(store: Store, name: str) -> list[Table]:
    """Return the table as each of its kept ledgers declares it, whether or not that one was committed."""
    stored = map(store.folder.read, store.folder.scan(f"{locate_table(name)}/_ledger"))
    declared = {json.dumps(Ledger.parse(text).declared) for text in stored if text} - {"null"}
    return [load_declaration(name, json.loads(text)) for text in declared]


def remove_abandoned(store: Store) -> None:
    """Remove what killed writers of any table have left on this host, waiting for those that are alive."""
    for folder in (store.root / "staging").glob("*"):
        with store.lock(folder.name):
            shutil.rmtree(folder, ignore_errors=True)
    maintenance.sweep(store, keep_hours=0)
    for name in () if store.is_remote else store.list_tables():
        with open_transaction(store, Table(name, "", ())) as transaction:
            base = transaction.base
            if not base.delta or not (base.ledger_name or base.periods):
                store.folder.clear(base.prefix)
                continue
            find = partial(base.delta.vacuum, 0, dry_run=True, enforce_retention_duration=False)
            unused = list(set(find(full=True)) - set(find()))
            # A checkpoint may have forgotten the files of a version that is kept, but its commit names them.
            for entry in store.folder.scan(f"{base.prefix}/_delta_log") if unused else ():
                actions = store.folder.read(entry) or b""
                unused = [path for path in unused if path.rpartition("/")[2].encode() not in actions]
            store.folder.delete([f"{base.prefix}/{path}" for path in unused])


def remove_versions(store: Store, table: Table, cuts_log: bool) -> int:
    """Remove all but the current version, and return the number of files removed.

    The log of a user's table may hold the days or statistics of a column that is personal. With `cuts_log`,
    it starts again from a checkpoint that has neither. Each step leaves a table that opens.
    """
    if not cuts_log:
        return maintenance.vacuum(store, table, keep_hours=0)
    with open_transaction(store, table) as transaction:
        base = transaction.base
        if not base.delta or not base.ledger_name:
            return 0
        # The last commit stays in the log, so it must be one that names no file and no day.
        if next(iter(base.delta.history(1))).get(APPLICATION, {}).get("cause") != _CAUSE:
            summary = {"days": "", "rows": base.ledger.rows, "cause": _CAUSE}
            commit(base, base.stored, (), {}, base.ledger, summary)
    files = maintenance.vacuum(store, table, keep_hours=0)
    with open_transaction(store, table) as transaction:
        base, folder = transaction.base, store.folder
        assert base.delta
        base.delta.create_checkpoint()
        log = f"{base.prefix}/_delta_log"
        first = f"{log}/{base.delta.version():020}"
        checkpoint = f"{first}.checkpoint.parquet"
        # This optional pointer states the checkpoint's size, which is about to change.
        folder.delete([f"{log}/_last_checkpoint"])
        folder.write(checkpoint, _clean(folder.read(checkpoint) or b"", list_described(base.stored)))
        folder.delete(sorted(name for name in folder.scan(log) if name < first))
    return files


def _clean(checkpoint: bytes, described: Collection[str]) -> bytes:
    """Return the checkpoint without removed files, and with statistics of the `described` columns alone."""

    def limit(figure: Any) -> Any:
        return (
            {name: figure[name] for name in described if name in figure} if type(figure) is dict else figure
        )

    stored = pyarrow.parquet.read_table(pa.BufferReader(checkpoint))
    actions = [action for action in stored.to_pylist() if not action["remove"]]
    for added in (action["add"] for action in actions if action["add"]):
        added["stats"] = json.dumps(
            {kind: limit(found) for kind, found in json.loads(added["stats"]).items()}
        )
    pyarrow.parquet.write_table(pa.Table.from_pylist(actions, stored.schema), cleaned := io.BytesIO())
    return cleaned.getvalue()

"""Letting a source that was renamed keep its rows, of which the files or replies may be gone."""

from collections.abc import Collection
from dataclasses import replace

from daylake.ingest.ingestion import replace_rejects
from daylake.ingest.sources import Rejects
from daylake.ingest.state import Ingested
from daylake.storage.snapshots import Snapshot, open_snapshot
from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from daylake.tables.declarations import Table
from daylake.tables.sql import literal


def find_former(
    store: Store, origin: str, files: Collection[str], declared: Collection[str]
) -> Snapshot | None:
    """Return the landed table that has this origin, and that none of the `declared` sources owns.

    Format 2 recorded no origin, so there the table must have read one of these files.
    """
    for name in store.list_tables():
        if ".landed_" in name and name not in declared:
            snapshot = open_snapshot(store, Table(name, "", ()))
            notes = snapshot.ledger.notes
            stamps = (
                f"{file} {record[0]}" for file, record in notes.get("files", {}).get("rows", {}).items()
            )
            if notes.get("origin") == origin or (
                "origin" not in notes and any(one in files for one in stamps)
            ):
                return snapshot
    return None


def adopt_rows(former: Snapshot, landed: Table, rejected: Table, memory_mb: int, deletes: bool) -> None:
    """Give `landed` the rows, the rejected rows and the notes of the former table.

    With `deletes`, the former table is then deleted.
    """
    from daylake.engines.duckdb import open_duckdb
    from daylake.storage.maintenance import delete_table

    store, was = former.store, former.stored
    old, new = (literal(table.name.replace(".landed_", ".", 1)) for table in (was, landed))
    names = [
        name for name in (f"{was.schema}.own_rejected", f"{was.schema}.rejected") if store.has_table(name)
    ]
    theirs = replace(rejected, name=names[0]) if names else rejected
    with (
        open_transaction(store, landed) as transaction,
        open_duckdb(memory_mb, transaction.scratch / "spill") as engine,
    ):
        engine.bind("theirs", open_snapshot(store, theirs).files())
        # After a crash, the rejected rows may have their new name already.
        if engine.fetch(f"from theirs where source = {old} limit 1"):
            added = f"select * replace ({new} as source) from theirs where source = {old}"
            replace_rejects(store, engine, rejected, Rejects(f"source not in ({old}, {new})", added))
            replace_rejects(store, engine, theirs, Rejects(f"source <> {old}", "from old where false"))
        transaction.restart(replace(landed, columns=was.columns, day=was.day))
        transaction.stage(engine, "from earlier", None, inputs={"earlier": former.files()})
        transaction.publish(notes=former.ledger.notes, cause=f"{was.name} was renamed")
    if deletes:
        store.delete_state(Ingested, was.name)
        delete_table(store, was)

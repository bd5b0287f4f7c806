"""The list of erased people, and keeping them out of the landed tables.

The list holds a one-way digest of each person's key, so it gives away neither the id nor the key.
"""

import hashlib

from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from daylake.tables.days import to_ranges
from daylake.tables.declarations import Table
from daylake.tables.sql import literal
from ikyu_etl.landed import LANDED_USERS


def seal(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def read_erased(store: Store) -> frozenset[str]:
    return frozenset(name.rpartition("/")[2] for name in store.folder.scan("erased"))


def add_erased(store: Store, key: str) -> None:
    store.folder.write(f"erased/{seal(key)}", b"")


def purge(store: Store, table: Table, memory_mb: int) -> None:
    """Apply the list to the landed rows, unless that has been done. Readers apply it to new rows."""
    if "user_key" not in table.column_names or not (erased := read_erased(store)):
        return
    from daylake.engines.duckdb import open_duckdb

    with open_transaction(store, table) as transaction:
        notes, applied = transaction.base.ledger.notes, seal(repr(sorted(erased)))
        if notes.get("erased") == applied or not notes:
            return
        with open_duckdb(memory_mb, transaction.scratch / "spill") as engine:
            engine.bind("landed", transaction.base.files())
            seals = ", ".join(map(literal, erased))
            engine.fetch(
                "create table gone as from (select distinct user_key from "
                f"landed) where sha256(user_key) in ({seals})"
            )
            if days := {
                day
                for (day,) in engine.fetch("select distinct day from landed semi join gone using (user_key)")
            }:
                transaction.stage(
                    engine,
                    _without_them(table),
                    days,
                    inputs={"landed": transaction.base.files(to_ranges(days))},
                )
        transaction.publish(notes={**notes, "erased": applied}, cause="a person was erased")


def _without_them(table: Table) -> str:
    if table is LANDED_USERS:
        return "select * from landed anti join gone using (user_key)"
    return (
        "select * replace (case when user_key in (from gone) then "
        "null else user_key end as user_key) from landed"
    )

"""The list of erased people, and keeping them out of the landed tables.

The list holds a one-way digest of each person's key, so it gives away neither the id nor the key.
"""

import hashlib

from daylake.days import stretches
from daylake.draft import open_draft
from daylake.engines.embedded import open_embedded
from daylake.sql import literal
from daylake.store import Store
from daylake.tables import Table
from ikyu_etl.landed import LANDED_USERS


def seal(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def read_erased(store: Store) -> frozenset[str]:
    return frozenset(
        name.rpartition("/")[2] for name in store.folder.scan("erased") if not name.endswith(".tmp")
    )


def add_erased(store: Store, key: str) -> None:
    store.folder.write(f"erased/{seal(key)}", b"")


def purge(store: Store, table: Table, memory_mb: int) -> None:
    """Apply the list to the landed rows, unless that has been done. Readers apply it to new rows."""
    if "user_key" not in table.column_names or not (erased := read_erased(store)):
        return
    with open_draft(store, table) as draft:
        notes, applied = draft.base.ledger.notes, seal(repr(sorted(erased)))
        if notes.get("erased") == applied or not notes:
            return
        with open_embedded(memory_mb, draft.scratch / "spill") as engine:
            engine.bind("landed", draft.base.rows())
            seals = ", ".join(map(literal, erased))
            engine.fetch(
                "create table gone as from (select distinct user_key from "
                f"landed) where sha256(user_key) in ({seals})"
            )
            if days := {
                day
                for (day,) in engine.fetch("select distinct day from landed semi join gone using (user_key)")
            }:
                draft.stage(
                    engine, _without_them(table), days, inputs={"landed": draft.base.rows(stretches(days))}
                )
        draft.publish(notes={**notes, "erased": applied})


def _without_them(table: Table) -> str:
    if table is LANDED_USERS:
        return "select * from landed anti join gone using (user_key)"
    return (
        "select * replace (case when user_key in (from gone) then "
        "null else user_key end as user_key) from landed"
    )

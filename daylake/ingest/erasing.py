"""Erasing a person from the rows of a user's source that only daylake still has."""

from dataclasses import replace

from daylake.engines.duckdb import open_duckdb
from daylake.ingest.declarations import GONE, STANDS, FunctionSource, OwnSource
from daylake.ingest.merging import Merger
from daylake.ingest.state import Scrub
from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from daylake.tables.declarations import Table
from daylake.tables.sql import identifier, literal


def erase_versions(store: Store, source: OwnSource, landed: Table, person: str, memory_mb: int) -> int:
    """Remove the past versions of each key that has had `person` in a personal column. Return their number.

    A function with a cursor never reports a deletion, so there the present rows go too.
    """
    with (
        open_transaction(store, landed) as transaction,
        open_duckdb(memory_mb, transaction.scratch / "spill") as engine,
    ):
        transaction.restart(stored := transaction.base.stored)
        names, notes = stored.column_names, dict(transaction.base.ledger.notes)
        is_only_copy = isinstance(source, FunctionSource) and source.cursor
        if not source.personal or not {*source.personal, *source.key} <= {*names}:
            return 0
        if not is_only_copy and GONE not in names:
            return 0
        engine.bind("landed", transaction.base.files())
        theirs = " or ".join(f"{identifier(name)}::varchar = {literal(person)}" for name in source.personal)
        key = ", ".join(map(identifier, source.key))
        goes = f"({key}) in (select {key} from landed where {theirs})"
        goes += "" if is_only_copy else f" and not {STANDS}"
        ((count,),) = engine.fetch(f"select count(*) from landed where {goes}")
        if count:
            store.write_state(landed.name, Scrub())
            transaction.stage(engine, f"from landed where not ({goes})", None)
            merger = Merger(landed.name, replace(source, history=False), transaction, engine)
            transaction.publish(notes=notes | merger.count_standing(), cause="a person was erased")
        return int(count)

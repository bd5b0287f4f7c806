"""Bringing what is stored of a user's own source in line with the columns that it calls personal now."""

from dataclasses import replace

from daylake.ingest.declarations import OwnSource
from daylake.ingest.ingestion import replace_rejects
from daylake.ingest.sources import Rejects
from daylake.ingest.state import Scrub
from daylake.storage.commits import commit
from daylake.storage.ledger import dump_declaration
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.storage.transaction import Transaction, open_transaction
from daylake.tables.declarations import Table
from daylake.tables.sql import literal


def apply_personal(
    store: Store, name: str, source: OwnSource, landed: Table, rejected: Table, memory_mb: int
) -> None:
    """Mark the stored columns, and ask for a scrub if old versions may show a personal value."""
    with open_transaction(store, landed) as transaction:
        base = transaction.base
        was = base.stored
        if any(c.name == was.day if c.personal else c.name in source.personal for c in was.columns):
            store.write_state(landed.name, Scrub())
        if source.personal:
            _clean_reasons(transaction, name, source, rejected, memory_mb)
        if (columns := source.mark_personal(was.columns)) != was.columns:
            table = replace(was, columns=columns)
            summary = {"days": "", "rows": base.ledger.rows, "cause": "its personal columns changed"}
            commit(base, table, (), {}, replace(base.ledger, declared=dump_declaration(table)), summary)


def _clean_reasons(
    transaction: Transaction, name: str, source: OwnSource, rejected: Table, memory_mb: int
) -> None:
    """Take the values out of the reasons of rows that were rejected before their column was personal."""
    from daylake.engines.duckdb import open_duckdb

    store = transaction.base.store
    if not (snapshot := open_snapshot(store, rejected)).ledger.rows:
        return
    quoting = literal(f"^({'|'.join(source.personal)}) is .*, which( does not fit)")
    is_quoting = f"source = {literal(name)} and regexp_matches(reason, {quoting})"
    cleaned = rf"select * replace (regexp_replace(reason, {quoting}, '\1\2') as reason) from old"
    with open_duckdb(memory_mb, transaction.scratch / "spill") as engine:
        engine.bind("old", snapshot.files())
        if engine.fetch(f"from old where {is_quoting} limit 1"):
            store.write_state(transaction.table.name, Scrub())
            rejects = Rejects(f"not ({is_quoting})", f"{cleaned} where {is_quoting}")
            replace_rejects(store, engine, rejected, rejects)

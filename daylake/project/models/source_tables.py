"""The tables that users query of their own source, which are made from its landed rows."""

from dataclasses import replace
from pathlib import Path

from daylake.ingest.declarations import (
    FILE,
    GONE,
    LINE,
    PLACES,
    READ,
    STANDS,
    FileSource,
    OwnSource,
    SqlSource,
)
from daylake.project.models.files import Model
from daylake.tables.declarations import Column, Input, Table
from daylake.tables.sql import identifier

HISTORY = "_history"


def declare_source_table(name: str, model: Model, declared: OwnSource, landed: Table) -> Table:
    """Return the table of the source's current rows."""
    columns = _list_columns(declared, landed)
    selected = ", ".join(identifier(column.name) for column in columns) or "*"
    rows = _quote(landed) + (f" where {STANDS}" if GONE in landed.column_names else "")
    if declared.latest in landed.column_names:
        key, latest = ", ".join(map(identifier, declared.key)), identifier(declared.latest)
        order = f"{latest} desc nulls last, {FILE} desc, {LINE} desc"
        ranked = f"select *, row_number() over (partition by {key} order by {order}) as daylake_place"
        rows = f"({ranked} from {rows}) as ranked where daylake_place = 1"
    kind = "a query" if isinstance(declared, SqlSource) else "a function"
    origin = f"the files {declared.path}" if isinstance(declared, FileSource) else kind
    is_daily = declared.day and not declared.latest
    return Table(
        name,
        declared.description or f"The rows of {origin}.",
        columns,
        declared.day,
        declared.key,
        "month",
        f"select {selected} from {rows}",
        inputs=(Input(landed.name, proved=True) if is_daily else Input.whole(landed.name),),
        model_file=model.file,
        timezone="UTC" if declared.day else None,
        lineage={column.name: ((landed.name, column.name),) for column in columns},
    )


def declare_history(name: str, model: Model, declared: OwnSource, landed: Table) -> Table:
    """Return the table of each version of each key. It has no columns until such rows have landed."""
    table = Table(
        name,
        f"Each version of each key of {name.removesuffix(HISTORY)}, with the time in which it was valid.",
        (),
        files_by="month",
        sql=f"select * from {_quote(landed)}",
        inputs=(Input.whole(landed.name),),
        model_file=model.file,
    )
    if not {GONE, *declared.key, *declared.orders} <= set(landed.column_names):
        return table
    columns = _list_columns(declared, landed)
    names, orders = [identifier(column.name) for column in columns], landed.pick(*declared.orders)
    order = identifier(orders[0].name) if orders else READ
    is_timed = orders and orders[0].type in ("date", "timestamp")
    # Files may come in any order. A reply is newer than those before it.
    sequence = [f"{order} nulls first", READ]
    sql = Path(__file__).with_name("history.sql").read_text()
    sql = sql.format(
        landed=_quote(landed),
        columns=", ".join(names),
        key=", ".join(map(identifier, declared.key)),
        order=order,
        sequence=", ".join(sequence if isinstance(declared, FileSource) else reversed(sequence)),
        time=f"cast({order} as timestamptz)" if is_timed else READ,
        is_same=" and ".join(f"(lag({one}) over in_order is not distinct from {one})" for one in names),
    )
    valid = (
        Column("valid_from", "timestamp", "When this version began.", required=True),
        Column("valid_to", "timestamp", "When it ended. It is null for the version that stands."),
    )
    lineage = {column.name: ((landed.name, column.name),) for column in columns}
    return replace(table, columns=(*columns, *valid), sql=sql, lineage=lineage)


def _list_columns(declared: OwnSource, landed: Table) -> tuple[Column, ...]:
    return tuple(
        replace(column, required=column.name in (declared.day, *declared.key))
        for column in landed.columns
        if column.name not in PLACES
    )


def _quote(table: Table) -> str:
    return ".".join(map(identifier, table.name.split(".")))

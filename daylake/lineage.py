"""Which input columns each column of a table comes from, read from its SQL file."""

import sqlglot
from sqlglot import exp
from sqlglot.lineage import lineage

from daylake.tables import Table


def trace_columns(table: Table) -> dict[str, list[tuple[Table, str]]]:
    if table.sql is None:
        return {}
    inputs = {source.table.name: source.table for source in table.inputs}
    schema: dict[str, dict[str, dict[str, str]]] = {}
    for name, source in inputs.items():
        database, _, short = name.partition(".")
        schema.setdefault(database, {})[short] = dict.fromkeys(source.column_names, "unknown")
    query = sqlglot.parse_one(table.sql.read_text("utf-8"), dialect="duckdb")
    trees = lineage(None, query, schema, dialect="duckdb", trim_selects=False)
    traced = {}
    for name in table.column_names:
        origins = {
            (f"{node.source.db}.{node.source.name}", exp.to_column(node.name).name)
            for node in trees[name].walk()
            if isinstance(node.source, exp.Table)
        }
        traced[name] = [(inputs[source], column) for source, column in sorted(origins)]
    return traced

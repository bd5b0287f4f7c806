"""A query as a tree of SQLGlot's, with every column tied to the table or step that it comes from."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import Scope, build_scope

from daylake.errors import DaylakeError
from daylake.tables.sql import enclose_query, identifier


def parse_query(sql: str) -> exp.Query:
    """Parse SQL that holds one SELECT statement in DuckDB's dialect, and raise for anything else."""
    try:
        statements = [found for found in sqlglot.parse(sql, dialect="duckdb") if found]
    except sqlglot.ParseError as error:
        place = error.errors[0] if error.errors else {}
        near = f"near {place.get('highlight')!r} on line {place.get('line')}"
        raise DaylakeError(f"its SQL cannot be read {near}: {place.get('description')}") from None
    except sqlglot.TokenError:
        raise DaylakeError("its SQL has a quote or comment that is never closed") from None
    statements = [found for found in statements if not isinstance(found, exp.Semicolon)]
    if len(statements) != 1 or not isinstance(statements[0], exp.Query | exp.Pivot):
        raise DaylakeError("it must hold one SELECT statement")
    query = statements[0]
    for pivot in query.find_all(exp.Pivot):
        _check_pivot(pivot)
    return exp.select("*").from_(exp.Subquery(this=query)) if isinstance(query, exp.Pivot) else query


def _check_pivot(pivot: exp.Pivot) -> None:
    """Refuse a PIVOT that takes its columns from the data, since a table's columns are fixed by its SQL."""
    keys = pivot.fields or (pivot.expressions if pivot.this else [])
    for key in [] if pivot.args.get("unpivot") else keys:
        if not isinstance(key, exp.In) or not key.expressions or key.find(exp.Select):
            name = (key.this if isinstance(key, exp.In) else key).sql("duckdb")
            raise DaylakeError(
                f"its pivot takes its columns from the data; list the values, as `{name} in ('a', 'b')`"
            )


def name_table(table: exp.Table) -> str:
    """Return a table's name with its schema, in lower case."""
    return f"{table.db}.{table.name}".lower()


def list_tables(query: exp.Query) -> list[str]:
    """Return the sorted names of the tables that the query names with a schema."""
    return sorted({name_table(table) for table in query.find_all(exp.Table) if table.db})


def inline_views(sql: str, views: Mapping[str, str]) -> str:
    """Return the query with each view's name replaced by its SQL. The rest of the text stays as it is.

    A view names tables with their schema, so no step of the reader can stand in for one of them.
    """
    query, edits = parse_query(sql), []
    for table in query.find_all(exp.Table):
        if (name := name_table(table)) in views:
            alias = "" if table.alias else f" as {identifier(table.name)}"
            text = enclose_query(views[name]) + alias
            edits.append((table.args["db"].meta["start"], table.this.meta["end"] + 1, text))
    for column in query.find_all(exp.Column):
        if f"{column.db}.{column.table}".lower() in views:
            raise DaylakeError(f"name a view's column without the schema, as {column.table}.{column.name}")
    for start, end, text in sorted(edits, reverse=True):
        sql = sql[:start] + text + sql[end:]
    return sql


def resolve_columns(query: exp.Query, tables: Mapping[str, Sequence[str]]) -> Scope | None:
    """Tie each column to its source, and return the query's scope, or None if SQLGlot cannot follow it.

    `tables` gives the columns of each input. The query's tree is changed in place.
    """
    # SQLGlot does not know which columns these stand for.
    if query.find(exp.Pivot, exp.Columns, exp.PositionalColumn):
        return None
    schema: dict[str, Any] = {}
    for name, columns in tables.items():
        database, _, short = name.partition(".")
        schema.setdefault(database, {})[short] = dict.fromkeys(columns, "unknown")
    for choice in query.find_all(exp.Coalesce):
        choice.meta["written"] = True
    try:
        qualified = qualify(query, dialect="duckdb", schema=schema, quote_identifiers=False, identify=False)
        scope = build_scope(qualified)
    except sqlglot.errors.SqlglotError:
        return None
    return None if any(select.is_star for select in qualified.find_all(exp.Select)) else scope


def list_outputs(scope: Scope) -> list[str]:
    """Return the names of the columns that a step gives."""
    query = scope.expression
    return scope.outer_columns or (query.named_selects if isinstance(query, exp.Query) else [])


def find_output(scope: Scope, name: str) -> int | None:
    """Return the position of one of a step's columns, or None unless exactly one has that name."""
    names = list_outputs(scope)
    return names.index(name) if names.count(name) == 1 else None

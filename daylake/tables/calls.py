"""What a query reads besides its inputs, by DuckDB's own parser and catalog of functions."""

import json
from collections.abc import Callable, Collection, Iterator
from typing import Any

from daylake.errors import DaylakeError
from daylake.tables.sql import literal

Fetch = Callable[[str], list[tuple[Any, ...]]]
"""Runs a query on DuckDB, and returns its rows."""
_Node = dict[str, Any]

READS_FILE = "it reads a file, whose changes would go unnoticed; declare a daylake.file_source"
_ROW_MAKERS = {"range", "generate_series", "unnest", "repeat", "repeat_row", "json_each", "json_tree"}
"""The table functions whose rows follow from their arguments alone."""
_SETTINGS = {"getenv", "getvariable", "current_setting", "in_search_path", "json_serialize_plan"}
_CLOCK_WORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
"""The parser takes these for columns."""

# The catalog calls all that depends on the time zone, even `+`, consistent only within a query. Of those,
# the clocks are the ones with no parameters. It calls `error` volatile only to keep it from running early.
_CATALOG = """
    select function_name, macro_definition from duckdb_functions()
    where function_type = 'macro'
        or (stability = 'VOLATILE' and function_name <> 'error')
        or (stability = 'CONSISTENT_WITHIN_QUERY' and len(parameter_types) = 0)
"""
_definitions: dict[str, list[str | None]] = {}
"""Each macro's definitions, and None for a function that uses the clock or chance. It is filled once."""


def inspect_query(sql: str, inputs: Collection[str], fetch: Fetch) -> bool:
    """Refuse a query that reads anything but its inputs. Return whether it uses the clock or chance."""
    nodes = _parse(sql, fetch)
    steps = {node["key"].lower() for node in nodes if isinstance(node.get("key"), str)}
    for node in nodes:
        if node.get("type") == "BASE_TABLE":
            _check_table(node, inputs, steps)
        elif node.get("type") == "TABLE_FUNCTION":
            _check_table_function(node["function"].get("function_name", "").lower())
        elif node.get("type") == "SHOW_REF" and "query" not in node:
            raise _refuse("DuckDB's catalog")
    return any(list(_list_varying(nodes, fetch, ())))


def has_instants(sql: str, fetch: Fetch) -> bool:
    """Return whether any value in the query's plan has a time zone.

    The answer is also True if DuckDB cannot give the plan.
    """
    plan = fetch(f"select json_serialize_plan({literal(sql)}, optimize := false)")[0][0]
    return "TIME ZONE" in plan or not plan.startswith('{"error":false')


def _parse(sql: str, fetch: Fetch) -> list[_Node]:
    """Return all the nodes of a query's tree. A child is left in its parent too."""
    nodes: list[_Node] = []

    def keep(node: _Node) -> _Node:
        nodes.append(node)
        return node

    text = fetch(f"select json_serialize_sql({literal(sql)}, skip_null := true, skip_empty := true)")[0][0]
    if (tree := json.loads(text, object_hook=keep))["error"]:
        raise DaylakeError(f"its SQL cannot be read: {tree['error_message'].splitlines()[0]}")
    return nodes


def _refuse(what: str) -> DaylakeError:
    return DaylakeError(f"it reads {what}, whose changes would go unnoticed; read only tables of the lake")


def _check_table(node: _Node, inputs: Collection[str], steps: Collection[str]) -> None:
    schema, name = node.get("schema_name", "").lower(), node["table_name"].lower()
    if (f"{schema}.{name}" in inputs) if schema else (name in steps):
        return
    if "." in name:
        raise DaylakeError(READS_FILE)
    raise DaylakeError(
        f"it reads {name}, which is not a table of the lake. "
        "A table is named with its schema, as stocks.silver"
    )


def _check_table_function(name: str) -> None:
    if name.startswith(("read_", "parquet_")) or name in ("glob", "sniff_csv"):
        raise DaylakeError(READS_FILE)
    if name in ("query", "query_table"):
        raise DaylakeError(
            f"{name}() hides which tables it reads; name them in the SQL, as `from stocks.silver`"
        )
    if name not in _ROW_MAKERS:
        raise _refuse(f"{name}()")


def _list_varying(nodes: list[_Node], fetch: Fetch, macros: tuple[str, ...]) -> Iterator[bool]:
    """Yield whether each node uses the clock or chance. `macros` are those that the nodes are inside."""
    calls = set()
    for node in nodes:
        name, words = node.get("function_name", "").lower(), node.get("column_names", [])
        if name in _SETTINGS or (macros and node.get("type") == "TABLE_FUNCTION"):
            raise _refuse(f"the environment or DuckDB's own state through {(*macros, name)[0]}()")
        yield "sample" in node or (len(words) == 1 and words[0].lower() in _CLOCK_WORDS)
        # With one argument `age` counts from today, which the catalog does not show.
        yield name == "age" and len(node.get("arguments", [])) < 2
        if name.isidentifier() and name not in macros:
            calls.add(name)
    for name in sorted(calls):
        for definition in _find_definitions(name, fetch):
            if definition is None:
                yield True
            else:
                yield from _list_varying(_parse(f"select {definition}", fetch), fetch, (*macros, name))


def _find_definitions(name: str, fetch: Fetch) -> list[str | None]:
    if not _definitions:
        found: dict[str, list[str | None]] = {}
        for function, definition in fetch(_CATALOG):
            found.setdefault(function, []).append(definition)
        _definitions.update(found)
    return _definitions.get(name, [])

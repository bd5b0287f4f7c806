"""Composing SQL text. Everything is written in DuckDB's dialect."""

import re
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

from daylake.tables.days import ALL_DAYS, Window
from daylake.tables.declarations import Column, Parameters, Table, Value
from daylake.tables.types import is_nested, split_type

MAX_LISTED_DAYS = 7
"""A window of more days is always tested by its ends."""

_TYPES = {"": "varchar", "string": "varchar", "long": "bigint", "timestamp": "timestamptz", "binary": "blob"}
TOKEN = re.compile(
    r"""(?P<comment>--[^\n]*|/\*.*?\*/)
    |(?P<quoted>[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"(?:[^"]|"")*"|(?P<tag>\$\w*\$).*?(?P=tag))
    |\$(?P<parameter>[a-z_]+)
    |\w+|<=|>=|<>|!=|//|\*\*|\|\||\S""",
    re.DOTALL | re.VERBOSE,
)


def literal(value: Value) -> str:
    """Return a value as a SQL literal. Text is quoted and escaped, so it is never read as SQL."""
    if value is None:
        return "null"
    if isinstance(value, date):
        return f"date '{value}'"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value)


def identifier(name: str) -> str:
    """Return a name quoted for SQL."""
    return '"' + name.replace('"', '""') + '"'


def render(sql: str, parameters: Parameters) -> str:
    """Return the query with each `$name` replaced by its parameter, ready to be used as a subquery.

    Comments and a final semicolon are removed.
    """

    def replace(token: re.Match[str]) -> str:
        if token["parameter"] in parameters:
            return literal(parameters[token["parameter"]])
        return " " if token["comment"] else token[0]

    return TOKEN.sub(replace, sql).strip().rstrip("; \t\r\n") + "\n"


def drop_comment_lines(sql: str) -> str:
    """Return the query with only those comments that follow SQL on their line. No line changes its number."""

    def replace(token: re.Match[str]) -> str:
        is_alone = token["comment"] and not sql[sql.rfind("\n", 0, token.start()) + 1 : token.start()].strip()
        return "\n" * token[0].count("\n") if is_alone else token[0]

    return TOKEN.sub(replace, sql)


def enclose_query(sql: str) -> str:
    """Return the query in brackets, without its header but with the comments that describe its columns."""
    start = next(token.start() for token in TOKEN.finditer(sql) if not token["comment"])
    return "(" + TOKEN.sub(lambda token: "" if token[0] == ";" else token[0], sql[start:]).rstrip() + "\n)"


def list_parameters(first_partition: date = date.min, days: Window = ALL_DAYS) -> Parameters:
    """Return the values of the `$name` parameters that a query may use.

    `$first_day` is the first partition. With `$first_built` and `$last_built` a query can skip work for other
    days. A query that keeps to the hexadecimal keys from `$from_key` up to `$to_key` can be computed in
    parts.
    """
    ends = {"first_day": first_partition, "first_built": days.first, "last_built": days.last}
    return {**ends, "from_key": "0", "to_key": "g"}


@lru_cache(maxsize=1024)
def split_tokens(sql: str) -> tuple[str, ...]:
    """Return the query's words and signs, in a form that ignores comments, spacing and letter case.

    Quoted text and names keep their case.
    """
    found = (
        token[0] if token["quoted"] else token[0].lower()
        for token in TOKEN.finditer(sql)
        if not token["comment"]
    )
    return tuple(token for token in found if token != ";")


def name_type(kind: str) -> str:
    """Return DuckDB's name for a column's type."""
    shape, parts = split_type(kind)
    if shape == "array":
        return f"{name_type(parts[0][1])}[]"
    inner = (f"{identifier(name) if name else ''} {name_type(part)}".strip() for name, part in parts)
    return f"{shape}({', '.join(inner)})" if parts else _TYPES.get(kind, kind)


def cast(value: str, column: Column) -> str:
    """Return an item for a select list that gives `value` the column's type and name."""
    return f"cast({value} as {name_type(column.type)}) as {identifier(column.name)}"


def restore_types(table: Table, rows: str) -> str:
    """Return a query of these stored rows with the types that their SQL gave them. It must run in UTC."""
    narrow = {identifier(column.name): column.native for column in table.columns if column.native}
    casts = ", ".join(f"cast({name} as {kind}) as {name}" for name, kind in narrow.items())
    return f"select * replace ({casts}) from {rows}" if casts else f"select * from {rows}"


def flatten(column: Column) -> str:
    """Return an expression for the column's values, which gives a nested one as JSON text."""
    name = identifier(column.name)
    return f"to_json({name})::varchar" if is_nested(column.type) else name


def list_flat(columns: Iterable[Column]) -> str:
    """Return a select list of these columns for a reader that has no nested types."""
    return ", ".join(f"{flatten(column)} as {identifier(column.name)}" for column in columns)


def select_nothing(table: Table) -> str:
    """Return a query with the table's columns and no rows."""
    columns = table.columns or (Column("empty", "string"),)
    return f"select {', '.join(cast('null', column) for column in columns)} where false"


def within(day: str, windows: Iterable[Window]) -> str:
    """Return a SQL condition that holds when the expression `day` falls in one of the windows."""
    windows = list(windows)
    # Many short windows are looked up in one list, which is quicker than a test for each.
    short = {window for window in windows if len(window) <= MAX_LISTED_DAYS} if len(windows) > 20 else set()
    tests = [f"{day} between {literal(w.first)} and {literal(w.last)}" for w in windows if w not in short]
    if listed := [literal(one) for window in windows if window in short for one in window]:
        tests.append(f"{day} in ({', '.join(listed)})")
    return _join_by_or(tests) if tests else "(false)"


def _join_by_or(tests: list[str]) -> str:
    """Join the conditions with `or` as a balanced tree, since parsers limit the depth of an expression."""
    if len(tests) <= 20:
        return f"({' or '.join(tests)})"
    return f"({_join_by_or(tests[: len(tests) // 2])} or {_join_by_or(tests[len(tests) // 2 :])})"

"""Composing SQL text. Everything is written in DuckDB's dialect."""

import re
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path

from daylake.days import ALL_DAYS, Window
from daylake.tables import Column, Table

Value = str | int | date | None
Parameters = Mapping[str, Value]

_TYPES = {"string": "varchar", "long": "bigint", "timestamp": "timestamptz"}


def literal(value: Value) -> str:
    if value is None:
        return "null"
    if isinstance(value, date):
        return f"date '{value}'"
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value)


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def render(sql: Path | str, parameters: Parameters) -> str:
    """The query with each `$name` replaced by its parameter, ready to be used as a subquery."""
    text = sql.read_text("utf-8") if isinstance(sql, Path) else sql
    return re.sub(r"\$([a-z_]+)", lambda found: literal(parameters[found[1]]), text).rstrip("; \n") + "\n"


def render_transform(table: Table, parameters: Parameters, days: Window = ALL_DAYS) -> str:
    """The table's query. It may use `$first_built` and `$last_built` to skip work for other days."""
    assert table.sql
    return render(table.sql, {**parameters, "first_built": days.first, "last_built": days.last})


def cast(value: str, column: Column) -> str:
    return f"cast({value} as {_TYPES.get(column.type, column.type)}) as {identifier(column.name)}"


def within(day: str, windows: Iterable[Window]) -> str:
    """A condition that holds when the expression `day` falls in one of the windows."""
    windows = list(windows)
    if len(windows) > 20:
        return f"{day} in ({', '.join(literal(one) for window in windows for one in window)})"
    tests = [f"{day} between {literal(window.first)} and {literal(window.last)}" for window in windows]
    return f"({' or '.join(tests) or 'false'})"

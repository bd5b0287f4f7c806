"""The header lines that say more of a model's columns and files than its SQL can."""

import re
from collections.abc import Callable
from dataclasses import replace

from daylake.errors import DaylakeError
from daylake.project.models.columns import find_column
from daylake.tables.declarations import Column, Table
from daylake.tables.headers import Header, split_names
from daylake.tables.sql import select_nothing

Describe = Callable[[str], list[Column]]
"""Gives the columns of a query."""


def apply_marks(table: Table, header: Header, describe: Describe) -> Table:
    """Return the table with what these header lines say of its columns and files."""

    def list_named(word: str) -> tuple[str, ...]:
        names = split_names(",".join(header.lines.get(word, ())))
        return tuple(find_column(table.columns, name, f"`-- {word}:`").name for name in names)

    required, public, coarsened, totals = map(
        list_named, ("not null", "not personal", "coarsened", "daily totals")
    )
    columns = []
    for column in table.columns:
        personal = (
            None if column.name in public else "coarsened" if column.name in coarsened else column.personal
        )
        columns.append(
            replace(column, required=column.required or column.name in required, personal=personal)
        )
        if column.name in totals and (personal or not column.type.startswith(("long", "decimal"))):
            raise DaylakeError(
                f"its daily total {column.name} must be an integer or a decimal, and not personal"
            )
    if (files_by := header.get("files by") or table.files_by) not in ("day", "month"):
        raise DaylakeError("its files are by day or by month")
    return replace(
        table,
        columns=tuple(columns),
        totals=totals,
        tallies=dict(_read_count(table, line, describe) for line in header.lines.get("daily count", ())),
        charts=dict(_read_chart(table, columns, line) for line in header.lines.get("daily chart", ())),
        files_by="day" if files_by == "day" else "month",
        views=_read_views(table, header.get("unity views")),
    )


def _read_count(table: Table, line: str, describe: Describe) -> tuple[str, str]:
    found = re.fullmatch(r"(\w[\w ]*?)\s*=\s*(.+)", line)
    trial = found and describe(f"select {found[2]} from ({select_nothing(table)}) as staged")
    if not found or [column.type for column in trial or ()] != ["boolean"]:
        raise DaylakeError(f"`-- daily count: {line}` is not of the form `-- daily count: NAME = CONDITION`")
    return found[1], found[2]


def _read_chart(table: Table, columns: list[Column], line: str) -> tuple[str, tuple[str, str | None]]:
    where = f"`-- daily chart: {line}`"
    if not (found := re.fullmatch(r"(?:([^=]+?)\s*=\s*)?((\w+)(?:\s+by\s+(\w+))?)", line)):
        raise DaylakeError(f"{where} is not of the form `-- daily chart: COLUMN by COLUMN`")
    value, *by = (find_column(columns, name, where) for name in found.group(3, 4) if name)
    if not table.day or not value.type.startswith(("long", "double", "decimal")):
        raise DaylakeError(f"{where} needs a table with a day, and a column of numbers")
    if personal := [column.name for column in (value, *by) if column.personal]:
        raise DaylakeError(f"{where} would show {personal[0]}, which is personal")
    return found[1] or found[2].capitalize(), (value.name, by[0].name if by else None)


def _read_views(table: Table, line: str | None) -> tuple[str, str] | None:
    if line is None:
        return None
    if not (found := re.fullmatch(r"(\w+)\s+(\w*\{\}\w*)", line)):
        raise DaylakeError(f"`-- unity views: {line}` is not of the form `-- unity views: COLUMN name_{{}}`")
    return find_column(table.columns, found[1], "`-- unity views:`").name, found[2]

"""The sources that users declare in their models folder. Importing this opens and imports nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from daylake.errors import DaylakeError
from daylake.ingest.formats.headers import to_snake_case
from daylake.settings.sections import check_encoding
from daylake.tables.declarations import Column
from daylake.tables.types import check_declared

FILE, LINE = "daylake_file", "daylake_line"
"""The columns of a landed table that say where a row came from."""


@dataclass(frozen=True)
class OwnSource:
    day: str | None
    key: tuple[str, ...]
    types: Mapping[str, str]
    personal: tuple[str, ...]
    description: str

    def mark_personal(self, columns: Iterable[Column]) -> tuple[Column, ...]:
        """Return the columns with exactly those marked as personal that are declared so now."""
        return tuple(replace(c, personal="sensitive" if c.name in self.personal else None) for c in columns)

    def require_personal(self, name: str, columns: Sequence[str]) -> None:
        """Raise if `personal` names none of the columns, since the one that was meant would be shown."""
        if columns and (absent := [one for one in self.personal if one not in columns]):
            close = "".join(f" Did you mean {one}?" for one in get_close_matches(absent[0], columns, 1, 0.8))
            raise DaylakeError(f"{name} declares {absent[0]} as personal, but has no such column.{close}")


@dataclass(frozen=True)
class FileSource(OwnSource):
    path: str
    parse: Callable[[Path], Any] | None
    encoding: str | None
    date_order: Literal["day_first", "month_first", "year_first"] | None
    decimal_mark: Literal[".", ","] | None
    columns: tuple[str, ...]


@dataclass(frozen=True)
class SqlSource(OwnSource):
    url: str
    query: str

    def __repr__(self) -> str:
        return f"SqlSource({self.query!r})"


def file_source(
    path: str | Path,
    *,
    day: str | None = None,
    types: Mapping[str, str] | None = None,
    key: Sequence[str] | str = (),
    parse: Callable[[Path], Any] | None = None,
    encoding: str | None = None,
    date_order: Literal["day_first", "month_first", "year_first"] | None = None,
    decimal_mark: Literal[".", ","] | None = None,
    columns: Sequence[str] = (),
    personal: Sequence[str] | str = (),
    description: str = "",
) -> FileSource:
    """A table of the rows in a file, folder or glob. Columns are text unless `types` names them.

    `parse` reads any other format: it takes a file's path and returns a DataFrame.
    `columns` names those of files with no header. The values of the columns in `personal` stay out of
    previews, errors and the table's log.
    """
    if date_order not in (None, "day_first", "month_first", "year_first") or decimal_mark not in (
        None,
        ".",
        ",",
    ):
        raise DaylakeError(
            'date_order is "day_first", "month_first" or "year_first", and decimal_mark "." or ","'
        )
    common = _check_common(day, key, types, personal, description)
    try:
        encoding = encoding and check_encoding(encoding)
    except ValueError as error:
        raise DaylakeError(str(error)) from None
    return FileSource(*common, str(path), parse, encoding, date_order, decimal_mark, tuple(columns))


def sql_source(
    url: str,
    query: str,
    *,
    key: Sequence[str] | str = (),
    day: str | None = None,
    types: Mapping[str, str] | None = None,
    personal: Sequence[str] | str = (),
    description: str = "",
) -> SqlSource:
    """A table of the rows that a query on a SQLAlchemy URL gives now."""
    return SqlSource(*_check_common(day, key, types, personal, description), str(url), query)


def _check_common(
    day: str | None,
    key: Sequence[str] | str,
    types: Mapping[str, str] | None,
    personal: Sequence[str] | str,
    description: str,
) -> tuple[str | None, tuple[str, ...], dict[str, str], tuple[str, ...], str]:
    try:
        checked = {to_snake_case(name): check_declared(str(kind)) for name, kind in (types or {}).items()}
    except ValueError as error:
        raise DaylakeError(str(error)) from None
    key, personal = (
        tuple(map(to_snake_case, [names] if isinstance(names, str) else names)) for names in (key, personal)
    )
    likely = (name for name in ("day", "date") if checked.get(name) == "date" and name not in personal)
    day = to_snake_case(day) if day else next(likely, None)
    if day in personal:
        raise DaylakeError(
            f"its day {day} is personal, and days are kept in file names and in the table's history; "
            "choose another column, or leave out day"
        )
    if day and checked.setdefault(day, "date") != "date":
        raise DaylakeError(f"the day column {day} must have the type date, not {checked[day]}")
    return day, key, checked, personal, description

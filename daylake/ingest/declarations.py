"""The sources that users declare in their models folder. Importing this opens and imports nothing."""

import hashlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, Literal

from daylake.errors import DaylakeError
from daylake.ingest.formats.headers import to_snake_case
from daylake.settings.sections import check_encoding
from daylake.tables.declarations import Column
from daylake.tables.types import check_declared

FILE, LINE, READ, GONE = "daylake_file", "daylake_line", "daylake_read", "daylake_gone"
PLACES = {FILE: "string", LINE: "long", READ: "timestamp", GONE: "timestamp"}
"""The columns of a landed table that say where a row came from, and for a history when it came and went."""
STANDS = f"{GONE} is null"
"""The condition that a row of a history has not been replaced."""
Names = Sequence[str] | str


@dataclass(frozen=True)
class OwnSource:
    """What every kind of source that a user declares has in common."""

    day: str | None
    key: tuple[str, ...]
    types: Mapping[str, str]
    personal: tuple[str, ...]
    description: str
    latest: str | None
    cursor: str | None
    history: bool

    @property
    def orders(self) -> list[str]:
        """The columns that tell which of a key's rows is the newer, with the deciding one first."""
        return [name for name in dict.fromkeys([self.latest, self.cursor]) if name]

    @property
    def typing(self) -> str:
        """Text that changes with all that decides how rows are typed, rejected and counted."""
        return repr([sorted(self.types.items()), self.day, self.key, self.latest, self.cursor])

    @property
    def origin(self) -> str:
        """Text that tells where the rows come from, whatever the source is named."""
        raise NotImplementedError

    def mark_personal(self, columns: Iterable[Column]) -> tuple[Column, ...]:
        """Return the columns with exactly those marked as personal that are declared so now."""
        return tuple(replace(c, personal="sensitive" if c.name in self.personal else None) for c in columns)

    def require_personal(self, name: str, columns: Sequence[str]) -> None:
        """Raise if `personal` names a column that is absent, since the one that was meant would be shown."""
        if columns and (absent := [one for one in self.personal if one not in columns]):
            close = "".join(f" Did you mean {one}?" for one in get_close_matches(absent[0], columns, 1, 0.8))
            raise DaylakeError(f"{name} declares {absent[0]} as personal, but has no such column.{close}")


@dataclass(frozen=True)
class FileSource(OwnSource):
    """The rows of some files."""

    path: str
    parse: Callable[[Path], Any] | None
    encoding: str | None
    date_order: Literal["day_first", "month_first", "year_first"] | None
    decimal_mark: Literal[".", ","] | None
    columns: tuple[str, ...]

    @property
    def origin(self) -> str:
        """The path of its files."""
        return self.path


@dataclass(frozen=True)
class SqlSource(OwnSource):
    """The rows of a query."""

    url: str
    query: str
    parameters: Mapping[str, object]
    parse: Callable[..., Any] | None
    trusts_cursor: bool
    snapshot: str
    timeout_seconds: int

    def __repr__(self) -> str:
        return f"SqlSource({self.query!r})"

    @property
    def origin(self) -> str:
        """A digest of the query and of the URL without its credentials and options."""
        return _digest(self.url.rpartition("@")[2].partition("?")[0], self.query)


@dataclass(frozen=True)
class FunctionSource(OwnSource):
    """The rows that a function yields."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Call the function itself, so that the user's own tests still can."""
        return self.function(*arguments, **named)

    @property
    def origin(self) -> str:
        """Return text for the function's body and the values that it uses, or none if those are hidden."""
        function = self.function
        if not inspect.isfunction(function):
            return ""
        code, used = function.__code__, inspect.getclosurevars(function)
        # An object's text has its address, so a function that closes over one is never taken for another.
        values = [function.__defaults__, used.nonlocals]
        plain = [
            one for one in [*code.co_consts, *used.globals.values()] if isinstance(one, str | int | tuple)
        ]
        return _digest(code.co_code, code.co_names, plain, values)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def file_source(
    path: str | Path,
    *,
    day: str | None = None,
    types: Mapping[str, str] | None = None,
    key: Names = (),
    latest: str | None = None,
    history: bool = False,
    parse: Callable[[Path], Any] | None = None,
    encoding: str | None = None,
    date_order: Literal["day_first", "month_first", "year_first"] | None = None,
    decimal_mark: Literal[".", ","] | None = None,
    columns: Sequence[str] = (),
    personal: Names = (),
    description: str = "",
) -> FileSource:
    """Declare a table of the rows in a file, folder or glob. Columns are text unless `types` names them.

    Of the rows with one key, the one with the highest `latest` is kept. `history` also keeps each version.
    `parse` reads any other format: it takes a file's path, and yields dicts, DataFrames or Arrow tables.
    `columns` names the columns of files that have no header. The values of the columns in `personal` stay out
    of previews, errors and the table's log.
    """
    if date_order not in (None, "day_first", "month_first", "year_first") or decimal_mark not in (
        None,
        ".",
        ",",
    ):
        raise DaylakeError(
            'date_order is "day_first", "month_first" or "year_first", and decimal_mark "." or ","'
        )
    common = _check_common(day, key, types, personal, description, latest, None, history)
    try:
        encoding = encoding and check_encoding(encoding)
    except ValueError as error:
        raise DaylakeError(str(error)) from None
    return FileSource(*common, str(path), parse, encoding, date_order, decimal_mark, tuple(columns))


def sql_source(
    url: str,
    query: str,
    *,
    key: Names = (),
    day: str | None = None,
    types: Mapping[str, str] | None = None,
    cursor: str | None = None,
    latest: str | None = None,
    history: bool = False,
    parameters: Mapping[str, object] | None = None,
    parse: Callable[..., Any] | None = None,
    trust_cursor: bool = True,
    snapshot: str = "",
    timeout_seconds: int = 900,
    personal: Names = (),
    description: str = "",
) -> SqlSource:
    """Declare a table of the rows that a query on a SQLAlchemy URL gives now.

    With a `cursor`, a run fetches only the rows at or past the highest value that this column has had. If
    `trust_cursor` is false, only a sensor's run does that, and any other run reads every row.

    The query may name `parameters` as `:name`. Sources with the same URL and `snapshot` name see the database
    at one moment. `parse` takes some rows as an Arrow table before they reach the disk, and returns their
    `Batch`.
    """
    common = _check_common(day, key, types, personal, description, latest, cursor, history)
    return SqlSource(
        *common, str(url), query, parameters or {}, parse, trust_cursor, snapshot, timeout_seconds
    )


def source(
    function: Callable[..., Any] | None = None,
    *,
    key: Names = (),
    day: str | None = None,
    types: Mapping[str, str] | None = None,
    cursor: str | None = None,
    latest: str | None = None,
    history: bool = False,
    personal: Names = (),
    description: str = "",
) -> Any:
    """Make a table of the dicts, DataFrames or Arrow tables that a function or a dlt resource yields.

    With a `cursor`, the function gets that column's highest value so far, or None at first, and its rows
    replace those with their keys. Without one, each reply that has rows is the whole table.
    """
    common = _check_common(day, key, types, personal, description, latest or cursor, cursor, history)
    declare = partial(FunctionSource, *common)
    return declare if function is None else declare(function)


def _check_common(
    day: str | None,
    key: Names,
    types: Mapping[str, str] | None,
    personal: Names,
    description: str,
    latest: str | None,
    cursor: str | None,
    history: bool,
) -> tuple[str | None, tuple[str, ...], dict[str, str], tuple[str, ...], str, str | None, str | None, bool]:
    try:
        checked = {to_snake_case(name): check_declared(str(kind)) for name, kind in (types or {}).items()}
    except ValueError as error:
        raise DaylakeError(str(error)) from None
    key, personal = (
        tuple(map(to_snake_case, [names] if isinstance(names, str) else names)) for names in (key, personal)
    )
    likely = (name for name in ("day", "date") if checked.get(name) == "date" and name not in personal)
    day, latest, cursor = (
        name and to_snake_case(name) for name in (day or next(likely, None), latest, cursor)
    )
    for role, name in {"day": day, "cursor": cursor, "latest": latest}.items():
        if name in personal:
            raise DaylakeError(
                f"its {role} {name} is personal, and such values are kept in the table's history; "
                f"choose another column, or leave out {role}"
            )
    if not key and (cursor or latest or history):
        raise DaylakeError("cursor, latest and history need a key, which says what a row is a version of")
    if day and checked.setdefault(day, "day") not in ("day", "date", "timestamp"):
        raise DaylakeError(f"the day column {day} must have the type date or timestamp, not {checked[day]}")
    return day, key, checked, personal, description, latest, cursor, history

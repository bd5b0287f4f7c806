"""Table declarations. One declaration drives the schema, the audits, the UI's metadata and the docs."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Literal

from daylake.errors import DaylakeError
from daylake.tables.days import UNDATED, Window, month_of, shift

Value = str | int | date | None
Parameters = Mapping[str, Value]
Personal = Literal["hashed", "coarsened", "sensitive"]
Origin = tuple[str, str]
"""A table's name and one of its columns."""

MAX_WINDOW_DAYS = 36_500
DAY_TYPES = ("date", "timestamp")


def schema_of(name: str) -> str:
    """Return the schema in a name such as `stocks.gold`."""
    return name.partition(".")[0]


@dataclass(frozen=True)
class Column:
    """One column of a table, with its type and its description."""

    name: str
    type: str
    """`string`, `long`, `double`, `boolean`, `date`, `timestamp` (UTC), `binary` or `decimal(p,s)`.

    A nested type is `array<long>`, `map<string,long>` or `struct<name:string,count:long>`.
    """
    description: str = ""
    required: bool = False
    personal: Personal | None = None
    """The kind of personal data in it, if any. Previews leave such columns out, so they need no erasing."""
    native: str = field(default="", compare=False)
    """The narrower type that its SQL gave it in DuckDB, such as `INTEGER`, if there was one."""


@dataclass(frozen=True)
class Audit:
    """A query for bad rows, with the day as its first column.

    It reads `staged`, which has the days being built, and the table's inputs.
    """

    name: str
    description: str
    sql: str
    blocking: bool = True
    whole: bool = False
    """If set, it reads the table by its own name instead, as it would be after the commit."""
    reads: tuple[str, ...] = ()
    """The other tables that an audit of the whole table reads."""
    fault: str = ""
    """Why the audit cannot run. It then has no SQL, and holds every day back."""


@dataclass(frozen=True)
class Input:
    """A table that another table reads, and the window of its days that one day of the reader needs."""

    table: str
    before: int | None = 0
    """How many earlier days are read. None means all of them."""
    after: int | None = 0
    month: bool = False
    """Whether `before` and `after` count from the ends of the day's calendar month."""
    backlog: bool = False
    """Whether the first partition also takes every day before it."""
    checked: bool = True
    """Whether each build compares the table with what the whole input gives, or trusts the window."""
    proved: bool = False
    """Whether the table's SQL shows that the window is wide enough, so that it needs no check."""

    def __post_init__(self) -> None:
        for days in (self.before, self.after):
            if days is not None and not (isinstance(days, int) and 0 <= days <= MAX_WINDOW_DAYS):
                raise DaylakeError(
                    f"The window of {self.table} needs before and after from 0 to {MAX_WINDOW_DAYS:,} days."
                )

    @classmethod
    def whole(cls, table: str) -> "Input":
        """Return an input that reads every day of the table."""
        return cls(table, None, None)

    @property
    def is_whole(self) -> bool:
        """Whether every day of the input is read."""
        return self.before is None and self.after is None

    @property
    def is_checked(self) -> bool:
        """Whether builds must check that the window is wide enough."""
        return self.checked and not self.proved and not self.is_whole

    @property
    def is_bounded(self) -> bool:
        """Whether the window has a limit at both ends."""
        return self.before is not None and self.after is not None

    def window(self, day: date, first_partition: date) -> Window:
        """Return the days of the input that the reader's `day` needs."""
        first = last = day
        if self.month:
            month = month_of(day)
            first, last = month.first, month.last
        if self.before is None or (self.backlog and day == first_partition):
            first = date.min
        elif self.before:
            first = shift(first, -self.before)
        if self.after != 0:
            last = date.max if self.after is None else shift(last, self.after)
        return Window(first, last)

    def describe(self) -> str:
        """Return the window in the words of a model's header, such as `month before=3`."""
        ends = {"before": self.before, "after": self.after}
        words = [f"{end}={'all' if days is None else days}" for end, days in ends.items() if days != 0]
        return " ".join([*["month"] * self.month, *["backlog"] * self.backlog, *words]) or "the same day"


@dataclass(frozen=True)
class TableFiles:
    """Rows of a table as Parquet files, which is all that an engine is given."""

    table: "Table"
    paths: tuple[str, ...]
    days: tuple[Window, ...] | None = None
    """The days to keep, when the files hold others too."""
    hive_keys: tuple[str, ...] | None = None
    """For plain Hive-style files, which may each lack some columns: the columns that their paths hold."""
    cache: Path | None = None
    """Where files in object storage are kept once read."""
    inputs: Mapping[str, "TableFiles"] = field(default_factory=dict, hash=False)
    """For a view, which has no files of its own: the rows that its SQL reads."""


Compute = Callable[[str, Mapping[str, TableFiles], Path], TableFiles]
"""Takes the table's SQL if it has any, its inputs, and a path to write to. Returns the rows."""


@dataclass(frozen=True, eq=False)
class Table:
    """The declaration of one Delta table.

    With `sql` or `compute`, daylake builds it. Otherwise a source or a pipeline's own step writes it.
    """

    name: str
    description: str
    columns: tuple[Column, ...]
    """Empty while they are unknown, as for a pandas table that has never run."""
    day: str | None = None
    key: tuple[str, ...] = ()
    files_by: Literal["day", "month"] = "day"
    sql: str | None = None
    inputs: tuple[Input, ...] = ()
    audits: tuple[Audit, ...] = ()
    totals: tuple[str, ...] = ()
    """Columns whose sum each commit records for each day."""
    tallies: Mapping[str, str] = field(default_factory=dict)
    """Named conditions. Each commit records for each day how many rows meet them, among its totals."""
    charts: Mapping[str, tuple[str, str | None]] = field(default_factory=dict)
    """For the UI, by title: a column to sum for each day, and the column whose values each get a line."""
    views: tuple[str, str] | None = None
    """For Unity Catalog: a column, and the name of each of its values' view, with `{}` for the value."""
    compute: Compute | None = None
    """Gives the rows in place of the engine."""
    version: str = ""
    """Stands for all that decides the rows besides the SQL and the inputs, such as Python code."""
    recomputed: Literal["daily", "always"] | None = None
    """For rows that can change by themselves: whether each day, or each run, computes them again."""
    locate: Callable[[], tuple[TableFiles, int]] | None = None
    """For a table that is not in the store: its files and its number of rows."""
    model_file: str | None = None
    """The file that declares it, for messages."""
    closes_days: bool = False
    """Whether a fan-out builds each of its days, once all that day's ids are done."""
    lineage: Mapping[str, tuple[Origin, ...]] | None = None
    """Each column's origins."""
    timezone: str | None = None
    """The time zone of its days, or of the days that it was made from. Its SQL runs in it."""
    is_view: bool = False
    """A view is in no graph and no store. Its readers run its SQL as a part of their own."""
    uses_zone: bool = False
    """For a view, whether its rows may depend on the time zone in which its SQL runs."""
    through: tuple[str, ...] = ()
    """The views that it reads. Their tables are among its inputs."""

    @classmethod
    def of_rejects(cls, schema: str, *more: Column) -> "Table":
        """Return a schema's table of rejected rows, with any further columns."""
        return cls(
            f"{schema}.rejected",
            "Source rows that could not be used, each with its place and the reason.",
            (
                Column("file", "string", "The source file.", required=True),
                Column("line", "long", "The line in that file, counted from 1.", required=True),
                Column("reason", "string", "Why the row was rejected.", required=True),
                *more,
            ),
        )

    @property
    def schema(self) -> str:
        """The schema in the table's name, such as `stocks` for `stocks.gold`."""
        return schema_of(self.name)

    @property
    def is_built(self) -> bool:
        """Whether a build computes it from its SQL or code, rather than a source or a fan-out writing it."""
        return bool(self.sql or self.compute) and not self.closes_days

    @property
    def is_whole(self) -> bool:
        """Whether all its rows are computed at once."""
        return not self.day or all(source.is_whole for source in self.inputs)

    @property
    def checks_windows(self) -> bool:
        """Whether its builds must check that the declared window of any input is wide enough."""
        return not self.is_whole and any(source.is_checked for source in self.inputs)

    @property
    def moves_rows(self) -> bool:
        """Whether the row with a given key can move to another day.

        The stale days of such a table are rebuilt together, so that no key is in two days at once.
        """
        return bool(self.key and self.day and self.day not in self.key)

    @property
    def column_names(self) -> list[str]:
        """The names of its columns, in order."""
        return [column.name for column in self.columns]

    @property
    def shown_names(self) -> list[str]:
        """The names of the columns that are not personal, and so may be shown."""
        return [column.name for column in self.columns if not column.personal]

    @property
    def shape(self) -> tuple[object, ...]:
        """What all of the table's files have in common: the columns, their types and how days are filed.

        When the shape changes, all the files are written again.
        """
        shape = [(column.name, column.type) for column in self.columns], self.day, self.files_by
        return (*shape, self.day_zone) if self.day_zone else shape

    @property
    def day_zone(self) -> str | None:
        """The time zone that turns a row's timestamp into its day, or None if the day is no timestamp."""
        has_times = any((column.name, column.type) == (self.day, "timestamp") for column in self.columns)
        return (self.timezone or "UTC") if has_times else None

    @property
    def day_sql(self) -> str:
        """The SQL expression for a row's day as a date, whatever the time zone of the session."""
        column = '"' + self.day.replace('"', '""') + '"' if self.day else f"date '{UNDATED}'"
        if not (zone := self.day_zone):
            return column
        instant = f"cast({column} as timestamptz)"
        # Looking up a zone's offset costs ten times as much as the rest.
        clock = f"make_timestamp(epoch_us({instant}))" if zone == "UTC" else f"timezone('{zone}', {instant})"
        return f"cast({clock} as date)"

    @property
    def period_length(self) -> int:
        """How many characters of an ISO date name its period: 10 for a day, and 7 for a month."""
        return 10 if self.files_by == "day" else 7

    @property
    def without_code(self) -> "Table":
        """A copy without Python functions, for sending to another process or host.

        The functions may hold the settings, with all their secrets.
        """
        return replace(self, compute=None, locate=None)

    def period_of(self, day: date) -> str:
        """Return the day or month that `day` is filed under, such as `2024-01-05` or `2024-01`."""
        return day.isoformat()[: self.period_length]

    def pick(self, *names: str) -> tuple[Column, ...]:
        """Return the named columns of this table, for declaring another table that carries them on."""
        by_name = {column.name: column for column in self.columns}
        return tuple(by_name[name] for name in names)


def choose_timezone(inputs: Iterable[Table], otherwise: str = "UTC") -> str | None:
    """Return the time zone of these tables' days, `otherwise` if they disagree, or None if none has one."""
    zones = {table.timezone for table in inputs} - {None}
    return otherwise if len(zones) > 1 else next(iter(zones), None)

"""Table declarations. One declaration drives the schema, the audits, the UI's metadata and the docs."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from daylake.days import SAME_DAY, Reach, Window
from daylake.folders import is_remote, open_folder

# The rows of a table with no day column are all filed under this day.
UNDATED = date(1970, 1, 1)


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    """`string`, `long`, `double`, `boolean`, `date`, `timestamp` (UTC) or `decimal(p,s)`."""
    description: str
    required: bool = False
    personal: Literal["hashed", "coarsened", "sensitive"] | None = None
    """Previews leave out every personal column, so there is nothing in them to erase."""


@dataclass(frozen=True)
class Audit:
    """A query for bad rows, with the day as its first column.

    It reads `staged` and the table's inputs. What it finds outside the staged days does not count.
    """

    name: str
    description: str
    sql: Path | str
    blocking: bool = True


@dataclass(frozen=True)
class Input:
    table: "Table"
    reach: Reach = SAME_DAY


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    description: str
    columns: tuple[Column, ...]
    day: str | None = None
    key: tuple[str, ...] = ()
    files_by: Literal["day", "month"] = "day"
    sql: Path | None = None
    """The transform. A table with none is written by a source's reader."""
    inputs: tuple[Input, ...] = ()
    widens_to: Reach = SAME_DAY
    """The days that are always built together with a requested one."""
    audits: tuple[Audit, ...] = ()
    totals: tuple[str, ...] = ()
    """Columns whose sum each commit records for each day."""
    views: tuple[str, str] | None = None
    """For Unity Catalog: a column, and the name of each of its values' view, with `{}` for the value."""
    moves_rows: bool = False
    """A row's day can change, so stale days are all rebuilt together, lest a row be in two."""

    @property
    def column_names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def shown_names(self) -> list[str]:
        return [column.name for column in self.columns if not column.personal]

    @property
    def day_sql(self) -> str:
        return f'"{self.day}"' if self.day else f"date '{UNDATED}'"

    @property
    def period_length(self) -> int:
        """How much of an ISO day names the files that hold it."""
        return 10 if self.files_by == "day" else 7

    def period_of(self, day: date) -> str:
        return day.isoformat()[: self.period_length]

    def find_original(self) -> "Table | None":
        """The input that this table's SQL passes on unchanged, if both keep a file for each day."""
        source = self.inputs[0].table
        alike = self.columns == source.columns and self.files_by == source.files_by == "day"
        copies = self.sql and self.sql.read_text("utf-8").split() == ["select", "*", "from", source.name]
        return source if alike and copies else None

    def pick(self, *names: str) -> tuple[Column, ...]:
        """Columns of this table, for another table that carries them on."""
        by_name = {column.name: column for column in self.columns}
        return tuple(by_name[name] for name in names)


@dataclass(frozen=True)
class Rows:
    """Rows of a table as Parquet files, which is all that an engine is given."""

    table: Table
    files: tuple[str, ...]
    days: tuple[Window, ...] | None = None
    """The days to keep, when the files hold others too."""
    hive_keys: tuple[str, ...] | None = None
    """For plain Hive-style files, which may each lack some columns: the columns that their paths hold."""
    cache: Path | None = None
    """Where files in object storage are kept once read."""

    def fetch(self) -> list[str]:
        """The files as local paths."""
        if not self.files or not is_remote(self.files[0]):
            return list(self.files)
        assert self.cache
        bucket = "/".join(self.files[0].split("/")[:3])
        return open_folder(bucket).fetch([file[len(bucket) + 1 :] for file in self.files], self.cache)


def declare_rejected(pipeline: str, *more: Column) -> Table:
    return Table(
        f"{pipeline}.rejected",
        "Source rows that could not be used, each with its place and the reason.",
        (
            Column("file", "string", "The source file.", required=True),
            Column("line", "long", "The line in that file, counted from 1.", required=True),
            Column("reason", "string", "Why the row was rejected.", required=True),
            *more,
        ),
    )

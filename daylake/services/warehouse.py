"""A table in a SQL database as the destination of an export."""

import hashlib
import io
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import DaylakeError
from daylake.services.databases import connect, parse_url
from daylake.tables.days import DAY, OWNER_DAY, Window, to_ranges
from daylake.tables.declarations import Column, Table, TableFiles
from daylake.tables.sql import list_flat

BATCH_ROWS = 50_000
SHAPE_DAY = date.max
"""Among the days loaded, this one has a digest of the columns."""


def _sql_type(column: Column) -> sa.types.TypeEngine[Any]:
    if column.type.startswith("decimal"):
        precision, scale = map(int, column.type.removeprefix("decimal(").rstrip(")").split(","))
        return sa.Numeric(precision, scale)
    types: dict[str, sa.types.TypeEngine[Any]] = {
        "string": sa.UnicodeText().with_variant(sa.NVARCHAR(None), "mssql"),
        "long": sa.BigInteger(),
        "double": sa.Double(),
        "boolean": sa.Boolean(),
        "date": sa.Date(),
        # By default MySQL rounds to seconds, which can move a row to the next day.
        "timestamp": sa.DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), "mysql", "mariadb"),
        "binary": sa.LargeBinary(),
    }
    return types.get(column.type, types["string"])


class SqlWarehouse:
    def __init__(self, url: str, setting: str, name: str, table: Table, memory_mb: int, adopts: bool) -> None:
        """Only with `adopts` may the table be one that someone else has made."""
        self.url, self.setting, self.name, self.memory_mb = parse_url(url, setting), setting, name, memory_mb
        self.table, self.adopts = table, adopts
        shape = table.shape if table.day_zone else table.shape[0]
        self.shape = hashlib.sha256(repr(shape).encode()).hexdigest()[:16]
        schema, _, short = name.rpartition(".")
        self.tables = sa.MetaData(schema=schema or None)
        columns = [sa.Column(c.name, _sql_type(c), index=c.name == table.day) for c in table.columns]
        self.target = sa.Table(short, self.tables, *columns)
        self.loaded = sa.Table(
            f"{short}_loaded_days",
            self.tables,
            sa.Column("day", sa.Date, primary_key=True),
            sa.Column("content", sa.String(20)),
        )

    def read_contents(self) -> Mapping[date, str]:
        with connect(self.url, self.setting, f"read {self.name}") as connection:
            held = self._read_loaded(connection)
        if held.pop(SHAPE_DAY, self.shape) != self.shape:
            held |= dict.fromkeys(held.keys() - {OWNER_DAY}, "other columns")
        return held

    def empty(self) -> bool:
        """Delete the rows that daylake loaded. Return False if it cannot tell them from anyone else's."""
        with connect(self.url, self.setting, f"empty {self.name}", is_personal=True) as connection:
            has_target, has_loaded = (self._exists(connection, one) for one in (self.target, self.loaded))
            if has_target and has_loaded:
                ours = to_ranges(self._read_loaded(connection).keys() - {SHAPE_DAY})
                for condition in map(self._match_days, ours) if self.adopts else [sa.true()]:
                    connection.execute(self.target.delete().where(condition))
            if has_loaded:
                connection.execute(self.loaded.delete().where(self.loaded.c.day != SHAPE_DAY))
        return has_loaded or not has_target

    def _match_days(self, days: Window) -> sa.ColumnElement[bool]:
        """Return the condition that a row of the target is on one of these days."""
        if not self.table.day:
            return sa.true()
        column, zone = self.target.c[self.table.day], self.table.day_zone
        if not zone:
            return column.between(days.first, days.last)

        def begin(day: date) -> datetime:
            return datetime.combine(day, time.min, ZoneInfo(zone)).astimezone(UTC)

        return sa.and_(
            sa.true() if days.first == date.min else column >= begin(days.first),
            sa.true() if days.last == date.max else column < begin(days.last + DAY),
        )

    def _read_loaded(self, connection: sa.Connection) -> dict[date, str]:
        if not self._exists(connection, self.target):
            return {}
        if self._exists(connection, self.loaded):
            return {row.day: row.content for row in connection.execute(self.loaded.select())}
        if not self.adopts:
            raise DaylakeError(
                f"{self.name} exists, and daylake did not make it ({self.setting}). Rename or drop it."
            )
        return {}

    def replace(self, rows: TableFiles, contents: Mapping[date, str]) -> None:
        is_personal = any(column.personal for column in self.table.columns)
        with connect(self.url, self.setting, f"load {self.name}", is_personal=is_personal) as connection:
            self._prepare(connection)
            for window in to_ranges(contents):
                connection.execute(self.target.delete().where(self._match_days(window)))
                connection.execute(
                    self.loaded.delete().where(self.loaded.c.day.between(window.first, window.last))
                )
            with DuckDBEngine.connect({"wanted": rows}, self.memory_mb) as reader:
                found = reader.sql(f"select {list_flat(self.table.columns)} from wanted")
                self._insert(connection, found.to_arrow_reader(BATCH_ROWS))
            connection.execute(self.loaded.delete().where(self.loaded.c.day == SHAPE_DAY))
            noted = {day: content for day, content in contents.items() if content != "0"} | {
                SHAPE_DAY: self.shape
            }
            connection.execute(self.loaded.insert(), [{"day": day, "content": c} for day, c in noted.items()])

    def _prepare(self, connection: sa.Connection) -> None:
        """Make the tables. With other columns, our own is made anew, and an adopted one gains them."""
        if connection.dialect.name == "postgresql":
            # A load from another host must wait, or both would delete nothing and insert. Readers go on.
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(self.name))))
        if not self.adopts and self._read_loaded(connection).get(SHAPE_DAY, self.shape) != self.shape:
            self.target.drop(connection)
        is_new = not self._exists(connection, self.target)
        self.loaded.create(connection, checkfirst=True)
        if is_new:
            connection.execute(self.loaded.delete())
            self.target.create(connection)
        present = {
            one["name"].lower()
            for one in sa.inspect(connection).get_columns(self.target.name, self.target.schema)
        }
        table = connection.dialect.identifier_preparer.format_table(self.target)
        for column in self.target.columns:
            if column.name.lower() not in present:
                connection.exec_driver_sql(
                    f"alter table {table} add {sa.schema.CreateColumn(column).compile(connection)}"
                )

    @staticmethod
    def _exists(connection: sa.Connection, table: sa.Table) -> bool:
        return sa.inspect(connection).has_table(table.name, table.schema)

    def _insert(self, connection: sa.Connection, batches: Iterable[pa.RecordBatch]) -> None:
        if connection.dialect.driver != "psycopg" or any(c.type == "binary" for c in self.table.columns):
            for batch in batches:
                connection.execute(self.target.insert(), batch.to_pylist())
            return
        names = connection.dialect.identifier_preparer
        columns = ", ".join(names.format_column(column) for column in self.target.columns)
        cursor: Any = connection.connection.cursor()
        with cursor.copy(
            f"copy {names.format_table(self.target)} ({columns}) from stdin (format csv)"
        ) as copy:
            for batch in batches:
                text = io.BytesIO()
                pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
                copy.write(text.getvalue())

"""A table in a SQL database as the destination of an export."""

import hashlib
import io
import logging
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, date, datetime, time
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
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
_MYSQL = ("mysql", "mariadb")
_COLUMN_IN_USE = ("2BP01", "0A000")
"""PostgreSQL's SQLSTATE when a view reads a column that is dropped, or that is given another type."""

log = logging.getLogger(__name__)


def _sql_type(column: Column) -> sa.types.TypeEngine[Any]:
    if column.type.startswith("decimal"):
        precision, scale = map(int, column.type.removeprefix("decimal(").rstrip(")").split(","))
        return sa.Numeric(precision, scale)
    text = sa.UnicodeText().with_variant(sa.NVARCHAR(None), "mssql")
    types: dict[str, sa.types.TypeEngine[Any]] = {
        "string": text.with_variant(mysql.LONGTEXT(), *_MYSQL),
        "long": sa.BigInteger(),
        "double": sa.Double(),
        "boolean": sa.Boolean(),
        "date": sa.Date(),
        # By default MySQL rounds to seconds, which can move a row to the next day.
        "timestamp": sa.DateTime(timezone=True).with_variant(mysql.DATETIME(fsp=6), *_MYSQL),
        "binary": sa.LargeBinary().with_variant(mysql.LONGBLOB(), *_MYSQL),
    }
    return types.get(column.type, types["string"])


class SqlWarehouse:
    """A copy of a table in a SQL database, beside a table that lists the days loaded."""

    def __init__(self, url: str, setting: str, name: str, table: Table, memory_mb: int, adopts: bool) -> None:
        """Describe the copy. Only with `adopts` may its table be one that someone else has made."""
        self.url, self.setting, self.name, self.memory_mb = parse_url(url, setting), setting, name, memory_mb
        self.table, self.adopts = table, adopts
        self.is_mysql = self.url.get_backend_name() in _MYSQL
        shape = table.shape if table.day_zone else table.shape[0]
        if self.is_mysql and not adopts:
            # A copy from a release whose texts held 64 KB is made anew.
            shape = shape, "longtext"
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
        spare = f"daylake_{hashlib.sha256(name.encode()).hexdigest()[:16]}"
        self.successor = self.target.to_metadata(self.tables, name=f"{spare}_new")
        self.retired = sa.Table(f"{spare}_old", self.tables)

    def read_contents(self) -> Mapping[date, str]:
        """Return the content that each loaded day was noted with. No day matches if the columns changed."""
        with connect(self.url, self.setting, f"read {self.name}") as connection:
            held = self._read_loaded(connection)
        if held.pop(SHAPE_DAY, self.shape) != self.shape:
            held |= dict.fromkeys(held.keys() - {OWNER_DAY}, "other columns")
        return held

    def empty(self) -> bool:
        """Delete the rows that daylake loaded. Return False if it cannot tell them from anyone else's."""
        with connect(self.url, self.setting, f"empty {self.name}", is_personal=True) as connection:
            self._begin(connection)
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
        """Replace the days in `contents` by these rows, all or nothing."""
        is_personal = any(column.personal for column in self.table.columns)
        with connect(self.url, self.setting, f"load {self.name}", is_personal=is_personal) as connection:
            self._begin(connection)
            into = self._prepare(connection)
            for window in to_ranges(contents):
                if into is self.target:
                    connection.execute(self.target.delete().where(self._match_days(window)))
            with DuckDBEngine.connect({"wanted": rows}, self.memory_mb) as reader:
                found = reader.sql(f"select {list_flat(self.table.columns)} from wanted")
                self._insert(connection, into, found.to_arrow_reader(BATCH_ROWS))
            if into is self.successor:
                self._swap(connection)
            for window in to_ranges(contents):
                connection.execute(
                    self.loaded.delete().where(self.loaded.c.day.between(window.first, window.last))
                )
            connection.execute(self.loaded.delete().where(self.loaded.c.day == SHAPE_DAY))
            noted = {day: content for day, content in contents.items() if content != "0"} | {
                SHAPE_DAY: self.shape
            }
            connection.execute(self.loaded.insert(), [{"day": day, "content": c} for day, c in noted.items()])

    def _begin(self, connection: sa.Connection) -> None:
        """Wait for any other writer, and set the connection up for writing."""
        if connection.dialect.name == "postgresql":
            # A load from another host must wait, or both would delete nothing and insert. Readers go on.
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(self.name))))
        elif self.is_mysql:
            connection.execute(sa.select(sa.func.get_lock(self.successor.name, 365 * 86_400)))
            # Otherwise a server may cut a value off, or turn its letters into "?", with no error.
            connection.exec_driver_sql(
                "set sql_mode = concat_ws(',', nullif(@@sql_mode, ''), 'STRICT_ALL_TABLES')"
            )
            # An interrupted load may have left these, with rows that an erasure must reach.
            for table in (self.successor, self.retired):
                table.drop(connection, checkfirst=True)

    def _prepare(self, connection: sa.Connection) -> sa.Table:
        """Give the tables their columns, and return the one to load. An adopted one never loses any."""
        is_changed = (
            not self.adopts and self._read_loaded(connection).get(SHAPE_DAY, self.shape) != self.shape
        )
        if is_changed:
            if self.is_mysql:
                # MySQL cannot roll back a change of columns, so the rows go to another table first.
                self._create(connection, self.successor)
                return self.successor
            # On SQLite this also opens the transaction, which a `drop` does not.
            connection.execute(self.target.delete())
            if connection.dialect.name == "postgresql":
                self._alter(connection)
            else:
                self.target.drop(connection)
        is_new = not self._exists(connection, self.target)
        self.loaded.create(connection, checkfirst=True)
        if is_new:
            connection.execute(self.loaded.delete())
            self._create(connection, self.target)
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
        for index in self.target.indexes if is_changed and not is_new else ():
            connection.execute(sa.schema.CreateIndex(index, if_not_exists=True))
        return self.target

    def _create(self, connection: sa.Connection, table: sa.Table) -> None:
        table.create(connection)
        if self.is_mysql:
            options = sa.inspect(connection).get_table_options(table.name, table.schema)
            if options.get(f"{connection.dialect.name}_default charset") != "utf8mb4":
                name = connection.dialect.identifier_preparer.format_table(table)
                connection.exec_driver_sql(f"alter table {name} convert to character set utf8mb4")

    def _alter(self, connection: sa.Connection) -> None:
        """Drop and retype columns in PostgreSQL's emptied table, so that it keeps its grants and views."""
        names, dialect = connection.dialect.identifier_preparer, connection.dialect
        for old in sa.inspect(connection).get_columns(self.target.name, self.target.schema):
            if (new := self.target.columns.get(old["name"])) is None:
                change = f"drop column {names.quote(old['name'])}"
            elif (kind := new.type.compile(dialect)) != old["type"].compile(dialect):
                change = f"alter column {names.quote(new.name)} type {kind} using null"
            else:
                continue
            try:
                connection.exec_driver_sql(f"alter table {names.format_table(self.target)} {change}")
            except sa.exc.DBAPIError as error:
                found = getattr(error.orig, "diag", None)
                if not found or found.sqlstate not in _COLUMN_IN_USE:
                    raise
                raise DaylakeError(
                    f"The column {old['name']} of {self.name} is gone or has another type, but "
                    f"{found.message_detail} ({self.setting}). The copy was left as it is. "
                    "Drop what depends on the column, run again, and then make it anew."
                ) from None

    def _swap(self, connection: sa.Connection) -> None:
        """Put the loaded successor in the place of MySQL's table, in one step for its readers."""
        # The rename commits. If the load ends there, this mark makes the next one start again.
        connection.execute(
            self.loaded.update().where(self.loaded.c.day == SHAPE_DAY).values(content="unknown")
        )
        tables = self.target, self.successor, self.retired
        target, successor, retired = map(connection.dialect.identifier_preparer.format_table, tables)
        connection.exec_driver_sql(f"rename table {target} to {retired}, {successor} to {target}")
        self.retired.drop(connection)

    @staticmethod
    def _exists(connection: sa.Connection, table: sa.Table) -> bool:
        return sa.inspect(connection).has_table(table.name, table.schema)

    def _keep_finite(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield the batches with null for each infinity and NaN, and warn of how many there were."""
        lost = 0
        for batch in batches:
            columns = [
                pc.if_else(pc.is_finite(one), one, None) if pa.types.is_floating(one.type) else one
                for one in batch.columns
            ]
            lost += sum(one.null_count for one in columns) - sum(one.null_count for one in batch.columns)
            yield pa.record_batch(columns, batch.schema.names)
        if lost:
            log.warning("%s: %d values are null, as the database has no infinity or NaN", self.name, lost)

    def _insert(self, connection: sa.Connection, into: sa.Table, batches: Iterable[pa.RecordBatch]) -> None:
        if self.is_mysql or connection.dialect.name == "mssql":
            batches = self._keep_finite(batches)
        if connection.dialect.driver != "psycopg" or any(c.type == "binary" for c in self.table.columns):
            for batch in batches:
                connection.execute(into.insert(), batch.to_pylist())
            return
        names = connection.dialect.identifier_preparer
        columns = ", ".join(names.format_column(column) for column in into.columns)
        cursor: Any = connection.connection.cursor()
        with cursor.copy(f"copy {names.format_table(into)} ({columns}) from stdin (format csv)") as copy:
            for batch in batches:
                text = io.BytesIO()
                pyarrow.csv.write_csv(batch, text, pyarrow.csv.WriteOptions(include_header=False))
                copy.write(text.getvalue())

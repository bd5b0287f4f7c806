"""A table in a SQL database as the destination of an export."""

import io
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import pyarrow as pa
import pyarrow.csv
import sqlalchemy as sa

from daylake.engines.duckdb import connect as read_rows
from daylake.services.databases import connect, parse_url
from daylake.tables.days import to_ranges
from daylake.tables.declarations import Column, Table, TableFiles

BATCH_ROWS = 50_000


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
        "timestamp": sa.DateTime(timezone=True),
    }
    return types[column.type]


class SqlWarehouse:
    def __init__(self, url: str, setting: str, name: str, table: Table, memory_mb: int) -> None:
        assert table.day
        self.url, self.setting, self.name, self.memory_mb = parse_url(url, setting), setting, name, memory_mb
        schema, _, short = name.rpartition(".")
        self.tables = sa.MetaData(schema=schema or None)
        columns = [sa.Column(c.name, _sql_type(c), index=c.name == table.day) for c in table.columns]
        self.target = sa.Table(short, self.tables, *columns)
        self.day = self.target.c[table.day]
        self.loaded = sa.Table(
            f"{short}_loaded_days",
            self.tables,
            sa.Column("day", sa.Date, primary_key=True),
            sa.Column("content", sa.String(20)),
        )

    def read_contents(self) -> Mapping[date, str]:
        with connect(self.url, self.setting, f"read {self.name}") as connection:
            if not self._exists(connection, self.target) or not self._exists(connection, self.loaded):
                return {}
            return {row.day: row.content for row in connection.execute(self.loaded.select())}

    def replace(self, rows: TableFiles, contents: Mapping[date, str]) -> None:
        with connect(self.url, self.setting, f"load {self.name}") as connection:
            is_new = not self._exists(connection, self.target)
            self.tables.create_all(connection)
            if is_new:
                connection.execute(self.loaded.delete())
            if connection.dialect.name == "postgresql":
                # A load from another host must wait, or both would delete nothing and insert. Readers go on.
                name = connection.dialect.identifier_preparer.format_table(self.loaded)
                connection.exec_driver_sql(f"lock table {name} in exclusive mode")
            for window in to_ranges(contents):
                connection.execute(self.target.delete().where(self.day.between(window.first, window.last)))
                connection.execute(
                    self.loaded.delete().where(self.loaded.c.day.between(window.first, window.last))
                )
            with read_rows({"wanted": rows}, self.memory_mb) as reader:
                self._insert(connection, reader.sql("from wanted").to_arrow_reader(BATCH_ROWS))
            connection.execute(
                self.loaded.insert(), [{"day": day, "content": c} for day, c in contents.items()]
            )

    @staticmethod
    def _exists(connection: sa.Connection, table: sa.Table) -> bool:
        return sa.inspect(connection).has_table(table.name, table.schema)

    def _insert(self, connection: sa.Connection, batches: Iterable[pa.RecordBatch]) -> None:
        if connection.dialect.driver != "psycopg":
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

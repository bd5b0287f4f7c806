"""Running queries on one snapshot of a user's database, and taking their rows as Arrow tables."""

import threading
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from daylake.errors import DaylakeError
from daylake.ingest.database_queries import bind, can_wrap, narrow
from daylake.ingest.database_values import convert_objects, require_distinct
from daylake.ingest.listing import SourceFile
from daylake.services.databases import connect, explain_failure, find_sqlite_file

BATCH_ROWS = 20_000
_POSTGRES_OUTPUT = (
    "client_encoding = utf8",
    "datestyle = iso",
    "intervalstyle = iso_8601",
    "extra_float_digits = 3",
)
"""These fix how PostgreSQL writes values, whatever the server's own settings."""


def stamp_sqlite(url: sa.URL, setting: str) -> str | None:
    """Return text that changes when a SQLite file does, or None for a server."""
    if (path := find_sqlite_file(url)) is None:
        return None
    if not path.is_file():
        raise DaylakeError(f"The setting {setting} names the SQLite file {path}, which does not exist.")
    journal = path.with_name(f"{path.name}-wal")
    files = [path, journal] if journal.exists() and journal.stat().st_size else [path]
    return " ".join(SourceFile(file.name, file).stamp() for file in files)


class DatabaseSnapshot:
    """The database at one moment, for several queries that take turns."""

    def __init__(self, connection: sa.Connection, setting: str, seconds: int, is_personal: bool) -> None:
        self._connection, self._setting, self._lock = connection, setting, threading.Lock()
        self._kind, self._driver = connection.dialect.name, connection.dialect.driver
        self._seconds, self._is_personal = seconds, is_personal
        self._failure: DaylakeError | None = None

    def quote(self, name: str) -> str:
        """Return a column's name as this database's SQL writes it."""
        return self._connection.dialect.identifier_preparer.quote_identifier(name).replace("%%", "%")

    def can_narrow(self, query: str) -> bool:
        """Return whether `read` can take `columns` or a `condition` for this query."""
        return can_wrap(query, self._kind)

    def read(
        self,
        what: str,
        query: str,
        columns: str = "*",
        condition: str | None = None,
        parameters: Mapping[str, object] | None = None,
    ) -> Generator[pa.Table, None, None]:
        """Yield the `columns` of the query's rows that meet `condition`, as one table or more.

        The query and the condition may name `parameters` as `:name`. Errors call the rows `what`.
        No other query runs until this one has been read to its end, or closed.
        """
        statement, engine = narrow(query, self._kind, columns, condition), self._connection.engine
        with self._lock:
            # After a failed query, some servers answer no other.
            if self._failure:
                raise self._failure
            try:
                with explain_failure(engine, self._setting, f"read {what}", self._is_personal):
                    if self._driver != "psycopg":
                        yield from self._fetch(what, bind(statement, self._kind, parameters or {}))
                    elif self.can_narrow(query):
                        from daylake.ingest.database_postgres import read_postgres

                        yield from read_postgres(
                            self._connection, what, statement, parameters or {}, self._seconds
                        )
                    else:
                        raise DaylakeError(f"The query for {what} is not a SELECT.")
            except DaylakeError as error:
                self._failure = error
                raise

    def _fetch(self, what: str, statement: sa.TextClause) -> Iterator[pa.Table]:
        is_sqlite = self._kind == "sqlite"
        options = {} if is_sqlite else {"yield_per": BATCH_ROWS}
        with self._connection.execute(statement, execution_options=options) as result:
            if not result.returns_rows:
                raise DaylakeError(f"The query for {what} is not a SELECT.")
            require_distinct(what, names := list(result.keys()))
            conversions: list[Any] = [convert_objects] * len(names)
            if self._driver == "pymysql":
                from daylake.ingest.database_mysql import choose_conversions

                conversions = choose_conversions(result.cursor)
            # SQLite's cursor streams by itself, and its plain tuples cost half of SQLAlchemy's rows.
            fetch: Any = result.cursor.fetchmany if is_sqlite else result.fetchmany
            rows = fetch(BATCH_ROWS)
            while True:
                values = zip(*rows, strict=True) if rows else [()] * len(names)
                yield pa.table(
                    [convert(one) for convert, one in zip(conversions, values, strict=True)], names
                )
                if not (rows := fetch(BATCH_ROWS)):
                    return


@contextmanager
def open_database(
    url: sa.URL, setting: str, seconds: int = 900, is_personal: bool = False
) -> Iterator[DatabaseSnapshot]:
    """Open a snapshot of the database. `seconds` limits each wait for the server."""
    if url.drivername == "postgresql+psycopg2":
        url = url.set(drivername="postgresql+psycopg")
    with connect(url, setting, "read the database", seconds) as connection:
        run, kind = connection.exec_driver_sql, connection.dialect.name
        if kind == "postgresql":
            run("set transaction isolation level repeatable read, read only")
            for choice in (*_POSTGRES_OUTPUT, f"lock_timeout = '{seconds}s'"):
                run(f"set local {choice}")
        elif kind in ("mysql", "mariadb"):
            # In any other zone, two instants can be written alike.
            run("set time_zone = '+00:00'")
            run("set transaction isolation level repeatable read")
            run("start transaction with consistent snapshot, read only")
        elif kind == "sqlite":
            run("begin")
        elif kind == "mssql":
            # The level cannot change inside the transaction that the driver has begun.
            run("commit; set transaction isolation level snapshot; begin transaction")
        if connection.dialect.driver == "pymysql":
            driver: Any = connection.connection.driver_connection
            driver.decoders = {}
        yield DatabaseSnapshot(connection, setting, seconds, is_personal)
        # A connection that has been lost has already failed its query, which said why.
        with suppress(sa.exc.DBAPIError):
            connection.rollback()

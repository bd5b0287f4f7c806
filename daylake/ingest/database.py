"""Running a query on a user's database, and noticing cheaply that its result may have changed."""

import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

import pyarrow as pa
import sqlalchemy as sa

from daylake.errors import DaylakeError
from daylake.ingest.database_queries import can_wrap, compose
from daylake.ingest.listing import SourceFile
from daylake.services.databases import connect, explain_failure, find_sqlite_file

BATCH_ROWS = 10_000
TIMEOUT_SECONDS = 900

Columns = dict[str, Sequence[Any]]
"""Each column's values, as the driver gives them."""


def stamp_sqlite(url: sa.URL, setting: str) -> str | None:
    """Text that changes when a SQLite file does. None for a server."""
    if (path := find_sqlite_file(url)) is None:
        return None
    if not path.is_file():
        raise DaylakeError(f"The setting {setting} names the SQLite file {path}, which does not exist.")
    journal = path.with_name(f"{path.name}-wal")
    files = [path, journal] if journal.exists() and journal.stat().st_size else [path]
    return " ".join(SourceFile(file.name, file).stamp() for file in files)


class DatabaseSnapshot:
    """The database at one moment, for several queries that take turns."""

    def __init__(self, connection: sa.Connection, setting: str, is_personal: bool) -> None:
        self._connection, self._setting, self._lock = connection, setting, threading.Lock()
        self._is_personal = is_personal
        self._failure: DaylakeError | None = None

    def quote(self, name: str) -> str:
        """Return a column's name as this database's SQL writes it."""
        return self._connection.dialect.identifier_preparer.quote_identifier(name).replace("%%", "%")

    def can_narrow(self, query: str) -> bool:
        """Return whether `read` can take `columns` or a `condition` for this query."""
        return can_wrap(query, self._connection.dialect.name)

    def read(
        self,
        what: str,
        query: str,
        columns: str = "*",
        condition: str | None = None,
        parameters: Mapping[str, object] | None = None,
    ) -> Iterator[pa.Table]:
        """Yield the `columns` of the query's rows that meet `condition`, as one table or more.

        The query and the condition may name `parameters` as `:name`. Errors call the rows `what`.
        """
        statement = compose(query, self._connection.dialect.name, columns, condition, parameters or {})
        for batch in self.stream(what, statement, keeps_case=True):
            yield pa.table({name: _to_array(values) for name, values in batch.items()})

    def stream(
        self, what: str, statement: sa.TextClause, keeps_case: bool = False
    ) -> Generator[Columns, None, None]:
        """The last batch is empty, so there is always one to take the names from."""
        is_sqlite = self._connection.dialect.name == "sqlite"
        with self._lock:
            # After a failed query, some servers answer no other.
            if self._failure:
                raise self._failure
            try:
                with (
                    explain_failure(
                        self._connection.engine, self._setting, f"read {what}", self._is_personal
                    ),
                    self._connection.execute(
                        statement, execution_options={} if is_sqlite else {"yield_per": BATCH_ROWS}
                    ) as result,
                ):
                    if not result.returns_rows:
                        raise DaylakeError(f"The query for {what} is not a SELECT.")
                    names = [name if keeps_case else name.lower() for name in list(result.keys())]
                    _require_distinct(what, names)
                    # SQLite's cursor streams by itself, and its plain tuples cost half of SQLAlchemy's rows.
                    fetch: Any = result.cursor.fetchmany if is_sqlite else result.fetchmany
                    while rows := fetch(BATCH_ROWS):
                        yield dict(zip(names, zip(*rows, strict=True), strict=True))
            except DaylakeError as error:
                self._failure = error
                raise
        yield dict.fromkeys(names, ())


@contextmanager
def open_database(
    url: sa.URL, setting: str, seconds: int = TIMEOUT_SECONDS, is_personal: bool = False
) -> Iterator[DatabaseSnapshot]:
    """SQL Server gives a snapshot only where its owner has allowed them. Elsewhere each query has its own."""
    with connect(url, setting, "read the database", seconds) as connection:
        run, kind = connection.exec_driver_sql, connection.dialect.name
        if kind == "postgresql":
            run("set transaction isolation level repeatable read, read only")
            run(f"set local statement_timeout = {seconds * 1000}")
        elif kind in ("mysql", "mariadb"):
            run("set transaction isolation level repeatable read")
            run("start transaction with consistent snapshot, read only")
        elif kind == "sqlite":
            run("begin")
        elif kind == "mssql" and run(_ALLOWS_SNAPSHOTS).scalar() == 1:
            # The level cannot change inside the transaction that the driver has begun.
            run("commit; set transaction isolation level snapshot; begin transaction")
        if connection.dialect.driver == "psycopg":
            _forgive_infinity(connection.connection.driver_connection)
        yield DatabaseSnapshot(connection, setting, is_personal)


_ALLOWS_SNAPSHOTS = "select snapshot_isolation_state from sys.databases where name = db_name()"


def _forgive_infinity(connection: Any) -> None:
    """A date that Python cannot hold is null, and fails no other row."""
    import psycopg
    from psycopg.types import datetime as loaders

    def forgive(base: Any) -> type:
        def load(self: Any, data: Any) -> Any:
            try:
                return base.load(self, data)
            except psycopg.DataError:
                return None

        return type(base.__name__, (base,), {"load": load})

    bases = {
        "date": loaders.DateLoader,
        "timestamp": loaders.TimestampLoader,
        "timestamptz": loaders.TimestamptzLoader,
    }
    for name, base in bases.items():
        connection.adapters.register_loader(name, forgive(base))


def select_from(url: sa.URL, columns: str, query: str, condition: str = "1 = 1") -> str:
    """A query on the user's. T-SQL takes no WITH or ORDER BY inside a subquery, so there they are moved."""
    query, head = query.strip().rstrip(";"), ""
    if url.get_backend_name() == "mssql":
        import sqlglot

        with suppress(sqlglot.ParseError):
            parsed = sqlglot.parse_one(query, dialect="tsql")
            if not parsed.args.get("limit") and not parsed.args.get("offset"):
                parsed.set("order", None)
            tables = parsed.args.get("with_")
            head = f"{tables.pop().sql(dialect='tsql')} " if tables else ""
            query = parsed.sql(dialect="tsql")
    return f"{head}select {columns} from ({query}\n) as extracted where {condition}"


def write_text(value: object) -> str | None:
    """Any driver's value. Sixteen bytes are a UUID, and MySQL's zero date is no date."""
    if isinstance(value, bytes):
        is_text = value.isascii() and value.decode().isprintable()
        return value.decode() if is_text else str(UUID(bytes=value)) if len(value) == 16 else value.hex()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return (
        None if value is None or (isinstance(value, str) and value.startswith("0000-00-00")) else str(value)
    )


def _require_distinct(what: str, names: Sequence[str]) -> None:
    lowered = [name.lower() for name in names]
    if repeated := sorted({name for name in lowered if lowered.count(name) > 1}):
        raise DaylakeError(
            f"The query for {what} has more than one column named {', '.join(repeated)}. "
            "Select each column under a name of its own."
        )


def _to_array(values: Sequence[Any]) -> pa.Array:
    """Values of several kinds, as SQLite allows, or of one that a table cannot hold, become text."""
    try:
        array = pa.array(values)
    except (pa.ArrowException, OverflowError, TypeError):
        array = None
    kinds = (pa.types.is_nested, pa.types.is_duration, pa.types.is_decimal256)
    if (
        array is None
        or isinstance(array.type, pa.BaseExtensionType)
        or any(test(array.type) for test in kinds)
    ):
        return pa.array([*map(write_text, values)], pa.string())
    return array.cast(pa.decimal128(38, array.type.scale)) if pa.types.is_decimal(array.type) else array

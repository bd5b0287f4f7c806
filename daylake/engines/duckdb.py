"""The default engine: DuckDB in memory, with no database file and no downloaded extension."""

import os
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import duckdb

from daylake.errors import DaylakeError
from daylake.storage.folders import fetch_files
from daylake.storage.snapshots import PeriodFiles
from daylake.storage.staging import PERIOD, StageRequest
from daylake.tables.audits import Results
from daylake.tables.declarations import Column, TableFiles
from daylake.tables.sql import cast, identifier, literal, name_type, render, select_nothing, within
from daylake.tables.types import respell_type

if TYPE_CHECKING:
    import pyarrow as pa

_TYPES = {
    **dict.fromkeys(["varchar", "uuid", "enum", "json", "time", '"null"'], "string"),
    **dict.fromkeys(["tinyint", "smallint", "integer", "bigint", "hugeint"], "long"),
    **dict.fromkeys(["utinyint", "usmallint", "uinteger"], "long"),
    **dict.fromkeys(["timestamp", "timestamp with time zone"], "timestamp"),
    **dict.fromkeys(["timestamp_s", "timestamp_ms", "timestamp_ns"], "timestamp"),
    **{"ubigint": "decimal(20,0)", "float": "double", "double": "double"},
    **{"boolean": "boolean", "date": "date", "blob": "binary"},
}  # fmt: skip
CELLS_PER_MB = 10_000
"""A batch is audited in memory if it has at most this many values for each megabyte of `memory_mb`."""
SHARED_MB = 4_000
_STARTING = threading.Lock()
_HELD = "daylake_held"
_QUIET = "set enable_progress_bar = false"
_ENGINES: "WeakValueDictionary[int, DuckDBEngine]" = WeakValueDictionary()


class DuckDBEngine:
    """The default engine, which runs SQL over Parquet files in this process."""

    writes_to_storage = False

    def __init__(self, connection: duckdb.DuckDBPyConnection, memory_mb: int) -> None:
        self.connection, self.memory_mb, self.is_stopped = connection, memory_mb, False
        _ENGINES[id(self)] = self

    @classmethod
    @contextmanager
    def share(cls) -> Iterator["DuckDBEngine"]:
        """Yield a session of this process's engine for small jobs.

        It computes in the thread that calls it, and never spills, so nothing that it sees reaches the disk.
        """
        with _STARTING:
            _, engine = _start_shared(os.getpid())
        with engine.connection.cursor() as cursor:
            cursor.execute(_QUIET)
            yield cls(cursor, SHARED_MB)

    @staticmethod
    @contextmanager
    def connect(
        tables: Mapping[str, TableFiles], memory_mb: int, timezone: str | None = None
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        """Yield a connection to a new engine, which can read these rows and no other file."""
        tables = {name: one for files in tables.values() for name, one in files.inputs.items()} | dict(tables)
        # In the home's cache, erasure and upkeep find what a killed query has spilled.
        cache = next((files.cache for files in tables.values() if files.cache), None)
        if cache := cache if cache and os.access(cache.parent, os.W_OK) else None:
            cache.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as spill, open_duckdb(memory_mb, Path(spill)) as engine:
            for name, files in tables.items():
                engine.bind(name, files)
            paths = ", ".join(literal(path) for files in tables.values() for path in fetch_files(files))
            engine.connection.execute(
                f"set allowed_paths = [{paths}]; set enable_external_access = false; "
                f"set timezone = {literal(timezone or 'UTC')}; set lock_configuration = true"
            )
            yield engine.connection

    def open_session(self, name: str) -> "DuckDBEngine":
        """Return another connection to the same database, whose views are its own."""
        session = DuckDBEngine(self.connection.cursor(), self.memory_mb)
        session.fetch(f"attach ':memory:' as {identifier(name)}; use {identifier(name)}; {_QUIET}")
        return session

    def stop(self) -> None:
        """End the running query and every later one, as Ctrl-C would. Call it from another thread."""
        self.is_stopped = True
        self.connection.interrupt()

    def bind(self, name: str, files: TableFiles) -> None:
        """Make the rows readable under this name."""
        parts = [identifier(part) for part in name.split(".")]
        schema = f"create schema if not exists {parts[0]}; " if len(parts) > 1 else ""
        self.fetch(f"{schema}create or replace view {'.'.join(parts)} as {select_rows(files)}")

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        """Run SQL and return all its rows. Raise `KeyboardInterrupt` if it is stopped or interrupted."""
        try:
            if not self.is_stopped:
                return self.connection.execute(sql).fetchall()
        except duckdb.InterruptException:
            pass
        raise KeyboardInterrupt

    def describe(self, sql: str) -> list[Column]:
        """Return the query's columns, with the types in which they would be stored."""
        found = self.connection.sql(sql)
        return [
            Column(name, respell_type(str(kind), partial(_name_type, name)), native=_find_narrow(str(kind)))
            for name, kind in zip(found.columns, found.types, strict=True)
        ]

    def stage(self, request: StageRequest, folder: str) -> tuple[PeriodFiles, Results]:
        """Write the query's rows into the folder, and return the files and the audit queries' results.

        Rows that are expected to fit in memory are audited there first, and then only the files that the
        request's `arrange` wants are written.
        """
        self.fetch(f"set timezone = {literal(request.timezone)}")
        for name, files in request.inputs.items():
            self.bind(name, files)
        query, table, written = request.query, request.table, dict[str, dict[str, int]]()
        cells = (request.expected_rows or 0) * len(table.columns)
        if query and request.expected_rows is not None and cells <= self.memory_mb * CELLS_PER_MB:
            wanted = "true" if request.days is None else within(table.day_sql, request.days)
            self.fetch(f"create or replace temp table {_HELD} as {query}")
            self.fetch(
                f"create or replace view staged as select * exclude ({PERIOD}) from {_HELD} where {wanted}"
            )
            results = self._audit(request)
            years, unchanged = (", ".join(map(literal, ["", *one])) for one in request.arrange(results))
            period = f"if({PERIOD}[:4] in ({years}) and {PERIOD}[5] = '-', {PERIOD}[:4], {PERIOD})"
            rows = f"select * replace ({period} as {PERIOD}) from {_HELD} where {period} not in ({unchanged})"
            return self._write(rows, folder), results
        if query:
            written = self._write(query, folder)
            paths = tuple(path for group in written.values() for path in group)
            self.bind("staged", TableFiles(table, paths, request.days))
        return written, self._audit(request)

    def release(self) -> None:
        """Free the memory of the rows that were last staged."""
        self.connection.execute(f"drop table if exists {_HELD}")

    def _audit(self, request: StageRequest) -> Results:
        return {name: self.fetch(sql) for name, sql in request.audit_queries.items()}

    def _write(self, query: str, folder: str) -> dict[str, dict[str, int]]:
        written: dict[str, dict[str, int]] = {}
        options = f"format parquet, partition_by ({PERIOD}), write_bloom_filter false, return_stats"
        for file in self._copy(f"copy ({query}) to {literal(folder)} ({options})", folder):
            written.setdefault(file["partition_keys"][PERIOD], {})[file["filename"]] = file["count"]
        return written

    def _copy(self, statement: str, folder: str) -> list[dict[str, Any]]:
        """Run a COPY statement, and return a record for each file that it wrote.

        If memory runs out, it is tried again on one thread. Threads that each count on the same free memory
        can run out of it, where one alone would spill.
        """
        try:
            rows = self.fetch(statement)
        except duckdb.OutOfMemoryException:
            shutil.rmtree(folder, ignore_errors=True)
            self.fetch("set threads = 1")
            try:
                rows = self.fetch(statement)
            finally:
                self.connection.cursor().execute("reset threads")
        names = [column[0] for column in self.connection.description]
        return [dict(zip(names, row, strict=True)) for row in rows]


def interrupt_queries() -> None:
    """End the queries of every engine, and that of the default connection, which users' functions may use.

    A signal handler must call this. DuckDB notices the handler's exception, but then waits for its other
    threads.
    """
    engines = [engine for reference in _ENGINES.valuerefs() if (engine := reference())]
    for interrupt in [duckdb.interrupt, *(engine.connection.interrupt for engine in engines)]:
        with suppress(duckdb.Error):
            interrupt()


def select_rows(files: TableFiles) -> str:
    """Return the query that reads these files."""
    columns, empty = files.table.columns, select_nothing(files.table)
    if not (columns if files.table.is_view else files.paths):
        return empty
    paths = ", ".join(map(literal, fetch_files(files)))
    typed = ", ".join(cast(identifier(column.name), column) for column in columns)
    if files.table.is_view:
        query = f"select * from (select {typed} from ({render(files.table.sql or '', {})}))"
    elif files.hive_keys is None:
        # A file that is shared with another table may have more columns.
        named = ", ".join(map(_read_column, columns))
        query = f"select {named} from read_parquet([{paths}], hive_partitioning = false)"
    elif not files.hive_keys:
        # Each file is cast by itself. A union would first turn one file's `true` into another's 1.
        pairs = ((literal(column.name), literal(name_type(column.type))) for column in columns)
        schema = ", ".join(
            f"{name}: {{name: {name}, type: {kind}, default_value: null}}" for name, kind in pairs
        )
        query = f"select * from read_parquet([{paths}], schema = map {{{schema}}}, hive_partitioning = false)"
    else:
        hive = "hive_partitioning = true, hive_types_autocast = false"
        # The files that are read may all lack a column that others have.
        rows = f"{empty} union all by name from read_parquet([{paths}], union_by_name = true, {hive})"
        query = f"select {typed} from ({rows})"
    return query if files.days is None else f"{query} where {within(files.table.day_sql, files.days)}"


def _read_column(column: Column) -> str:
    """Return SQL that selects a file's column. Spark's older timestamps have no zone, and are read as UTC."""
    name = identifier(column.name)
    if column.type != "timestamp":
        return name
    in_utc = f"timezone('UTC', cast({name} as timestamp))"
    return cast(f"if(typeof({name}) = 'TIMESTAMP WITH TIME ZONE', {name}, {in_utc})", column)


def _find_narrow(kind: str) -> str:
    narrow = ("TINYINT", "SMALLINT", "INTEGER", "HUGEINT", "FLOAT", "TIMESTAMP", "TIME", "UUID", "JSON")
    return kind if kind in narrow else ""


def _name_type(column: str, kind: str) -> str:
    kind = kind.lower()
    if kind.startswith("decimal"):
        return kind.replace(" ", "")
    if (stored := _TYPES.get(kind.partition("(")[0])) is None:
        raise DaylakeError(
            f"its column {column} is of the type {kind.partition('(')[0]}, which a table cannot hold; "
            "take it apart, or turn it into a number or text"
        )
    return stored


@contextmanager
def open_duckdb(memory_mb: int, spill: Path | None, threads: int | None = None) -> Iterator[DuckDBEngine]:
    """Yield a new engine that may use `memory_mb` of memory, and spills the rest into the folder `spill`.

    If `spill` is None, nothing that the engine sees is spilled to disk.
    """
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "memory_limit": f"{memory_mb}MB",
        # Each thread holds this many rows before it writes them, and cannot spill them.
        "partitioned_write_flush_threshold": memory_mb * 120,
        "temp_directory": str(spill or ""),
    }
    if threads:
        config["threads"] = threads
    with duckdb.connect(config=config) as connection:
        connection.execute(f"set global timezone = 'UTC'; {_QUIET}")
        yield DuckDBEngine(connection, memory_mb)


@lru_cache
def _start_shared(process: int) -> tuple[object, DuckDBEngine]:
    """Start the shared engine of the process with this id, so that a forked process gets its own.

    The context manager is returned with the engine, since dropping it would close the engine.
    """
    opener = open_duckdb(SHARED_MB, None, threads=1)
    engine = opener.__enter__()
    engine.fetch("set global enable_external_file_cache = false")
    return opener, engine


def query_arrow(sql: str, **columns: "pa.Array") -> "pa.Table":
    """Return the rows of a query over the table `given`, which has these columns. It never spills."""
    import pyarrow as pa

    with DuckDBEngine.share() as engine:
        engine.connection.register("given", pa.table(columns))
        return engine.connection.sql(sql).to_arrow_table()


def explain_error(error: duckdb.Error) -> str:
    """Return DuckDB's message on one line, without its excerpt of our SQL.

    Running out of memory and an overflowing sum of integers get advice instead.
    """
    if isinstance(error, duckdb.OutOfMemoryException):
        return "it needs more memory than the setting memory_mb allows; raise that"
    if "INT128" in str(error) and "destination type INT64" in str(error):
        return "a sum of integers is too large for a bigint; cast it with ::decimal(38, 0)"
    return " ".join(str(error).partition("\n\nLINE")[0].split())

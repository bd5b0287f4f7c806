"""Reading tables: read-only SQL, and previews."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache
from itertools import accumulate

import duckdb

from daylake.engines.duckdb import DuckDBEngine, explain_error, open_duckdb, select_rows
from daylake.errors import DaylakeError
from daylake.storage.snapshots import Snapshot
from daylake.tables.days import to_ranges
from daylake.tables.declarations import TableFiles, choose_timezone
from daylake.tables.sql import identifier, literal
from daylake.tables.views import require_zone

LATEST_FILES, LATEST_ROWS = 5, 200_000
"""A preview reads no further file once it has this many files or rows, as it may have to download them."""
_KEPT_OPEN = ExitStack()


@contextmanager
def run_query(
    tables: Mapping[str, TableFiles], sql: str, memory_mb: int, list_names: Callable[[], Sequence[str]]
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Run one SELECT over the tables, and yield a cursor on its result.

    `list_names` gives the names of all tables, for `show tables` and for the error about an unknown table.
    """
    try:
        timezone = choose_timezone(files.table for files in tables.values())
        require_zone((files.table for files in tables.values()), timezone)
        with DuckDBEngine.connect(tables, memory_mb, timezone) as connection:
            statements = connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise DaylakeError("A query is one SELECT statement: the tables are read-only here.")
            # DuckDB's own list has only the tables of the current schema.
            if re.fullmatch(r"\s*(show|pragma)[\s_]*(show_)?tables\s*;?\s*", sql, re.IGNORECASE):
                sql = f"select unnest([{', '.join(map(literal, list_names()))}]) as name order by 1"
            yield connection.execute(sql)
    except duckdb.CatalogException as error:
        raise DaylakeError(
            f"{str(error).splitlines()[0]} The tables are: {', '.join(list_names())}."
        ) from None
    except duckdb.Error as error:
        raise DaylakeError(explain_error(error)) from None


def find_latest(snapshot: Snapshot) -> TableFiles:
    """Return enough of the table's latest files for a preview."""
    table, filled = snapshot.stored, snapshot.ledger.filled
    files = snapshot.files(
        to_ranges(filled[-(1 if table.files_by == "day" else 10) :]) if table.day else None
    )
    counts = {f"{snapshot.url}/{path}": n for found in snapshot.periods.values() for path, n in found.items()}
    totals = accumulate(counts.get(path, 0) for path in reversed(files.paths))
    return replace(files, paths=files.paths[-1 - sum(total < LATEST_ROWS for total in totals) :])


@cache
def _open_previewer(memory_mb: int) -> duckdb.DuckDBPyConnection:
    """Return this process's connection for previews, which keeps no file in its cache.

    It stays open, because starting DuckDB costs more than a preview does.
    """
    engine = _KEPT_OPEN.enter_context(open_duckdb(memory_mb, None, threads=1))
    engine.fetch("set global enable_external_file_cache = false")
    return engine.connection


def preview(files: TableFiles, memory_mb: int, limit: int = 10) -> tuple[list[str], list[tuple[object, ...]]]:
    """Return the names of the columns that are not personal, and the first rows of the latest days."""
    table = files.table
    if not table.shown_names:
        return [], []
    if files.hive_keys is not None:
        files = replace(files, paths=files.paths[-LATEST_FILES:])
    order = [f"{table.day_sql} desc"] if table.day else []
    order += map(identifier, table.key or table.shown_names[:3])
    shown = ", ".join(map(identifier, table.shown_names))
    with _open_previewer(memory_mb).cursor() as connection:
        rows = select_rows(files)
        found = connection.execute(f"select {shown} from ({rows}) order by {', '.join(order)} limit {limit}")
        return [column[0] for column in found.description], found.fetchall()

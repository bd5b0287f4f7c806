"""Reading tables: read-only SQL for `daylake query`, and DataFrames for `daylake.read`."""

import logging
import re
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from daylake.days import parse_window
from daylake.engines.embedded import open_embedded
from daylake.errors import DaylakeError
from daylake.pipeline import Pipeline
from daylake.project import Project
from daylake.sql import identifier, literal
from daylake.tables import Rows, Table

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def connect(tables: Mapping[str, Rows], memory_mb: int) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection that can read these rows and no other file."""
    with tempfile.TemporaryDirectory() as spill, open_embedded(memory_mb, Path(spill)) as engine:
        for name, rows in tables.items():
            engine.bind(name, rows)
        paths = ", ".join(literal(file) for rows in tables.values() for file in rows.fetch())
        engine.connection.execute(
            f"set allowed_paths = [{paths}]; set enable_external_access = false; "
            "set lock_configuration = true"
        )
        yield engine.connection


def find_mentioned(project: Project, sql: str) -> list[tuple[Pipeline, Table]]:
    """The tables that the query may read. Opening only those keeps small queries quick."""
    words = set(re.findall(r"\w+", sql.lower()))
    tables = project.list_tables()
    return [found for name, found in tables.items() if words >= set(name.split("."))] or [*tables.values()]


@contextmanager
def run_query(project: Project, sql: str) -> Iterator[duckdb.DuckDBPyConnection]:
    """A cursor on the result of one SELECT."""
    tables = {table.name: pipeline.rows(table) for pipeline, table in find_mentioned(project, sql)}
    try:
        with connect(tables, project.settings.memory_mb) as connection:
            statements = connection.extract_statements(sql)
            if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
                raise DaylakeError("A query is one SELECT statement: the tables are read-only here.")
            yield connection.execute(sql)
    except duckdb.CatalogException as error:
        cause = str(error).splitlines()[0]
        raise DaylakeError(f"{cause} The tables are: {', '.join(project.list_tables())}.") from None
    except duckdb.Error as error:
        raise DaylakeError(" ".join(str(error).partition("\n\nLINE")[0].split())) from None


def order_of(table: Table) -> str:
    return ", ".join(map(identifier, table.key)) or "all"


def read_frame(
    project: Project, name: str, first: date | str | None, last: date | str | None
) -> "pd.DataFrame":
    tables = project.list_tables()
    if name not in tables:
        raise DaylakeError(f"There is no table {name!r}. The tables are: {', '.join(tables)}.")
    pipeline, table = tables[name]
    if (first or last) and not table.day:
        raise DaylakeError(f"{name} has no day column, so it cannot be read by days.")
    rows = pipeline.rows(table, parse_window(first, last) if first or last else None)
    if pipeline.is_sample:
        logging.getLogger(__name__).warning(
            "%s is sample data: no source is set for %s.", name, pipeline.name
        )
    table = rows.table
    with connect({"wanted": rows}, project.settings.memory_mb) as connection:
        return to_frame(connection.sql(f"select * from wanted order by {order_of(table)}"))


def to_frame(result: duckdb.DuckDBPyRelation) -> "pd.DataFrame":
    """By way of Arrow, so that money stays exact and an integer column with gaps stays integer."""
    import pandas as pd
    import pyarrow as pa

    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    rows: pa.Table = result.to_arrow_table()
    frame: pd.DataFrame = rows.to_pandas(date_as_object=False, types_mapper=nullable.get)
    return frame


def preview(rows: Rows, memory_mb: int, most: int = 10) -> tuple[list[str], list[tuple[object, ...]]]:
    """The names of the columns, and the first rows of the latest days."""
    order = f"{rows.table.day_sql} desc, " if rows.table.day else ""
    order += ", ".join(map(identifier, rows.table.key or rows.table.shown_names[:3]))
    shown = ", ".join(map(identifier, rows.table.shown_names))
    with connect({"wanted": rows}, memory_mb) as connection:
        found = connection.execute(f"select {shown} from wanted order by {order} limit {most}")
        return [column[0] for column in found.description], found.fetchall()

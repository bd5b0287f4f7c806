"""Keeping personal values out of errors, which end up in logs, alerts and Dagster's history."""

import re

import duckdb

from daylake.engines.duckdb import explain_error
from daylake.errors import DaylakeError, QuotingError, to_failure
from daylake.tables.declarations import Column, Table
from daylake.transform.graph import Graph

_NOTE = "(the rest of the message is left out, as it may quote a personal value; {} shows it)"
_WITHOUT_VALUES = (
    duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException, duckdb.IOException,
    duckdb.OutOfMemoryException,
)  # fmt: skip
_SPARK_CONDITION = re.compile(r".*?\[[A-Z][A-Z_.]+\]", re.DOTALL)
"""Spark names the kind of a failed query in brackets, and goes on with the value."""


def _list_columns(graph: Graph, table: Table) -> list[Column]:
    read = [table, *(graph.tables[source.table] for source in table.inputs)]
    return [column for one in read for column in one.columns]


def fail_safely(error: Exception, graph: Graph, table: Table) -> DaylakeError:
    """Return any exception as an error that reports the table's failure.

    The message of an unforeseen exception is not quoted if it may hold a personal value.
    """
    return to_failure(error, table.name, any(column.personal for column in _list_columns(graph, table)))


def explain_safely(error: DaylakeError | duckdb.Error, graph: Graph, table: Table) -> str:
    """Say why computing the table failed. If it reads a personal column, no value of a row is quoted."""
    columns = _list_columns(graph, table)
    text = explain_error(error) if isinstance(error, duckdb.Error) else str(error)
    if not any(column.personal for column in columns) or isinstance(error, _WITHOUT_VALUES):
        return text
    note = _NOTE.format("`daylake query` with the same SQL" if table.sql else "calling the function yourself")
    if isinstance(error, duckdb.Error):
        if not text.startswith(str(error).partition(":")[0]):
            # These are daylake's own words.
            return text
        named = [f" in the column {c.name}" for c in columns if text.endswith(f"source column {c.name}")]
        return f"{type(error).__name__.removesuffix('Exception')} error{''.join(named[:1])} {note}"
    if isinstance(error, QuotingError):
        return f"{error.summary} {note}" if error.quote else text
    found = _SPARK_CONDITION.match(text)
    return f"{found[0]} {note}" if found else text

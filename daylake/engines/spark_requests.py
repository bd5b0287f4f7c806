"""Turning a stage request into the plain data that `spark_task` takes, and reading back its result."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any

from daylake.engines.dialects import translate
from daylake.storage.snapshots import PeriodFiles
from daylake.storage.staging import PERIOD, StageRequest
from daylake.tables.audits import Results
from daylake.tables.days import Window
from daylake.tables.declarations import Table, TableFiles
from daylake.tables.sql import within

Locate = Callable[[TableFiles], Sequence[str]]
"""Gives the paths at which the cluster finds the files."""


def _describe_schema(table: Table) -> str:
    return ", ".join(f"`{column.name.replace('`', '``')}` {column.type}" for column in table.columns)


def _describe_days(table: Table, days: Sequence[Window] | None) -> str:
    return "true" if days is None else translate(within(table.day_sql, days), "spark", {})


def describe_files(files: TableFiles, locate: Locate) -> dict[str, Any]:
    """Return what `spark_task.read` needs to read these files: their paths, schema and filter on days."""
    return {
        "files": list(locate(files)),
        "schema": _describe_schema(files.table),
        "where": _describe_days(files.table, files.days),
        "hive_levels": len(files.hive_keys or ()),
    }


def describe_request(request: StageRequest, locate: Locate) -> dict[str, Any]:
    """Return the request as plain data for `spark_task.carry_out`, with its SQL translated for Spark."""
    views = {name: name.replace(".", "__") for name in request.inputs}
    return {
        "inputs": {views[name]: describe_files(files, locate) for name, files in request.inputs.items()},
        "query": request.query and translate(request.query, "spark", views),
        "period": PERIOD,
        "timezone": request.timezone,
        "schema": _describe_schema(request.table),
        "where": _describe_days(request.table, request.days),
        "audit_queries": {
            name: translate(sql, "spark", views) for name, sql in request.audit_queries.items()
        },
    }


def read_result(result: Mapping[str, Any], folder: str) -> tuple[PeriodFiles, Results]:
    """Return the files written and the audit queries' rows, from the result of `spark_task.carry_out`."""
    files: dict[str, dict[str, int]] = {}
    for name, count in result["files"].items():
        files.setdefault(name.partition("/")[0].removeprefix(f"{PERIOD}="), {})[f"{folder}/{name}"] = count
    # A day that is none is left out. The file that holds it makes the transaction fail.
    return files, {
        name: [[date.fromisoformat(day), *rest] for day, *rest in rows if day != "None"]
        for name, rows in result["results"].items()
    }

"""An order as the plain data that `spark_task` takes, and its result back."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any

from daylake.days import Window
from daylake.engines import PERIOD, Answers, Files, Order
from daylake.engines.dialects import translate
from daylake.sql import within
from daylake.tables import Rows, Table


def _describe_schema(table: Table) -> str:
    return ", ".join(f"`{column.name}` {column.type}" for column in table.columns)


def _describe_days(table: Table, days: Sequence[Window] | None) -> str:
    return "true" if days is None else translate(within(table.day_sql, days), "spark", {})


def describe_rows(rows: Rows, locate: Callable[[Rows], Sequence[str]]) -> dict[str, Any]:
    return {
        "files": list(locate(rows)),
        "schema": _describe_schema(rows.table),
        "where": _describe_days(rows.table, rows.days),
    }


def describe_order(order: Order, locate: Callable[[Rows], Sequence[str]]) -> dict[str, Any]:
    """`locate` gives the paths at which the cluster finds some rows' files."""
    views = {name: name.replace(".", "__") for name in order.inputs}
    return {
        "inputs": {views[name]: describe_rows(rows, locate) for name, rows in order.inputs.items()},
        "query": translate(order.query, "spark", views),
        "period": PERIOD,
        "schema": _describe_schema(order.table),
        "where": _describe_days(order.table, order.days),
        "questions": {name: translate(sql, "spark", views) for name, sql in order.questions.items()},
    }


def read_result(result: Mapping[str, Any], folder: str) -> tuple[Files, Answers]:
    files: dict[str, dict[str, int]] = {}
    for name, count in result["files"].items():
        files.setdefault(name.partition("/")[0].removeprefix(f"{PERIOD}="), {})[f"{folder}/{name}"] = count
    answers = result["answers"].items()
    return files, {name: [[date.fromisoformat(day), *rest] for day, *rest in rows] for name, rows in answers}

"""Creating tables and views in Unity Catalog. This runs on Databricks, so it needs only PySpark."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from daylake.engines import spark_task


def _quote(name: str) -> str:
    return ".".join(f"`{part}`" for part in name.split("."))


def _quote_schema(request: Mapping[str, Any]) -> str:
    return _quote(request["table"].rpartition(".")[0])


def _describe(spark: Any, table: str) -> dict[str, str]:
    """Return the table's details, such as `Type` and `Location`, or nothing if there is no such table."""
    if not spark.catalog.tableExists(table):
        return {}
    return {row[0]: row[1] for row in spark.sql(f"describe table extended {table}").collect()}


def ensure_schema(spark: Any, request: Mapping[str, Any]) -> None:
    """Create the schema of the request's table, unless it exists."""
    # Even with `if not exists`, the statement needs the grant CREATE SCHEMA.
    if not spark.catalog.databaseExists(schema := _quote_schema(request)):
        spark.sql(f"create schema if not exists {schema}")


def register_in_place(spark: Any, request: Mapping[str, Any]) -> None:
    """Register the request's location as an external table, or refresh one that is there already."""
    table, location = _quote(request["table"]), request["location"]
    found = _describe(spark, table)
    if found.get("Type") == "EXTERNAL" and found["Location"].rstrip("/") == location:
        spark.sql(f"repair table {table} sync metadata")
        return
    # What has the name now goes only once its successor exists, since a grant may be missing.
    arriving = _quote(f"{request['table']}_arriving")
    escaped = location.replace("\\", "\\\\").replace("'", "\\'")
    spark.sql(f"drop table if exists {arriving}")
    spark.sql(f"create table {arriving} using delta location '{escaped}'")
    spark.sql(f"drop table if exists {table}")
    spark.sql(f"alter table {arriving} rename to {table}")


def copy_days(spark: Any, request: Mapping[str, Any]) -> bool:
    """Replace the request's days in the managed table, and return whether the table is new."""
    table = _quote(request["table"])
    kind = _describe(spark, table).get("Type")
    if kind == "EXTERNAL":
        # Writing to it would change the store that it was registered on. Dropping it leaves the files.
        spark.sql(f"drop table {table}")
    writer = spark_task.read(spark, request["rows"]).write.mode("overwrite").option("mergeSchema", "true")
    writer.option("replaceWhere", request["rows"]["where"]).saveAsTable(table)
    return kind in (None, "EXTERNAL")


def create_views(spark: Any, request: Mapping[str, Any], warn: Callable[[str], None]) -> list[str]:
    """Give each value of the view column a view, up to the limit. Return all the values."""
    if not request["views"]:
        return []
    table, schema, limit = _quote(request["table"]), _quote_schema(request), request["max_views"]
    column, pattern = request["views"]
    values = list_values(spark.table(table), column)
    names = name_views(values, pattern)
    held = {row["viewName"].lower() for row in spark.sql(f"show views in {schema}").collect()}
    existing = [value for value in values if names[value].lower() in held]
    missing = [value for value in values if names[value].lower() not in held]
    room = max(0, limit - len(existing))
    if limit and len(missing) > room:
        warn(
            f"{len(missing) - room:,} values of {column} get no view of {request['table']}, since "
            f"databricks.max_views is {limit:,}. Filter the table by {column} instead."
        )
    columns = [name for name, _ in request["columns"]]

    def define(verb: str, value: str) -> None:
        # In hexadecimal, no value can be taken for SQL.
        spark.sql(
            f"{verb} {schema}.`{names[value]}` as select {', '.join(f'`{name}`' for name in columns)} "
            f"from {table} where `{column}` = cast(x'{value.encode().hex()}' as string)"
        )

    # A view keeps the columns that it was made with. They are altered in order, so the last tells for all.
    if existing and _list_columns(spark, f"{schema}.`{names[existing[-1]]}`") != columns:
        for value in existing:
            define("alter view", value)
    for value in missing[:room]:
        define("create view if not exists", value)
    return values


def _list_columns(spark: Any, view: str) -> list[str]:
    try:
        return list(spark.table(view).columns)
    except Exception:
        # A view of a column that has gone cannot be read. Spark and Spark Connect raise different types.
        return []


def list_values(rows: Any, column: str) -> list[str]:
    """Return the distinct values of a DataFrame's column, sorted and without null."""
    return sorted(row[0] for row in rows.select(column).distinct().collect() if row[0] is not None)


def name_views(values: list[str], pattern: str) -> dict[str, str]:
    """Return the name of each value's view.

    The catalog ignores case and forbids dots and slashes, so values that it would confuse get a digest.
    """
    plain = {value: re.sub(r"[^A-Za-z0-9]", "_", value) for value in values}
    uses = Counter(name.lower() for name in plain.values())
    return {
        value: pattern.format(
            name if uses[name.lower()] == 1 else f"{name}_{hashlib.sha256(value.encode()).hexdigest()[:6]}"
        )
        for value, name in plain.items()
    }

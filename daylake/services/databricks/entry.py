"""The wheel's entry point on Databricks. It needs only PySpark and dagster-pipes."""

import hashlib
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from dagster_pipes import (
    PipesCliArgsParamsLoader,
    PipesUnityCatalogVolumesContextLoader,
    PipesUnityCatalogVolumesMessageWriter,
    open_dagster_pipes,
)

from daylake.engines import spark_task


def main() -> None:
    from pyspark.sql import SparkSession

    with open_dagster_pipes(
        params_loader=PipesCliArgsParamsLoader(),  # type: ignore[no-untyped-call]
        context_loader=PipesUnityCatalogVolumesContextLoader(),
        message_writer=PipesUnityCatalogVolumesMessageWriter(interval=2),
    ) as pipes:
        spark = SparkSession.builder.getOrCreate()
        request = pipes.get_extra("request")
        folder = pipes.get_extra("folder")
        for rows in request["inputs"].values() if "inputs" in request else [request["rows"]]:
            rows["files"] = [f"{folder}/{name}" for name in rows["files"]]
        if pipes.get_extra("task") == "stage":
            result = spark_task.carry_out(spark, request, f"{folder}/staged")
            pipes.log.info(f"Spark {spark.version} wrote {sum(result['files'].values()):,} rows.")
        else:
            result = {"views": _register(spark, request)}
            pipes.log.info(f"Replaced the days in {request['table']}, and created {result['views']:,} views.")
        pipes.report_custom_message(result)


def _quote(name: str) -> str:
    return ".".join(f"`{part}`" for part in name.split("."))


def _register(spark: Any, request: Mapping[str, Any]) -> int:
    spark_task.configure(spark)
    table, schema = _quote(request["table"]), _quote(request["table"].rpartition(".")[0])
    spark.sql(f"create schema if not exists {schema}")
    rows = spark_task.read(spark, request["rows"])
    writer = rows.write.mode("overwrite").option("mergeSchema", "true")
    writer.option("replaceWhere", request["rows"]["where"]).saveAsTable(table)
    if not request["views"]:
        return 0
    column, pattern = request["views"]
    values = [row[0] for row in spark.table(table).select(column).distinct().collect()]
    held = {row["viewName"].lower() for row in spark.sql(f"show views in {schema}").collect()}
    wanted = {name: value for value, name in name_views(values, pattern).items() if name.lower() not in held}
    for name, value in wanted.items():
        # In hexadecimal, no value can be taken for SQL.
        text = f"cast(x'{value.encode().hex()}' as string)"
        spark.sql(
            f"create view if not exists {schema}.`{name}` as select * from {table} where `{column}` = {text}"
        )
    return len(wanted)


def name_views(values: list[str], pattern: str) -> dict[str, str]:
    """The catalog ignores case and forbids dots and slashes. Values that it would confuse get a digest."""
    plain = {value: re.sub(r"[^A-Za-z0-9]", "_", value) for value in values}
    uses = Counter(name.lower() for name in plain.values())
    return {
        value: pattern.format(
            name if uses[name.lower()] == 1 else f"{name}_{hashlib.sha256(value.encode()).hexdigest()[:6]}"
        )
        for value, name in plain.items()
    }

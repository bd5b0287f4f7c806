"""The wheel's entry point on Databricks. It needs only PySpark and dagster-pipes."""

from collections.abc import Mapping
from typing import Any

from dagster_pipes import (
    PipesCliArgsParamsLoader,
    PipesUnityCatalogVolumesContextLoader,
    PipesUnityCatalogVolumesMessageWriter,
    open_dagster_pipes,
)

from daylake.engines import spark_task
from daylake.services.databricks import registration


def main() -> None:
    """Carry out the task that Pipes hands over, which stages or registers a table, and report its result."""
    from pyspark.sql import SparkSession

    with open_dagster_pipes(
        params_loader=PipesCliArgsParamsLoader(),  # type: ignore[no-untyped-call]
        context_loader=PipesUnityCatalogVolumesContextLoader(),
        message_writer=PipesUnityCatalogVolumesMessageWriter(interval=2),
    ) as pipes:
        spark = SparkSession.builder.getOrCreate()
        spark_task.configure(spark)
        task, request, folder = (pipes.get_extra(name) for name in ("task", "request", "folder"))
        for rows in [request["rows"]] if "rows" in request else request.get("inputs", {}).values():
            rows["files"] = [name if "://" in name else f"{folder}/{name}" for name in rows["files"]]
        if task == "stage":
            result = _stage(spark, request, pipes.extras.get("staged") or f"{folder}/staged")
            pipes.log.info(f"Spark {spark.version} wrote {sum(result['files'].values()):,} rows.")
        else:
            result = {}
            registration.ensure_schema(spark, request)
            if task == "register in place":
                registration.register_in_place(spark, request)
            else:
                result["is_new"] = registration.copy_days(spark, request)
            result["view_values"] = registration.create_views(spark, request, pipes.log.warning)
            pipes.log.info(f"{request['table']} is up to date.")
        pipes.report_custom_message(result)


def _stage(spark: Any, request: Mapping[str, Any], folder: str) -> dict[str, Any]:
    plain = {}
    for name, rows in request["inputs"].items():
        if rows.get("published"):
            _read_with_published(spark, rows).createOrReplaceTempView(name)
        else:
            plain[name] = rows
    result = spark_task.carry_out(spark, {**request, "inputs": plain}, folder)
    column = request.get("view_column")
    values = registration.list_values(spark.table("staged"), column) if column and result["files"] else []
    return result | {"staged": folder, "view_values": values}


def _read_with_published(spark: Any, rows: Mapping[str, Any]) -> Any:
    published, others = rows["published"], spark_task.read(spark, rows)
    table = spark.read.format("delta").option("versionAsOf", published["version"]).load(published["url"])
    wanted = table.where(table[published["column"]].isin(published["periods"])).where(rows["where"])
    return wanted.drop(published["column"]).unionByName(others)

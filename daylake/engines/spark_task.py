"""Carrying out a stage request on a Spark session. This also runs on Databricks, so it needs only PySpark."""

import re
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

JOBS_AT_ONCE = 4
SESSION = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    # Otherwise Spark fills in `${env:HOME}`, even inside a string.
    "spark.sql.variable.substitute": "false",
    # Otherwise a date in a filter shifts by a day where the driver's host is in another zone than an
    # executor's.
    "spark.sql.datetime.java8API.enabled": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
    "spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED",
    "spark.sql.parquet.datetimeRebaseModeInWrite": "CORRECTED",
}


def configure(spark: Any) -> None:
    """Apply the settings in `SESSION`. Any that Spark refuses is skipped, except the time zone."""
    for name, value in SESSION.items():
        # Serverless compute fixes most settings, but the time zone must be ours.
        with suppress(*([] if name.endswith("timeZone") else [Exception])):
            spark.conf.set(name, value)


def _literal_path(path: str) -> str:
    """Return the path with its wildcards escaped, since Spark reads a path as a pattern."""
    return re.sub(r"[\[\]{}*?\\]", r"\\\g<0>", path)


def read(spark: Any, rows: Mapping[str, Any]) -> Any:
    """Return a DataFrame of the Parquet files that `rows` describes, with its schema and its filter."""
    if not rows["files"]:
        return spark.createDataFrame([], rows["schema"])
    reader = spark.read.schema(rows["schema"])
    if levels := rows.get("hive_levels"):
        reader = reader.option("basePath", rows["files"][0].rsplit("/", levels + 1)[0])
    else:
        reader = reader.option("recursiveFileLookup", "true")
    return reader.parquet(*map(_literal_path, rows["files"])).where(rows["where"])


def carry_out(spark: Any, request: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """Write the request's rows into `folder`, and run its audit queries.

    Return the row count of each file, by its path inside `folder`, and the audit queries' results as text. No
    other row leaves the executors.
    """
    configure(spark)
    spark.conf.set("spark.sql.session.timeZone", request["timezone"])
    for name, rows in request["inputs"].items():
        read(spark, rows).createOrReplaceTempView(name)
    counting = None
    if query := request["query"]:
        period = request["period"]
        # Each period's rows come together, and those of a large one are cut into several tasks and files.
        rows = spark.sql(f"select /*+ rebalance({period}) */ * from ({query})")
        rows.write.mode("overwrite").partitionBy(period).parquet(folder)
        written = read(spark, {"files": [folder], "schema": request["schema"], "where": "true"})
        counting = written.selectExpr("_metadata.file_path as file").groupBy("file").count()
        written.where(request["where"]).createOrReplaceTempView("staged")
    # Together they keep the executors busy while the driver plans each.
    with ThreadPoolExecutor(JOBS_AT_ONCE) as pool:
        counts: Future[Any] = pool.submit(lambda: [] if counting is None else counting.collect())
        results = pool.map(lambda sql: spark.sql(sql).collect(), request["audit_queries"].values())
        return {
            "files": {unquote("/".join(file.split("/")[-2:])): count for file, count in counts.result()},
            "results": {
                name: [list(map(str, row)) for row in found]
                for name, found in zip(request["audit_queries"], results, strict=True)
            },
        }

"""A stand-in cluster: runs the wheel's entry point on local PySpark for each line of arguments that it is sent.

Open-source Spark has no Unity Catalog and no Delta. So the catalog is `spark_catalog`, and `replaceWhere`
is carried out here.
"""

import json
import sys
import tomllib
import traceback
from pathlib import Path
from pkgutil import resolve_name

from dagster_pipes import PipesContext
from pyspark.sql import DataFrameWriter, SparkSession

WHEEL = tomllib.loads((Path(__file__).parents[2] / "deploy" / "databricks" / "pyproject.toml").read_text())
CONFIG = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "2",
}
spark = SparkSession.builder.master("local[2]").config(map=CONFIG).getOrCreate()
option, save = DataFrameWriter.option, DataFrameWriter.saveAsTable


def remember(writer, key, value):
    setattr(writer, key, value)
    return option(writer, key, value)


def replace_where(writer, name):
    rows = writer._df
    assert rows.where(f"not ({writer.replaceWhere})").isEmpty()
    if spark.catalog.tableExists(name):
        rows = spark.table(name).where(f"not ({writer.replaceWhere})").unionByName(rows).localCheckpoint()
    save(rows.write.mode("overwrite"), name)


DataFrameWriter.option, DataFrameWriter.saveAsTable = remember, replace_where

for line in sys.stdin:
    request = json.loads(line)
    try:
        if isinstance(request, str):
            answer = {"rows": [[*map(str, row)] for row in spark.sql(request).collect()]}
        else:
            sys.argv, PipesContext._instance = ["main", *request], None
            answer = {"result": resolve_name(WHEEL["project"]["entry-points"]["databricks"]["main"])()}
    except Exception:
        answer = {"error": traceback.format_exc()}
    print("answer", json.dumps(answer), flush=True)

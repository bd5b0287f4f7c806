"""The article's method on local PySpark: three passes over the tickers, with a table per ticker and layer.

Arguments: the folder of price files, how many tickers to take, and optionally a Spark master.
"""

import sys
from pathlib import Path

import pandas as pd
from pyspark.sql import SparkSession
from pyspark.sql import functions as f

files = sorted(Path(sys.argv[1]).glob("*.csv"))[: int(sys.argv[2])]
master = sys.argv[3] if len(sys.argv) > 3 else "local[*]"
spark = SparkSession.builder.master(master).config("spark.ui.enabled", "false").getOrCreate()

for number, file in enumerate(files):
    spark.createDataFrame(pd.read_csv(file)).write.saveAsTable(f"bronze_{number}")
for number in range(len(files)):
    spark.table(f"bronze_{number}").select("date", "open", "volume", "Name").write.saveAsTable(
        f"silver_{number}"
    )
for number in range(len(files)):
    silver = spark.table(f"silver_{number}").withColumn("month", f.trunc(f.to_date("date"), "month"))
    highest = silver.groupBy("month").agg(f.max("open").alias("open"))
    silver.join(highest, ["month", "open"]).drop("month").write.saveAsTable(f"gold_{number}")

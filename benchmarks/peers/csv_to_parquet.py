"""CSV to Hive-partitioned Parquet with nothing around it. Arguments: `spark` or `duckdb`, input, output."""

import sys

ENGINE, SOURCE, OUTPUT = sys.argv[1:]
KEYS = ["year", "month", "day", "hour"]
COLUMNS = dict.fromkeys(["deviceid", "uuid", "appid", "country"], "string") | dict.fromkeys(KEYS, "int")

if ENGINE == "spark":
    from pyspark.sql import SparkSession

    spark = SparkSession.builder.master("local[*]").config("spark.ui.enabled", "false").getOrCreate()
    schema = ", ".join(f"{name} {kind}" for name, kind in COLUMNS.items())
    spark.read.csv(SOURCE, schema=schema, header=True).write.partitionBy(KEYS).parquet(OUTPUT)
else:
    import duckdb

    rows = f"from read_csv('{SOURCE}/*.csv', header = true, columns = {COLUMNS})"
    duckdb.execute(f"copy ({rows}) to '{OUTPUT}' (format parquet, partition_by ({', '.join(KEYS)}))")

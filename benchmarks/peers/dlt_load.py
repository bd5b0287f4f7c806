"""dlt in its fastest forms, loading into DuckDB. Arguments: `json` and a file, or `postgres` and a URL."""

import sys

import dlt

kind, place = sys.argv[1:]
if kind == "json":
    import duckdb

    rows = dlt.resource(duckdb.read_json(place).to_arrow_reader(200_000), name="events")
else:
    from dlt.sources.sql_database import sql_table

    rows = sql_table(place, "orders", backend="connectorx", backend_kwargs={"conn": place})
pipeline = dlt.pipeline("bench", pipelines_dir="pipelines", destination="duckdb")
pipeline.run(rows, loader_file_format="parquet")

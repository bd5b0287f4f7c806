"""BigQuery: day-partitioned copies of tables, and running a transform on them."""

"""Converting CSV files to a folder of Hive-partitioned Parquet, which lies outside the store."""

"""CSV files to Parquet to a catalog."""

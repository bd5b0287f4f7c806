"""Engines run SQL over Parquet files and write Parquet files. They know nothing of Delta."""

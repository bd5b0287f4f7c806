"""Clean price files to three Parquet files, with no partitions, audits or history. Argument: a glob."""

import sys

import duckdb

duckdb.execute(f"""
    set enable_progress_bar = false;
    copy (from read_csv('{sys.argv[1]}', filename = true) where open is not null) to 'bronze.parquet';
    copy (select Name, date, open, volume from 'bronze.parquet') to 'silver.parquet';
    copy (
        from 'silver.parquet' qualify open = max(open) over (partition by Name, date_trunc('month', date))
    ) to 'gold.parquet';
""")

"""A Parquet file of a user's own source, as batches of typed rows."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa

from daylake.ingest.formats.contract import Batch
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.records import type_table
from daylake.ingest.formats.streams import read_parquet
from daylake.ingest.formats.typed import name_folders


def read_parquet_file(
    path: Path, types: Mapping[str, str], spelling: Spelling, folders: Mapping[str, str]
) -> Iterator[Batch]:
    """Yield the file's rows, with a column for each of its Hive-style `folders`. A row counts as a line."""
    line = 1
    for rows in read_parquet(path):
        for name, value in name_folders(folders, rows.column_names).items():
            rows = rows.append_column(name, pa.repeat(pa.scalar(value or None, pa.string()), len(rows)))
        yield type_table(rows, types, spelling, line)
        line += len(rows)

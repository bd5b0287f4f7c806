"""The CSV files of the input, on disk or in S3."""

from pathlib import Path

from daylake.ingest import SourceFile, list_files


def list_inputs(source: str, home: Path) -> list[SourceFile]:
    """Parquet files are never input, since the output may be among them."""
    files = list_files(source, "glue.input", home)
    return [file for file in files if not file.name.endswith(".parquet") and "_daylake/" not in file.name]

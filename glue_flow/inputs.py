"""The CSV files of the input, on disk or in S3."""

from pathlib import Path

from daylake.ingest import SourceFile


def list_inputs(source: str, home: Path) -> list[SourceFile]:
    """Parquet files are never input, since the output may be among them."""
    files = SourceFile.find_all(source, "glue.input", home)
    return [file for file in files if not file.name.endswith(".parquet") and "_daylake/" not in file.name]

"""The CSV files of the input, on disk or in S3."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from daylake.ingest import SourceFile, find_root, list_files
from daylake.storage import is_remote, open_folder


def list_inputs(source: str, home: Path) -> list[SourceFile]:
    """Parquet files are never input, since the output may be among them."""
    files = list_files(source, "glue.input", home)
    return [file for file in files if not file.name.endswith(".parquet") and "_daylake/" not in file.name]


@contextmanager
def open_input(source: str, name: str) -> Iterator[Path]:
    """By its name alone, which is all that an executor gets."""
    root = find_root(source, name)
    if not is_remote(source):
        yield Path(root, name)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(open_folder(root).fetch([name], Path(scratch))[0])

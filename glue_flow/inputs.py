"""The CSV files of the input, on disk or in S3."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from daylake.ingest.listing import is_litter, list_files
from daylake.storage.folders import is_remote, open_folder


def list_inputs(source: str, home: Path) -> dict[str, str]:
    """Each file's name, with a stamp that changes when the file does. Parquet files are never input."""
    if is_remote(source):
        from daylake.storage.buckets import Bucket

        found = {
            one["path"]: f"{one['size']}:{one['e_tag']}"
            for one in Bucket(source.rstrip("/")).describe()
            if one["size"]
        }
        stamps = {name: stamp for name, stamp in found.items() if not any(map(is_litter, name.split("/")))}
    else:
        stamps = {file.name: file.stamp() for file in list_files(source, "glue.input", home)}
    return {
        name: stamp
        for name, stamp in stamps.items()
        if not name.endswith(".parquet") and "_daylake/" not in name
    }


@contextmanager
def open_input(source: str, name: str) -> Iterator[Path]:
    if not is_remote(source):
        path = Path(source).expanduser()
        yield path if path.is_file() else path / name
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(open_folder(source).fetch([name], Path(scratch))[0])

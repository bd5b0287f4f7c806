"""Opening a folder by its path or URL, and the kind of folder that is on disk."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from daylake.storage.folder_interface import Folder
from daylake.storage.home import is_unfinished, write_atomically
from daylake.storage.locks import lock
from daylake.tables.declarations import TableFiles


def is_remote(url: str | Path) -> bool:
    """Return whether this is a URL rather than a local path."""
    return "://" in str(url)


def open_folder(url: str | Path) -> Folder:
    """Return the folder at a local path, or at a URL in object storage."""
    if is_remote(url):
        from daylake.storage.buckets import Bucket

        return Bucket(str(url).rstrip("/"))
    return Directory(str(Path(url).expanduser().absolute()))


def fetch_files(files: TableFiles) -> list[str]:
    """Return the files as local paths, downloading those in object storage to the cache."""
    remote = [path for path in files.paths if is_remote(path)]
    if not remote:
        return list(files.paths)
    assert files.cache
    bucket = "/".join(remote[0].split("/")[:3])
    fetched = iter(open_folder(bucket).fetch([path[len(bucket) + 1 :] for path in remote], files.cache))
    return [next(fetched) if is_remote(path) else path for path in files.paths]


class Directory(Folder):
    """A folder on this host's disk."""

    def scan(self, prefix: str) -> dict[str, float]:
        """Return every completely written file under the subfolder, with the time of its last change."""

        def walk(inside: str) -> Iterator[tuple[str, float]]:
            with suppress(FileNotFoundError), os.scandir(f"{self.url}/{inside}") as entries:
                for entry in entries:
                    if entry.is_dir():
                        yield from walk(f"{inside}/{entry.name}")
                    elif not is_unfinished(entry.name):
                        with suppress(FileNotFoundError):
                            yield f"{inside}/{entry.name}", entry.stat().st_mtime

        return dict(walk(prefix))

    def list_folders(self, prefix: str) -> list[str]:
        """Return the sorted names of the folders directly inside the subfolder."""
        return sorted(path.name for path in Path(self.url, prefix).glob("*") if path.is_dir())

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        try:
            return Path(self.url, name).read_bytes()
        except FileNotFoundError:
            return None

    def open(self, name: str) -> BinaryIO:
        """Open a file for reading as bytes."""
        return Path(self.url, name).open("rb")

    def write(self, name: str, content: bytes) -> None:
        """Write a file atomically."""
        write_atomically(Path(self.url, name), content)

    def create(self, name: str, content: bytes) -> bytes:
        """Write a file that only its owner can read, unless it exists. Return what it holds."""
        path = Path(self.url, name)
        with lock(path.parent, path.name):
            if not path.exists():
                write_atomically(path, content, mode=0o600)
        return path.read_bytes()

    def take(self, file: Path, name: str) -> None:
        """Move a local file into this folder under `name`."""
        target = Path(self.url, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, target)

    def adopt(self, file: str, name: str, cache: Path) -> int:
        """Move a local file in under `name`, and return its size in bytes."""
        self.take(Path(file), name)
        return Path(self.url, name).stat().st_size

    def has_files(self, prefix: str, suffix: str) -> bool:
        """Return whether a name directly inside the subfolder ends with `suffix`."""
        return any(Path(self.url, prefix).glob(f"*{suffix}"))

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Move each file from its old name to its new one."""
        for old, new in pairs:
            self.take(Path(self.url, old), new)

    def delete(self, names: Sequence[str]) -> None:
        """Delete those of these files that exist, and any subfolders that this leaves empty."""
        for name in names:
            Path(self.url, name).unlink(missing_ok=True)
            # Others write beside a record of state, and may be about to use its folder.
            with suppress(OSError):
                for parent in () if name.startswith("state/") else Path(name).parents[:-1]:
                    Path(self.url, parent).rmdir()

    def fetch(self, names: Sequence[str], cache: Path) -> list[str]:
        """Return the files' own paths, since they are already on this host."""
        return [f"{self.url}/{name}" for name in names]

    def clear(self, prefix: str) -> None:
        """Delete the subfolder and everything in it."""
        shutil.rmtree(Path(self.url, prefix), ignore_errors=True)

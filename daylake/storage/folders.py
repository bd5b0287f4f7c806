"""Opening a folder by its path or URL, and one that is on disk."""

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
    return "://" in str(url)


def open_folder(url: str | Path) -> Folder:
    if is_remote(url):
        from daylake.storage.buckets import Bucket

        return Bucket(str(url).rstrip("/"))
    return Directory(str(Path(url).expanduser().absolute()))


def fetch_files(files: TableFiles) -> list[str]:
    """The files as local paths."""
    remote = [path for path in files.paths if is_remote(path)]
    if not remote:
        return list(files.paths)
    assert files.cache
    bucket = "/".join(remote[0].split("/")[:3])
    fetched = iter(open_folder(bucket).fetch([path[len(bucket) + 1 :] for path in remote], files.cache))
    return [next(fetched) if is_remote(path) else path for path in files.paths]


class Directory(Folder):
    def scan(self, prefix: str) -> dict[str, float]:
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
        return sorted(path.name for path in Path(self.url, prefix).glob("*") if path.is_dir())

    def read(self, name: str) -> bytes | None:
        try:
            return Path(self.url, name).read_bytes()
        except FileNotFoundError:
            return None

    def open(self, name: str) -> BinaryIO:
        return Path(self.url, name).open("rb")

    def write(self, name: str, content: bytes) -> None:
        write_atomically(Path(self.url, name), content)

    def create(self, name: str, content: bytes) -> bytes:
        path = Path(self.url, name)
        with lock(path.parent, path.name):
            if not path.exists():
                write_atomically(path, content, mode=0o600)
        return path.read_bytes()

    def take(self, file: Path, name: str) -> None:
        target = Path(self.url, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, target)

    def adopt(self, file: str, name: str, cache: Path) -> int:
        self.take(Path(file), name)
        return Path(self.url, name).stat().st_size

    def has_files(self, prefix: str, suffix: str) -> bool:
        return any(Path(self.url, prefix).glob(f"*{suffix}"))

    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        for old, new in pairs:
            self.take(Path(self.url, old), new)

    def delete(self, names: Sequence[str]) -> None:
        for name in names:
            Path(self.url, name).unlink(missing_ok=True)
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    Path(self.url, parent).rmdir()

    def fetch(self, names: Sequence[str], cache: Path) -> list[str]:
        return [f"{self.url}/{name}" for name in names]

    def clear(self, prefix: str) -> None:
        shutil.rmtree(Path(self.url, prefix), ignore_errors=True)

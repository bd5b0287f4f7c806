"""A folder on disk or in object storage. Names inside it always use `/`."""

import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from daylake.home import write_atomically


def is_remote(url: str | Path) -> bool:
    return "://" in str(url)


def open_folder(url: str | Path) -> "Folder":
    if is_remote(url):
        from daylake.buckets import Bucket

        return Bucket(str(url).rstrip("/"))
    return Directory(str(Path(url).expanduser().absolute()))


@dataclass(frozen=True)
class Folder(ABC):
    url: str

    @abstractmethod
    def scan(self, prefix: str) -> dict[str, float]:
        """Every file under the subfolder, with the time of its last change."""

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO: ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """All of it or nothing."""

    @abstractmethod
    def take(self, file: Path, name: str) -> None:
        """Move a local file in."""

    @abstractmethod
    def adopt(self, file: str, name: str, cache: Path) -> int:
        """Move in a file that is local or in this folder, and return its size."""

    @abstractmethod
    def has_files(self, prefix: str, suffix: str) -> bool: ...

    @abstractmethod
    def move(self, pairs: Sequence[tuple[str, str]]) -> None: ...

    @abstractmethod
    def delete(self, names: Sequence[str]) -> None:
        """Files that are already gone are no error."""

    @abstractmethod
    def fetch(self, names: Sequence[str], cache: Path) -> list[str]:
        """Local paths with the content of these files, which must be ones that never change."""

    def clear(self, prefix: str) -> None:
        self.delete(list(self.scan(prefix)))


class Directory(Folder):
    def scan(self, prefix: str) -> dict[str, float]:
        def walk(inside: str) -> Iterator[tuple[str, float]]:
            with suppress(FileNotFoundError), os.scandir(f"{self.url}/{inside}") as entries:
                for entry in entries:
                    if entry.is_dir():
                        yield from walk(f"{inside}/{entry.name}")
                    else:
                        with suppress(FileNotFoundError):
                            yield f"{inside}/{entry.name}", entry.stat().st_mtime

        return dict(walk(prefix))

    def read(self, name: str) -> bytes | None:
        try:
            return Path(self.url, name).read_bytes()
        except FileNotFoundError:
            return None

    def open(self, name: str) -> BinaryIO:
        return Path(self.url, name).open("rb")

    def write(self, name: str, content: bytes) -> None:
        write_atomically(Path(self.url, name), content)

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

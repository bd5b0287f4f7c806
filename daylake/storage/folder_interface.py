"""What a folder can do, on disk or in object storage. Names inside it always use `/`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

STAGING = "staging"
"""In object storage, the subfolder for the files of transactions that are under way."""
MAX_COPY_BYTES = 5 * 10**9
"""S3 copies no larger object in one request."""


@dataclass(frozen=True)
class Folder(ABC):
    url: str

    @abstractmethod
    def scan(self, prefix: str) -> dict[str, float]:
        """Every whole file under the subfolder, with the time of its last change."""

    @abstractmethod
    def list_folders(self, prefix: str) -> list[str]: ...

    @abstractmethod
    def read(self, name: str) -> bytes | None: ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO: ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """All of it or nothing."""

    @abstractmethod
    def create(self, name: str, content: bytes) -> bytes:
        """Write a private file unless it exists, even if others try at once. Return what it holds."""

    @abstractmethod
    def take(self, file: Path, name: str) -> None:
        """Move a local file in."""

    @abstractmethod
    def adopt(self, file: str, name: str, cache: Path) -> int:
        """Move in a local or staged file, or copy any other of this folder. Return its size."""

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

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
    """A folder of files at a path or URL, with the same methods on disk and in object storage."""

    url: str

    @abstractmethod
    def scan(self, prefix: str) -> dict[str, float]:
        """Return every completely written file under the subfolder, with the time of its last change."""

    @abstractmethod
    def list_folders(self, prefix: str) -> list[str]:
        """Return the sorted names of the folders directly inside the subfolder."""
        ...

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if it does not exist."""
        ...

    @abstractmethod
    def open(self, name: str) -> BinaryIO:
        """Open a file for reading as bytes."""
        ...

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Write a file atomically, so that either all of the content is stored or none of it."""

    @abstractmethod
    def create(self, name: str, content: bytes) -> bytes:
        """Write a private file unless it exists, even if others try at once. Return what it holds."""

    @abstractmethod
    def take(self, file: Path, name: str) -> None:
        """Move a local file into this folder under `name`."""

    @abstractmethod
    def adopt(self, file: str, name: str, cache: Path) -> int:
        """Bring a file in under `name`, and return its size in bytes.

        A local or staged file is moved. In object storage, any other file of this folder is copied.
        """

    @abstractmethod
    def has_files(self, prefix: str, suffix: str) -> bool:
        """Return whether the subfolder has a file whose name ends with `suffix`."""
        ...

    @abstractmethod
    def move(self, pairs: Sequence[tuple[str, str]]) -> None:
        """Move files within this folder. Each pair is an old name and a new one."""
        ...

    @abstractmethod
    def delete(self, names: Sequence[str]) -> None:
        """Delete these files, ignoring those that are already gone."""

    @abstractmethod
    def fetch(self, names: Sequence[str], cache: Path) -> list[str]:
        """Return local paths that have the content of these files.

        A cached copy is never refreshed, so the files must be ones that never change.
        """

    def clear(self, prefix: str) -> None:
        """Delete every file under the subfolder."""
        self.delete(list(self.scan(prefix)))

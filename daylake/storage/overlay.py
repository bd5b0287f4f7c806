"""An environment's folder, through which production's keys, checksums and lists show."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from daylake.storage.folder_interface import Folder
from daylake.storage.folders import Directory

_OWN = ("tables", "state")
"""A table shows through whole or not at all, which the store decides. State never does."""


@dataclass(frozen=True)
class Overlay(Directory):
    """A folder that reads from another what it lacks, and never writes there."""

    lower: Folder

    def scan(self, prefix: str) -> dict[str, float]:
        return ({} if prefix.startswith(_OWN) else self.lower.scan(prefix)) | super().scan(prefix)

    def read(self, name: str) -> bytes | None:
        own = super().read(name)
        return self.lower.read(name) if own is None and not name.startswith(_OWN) else own

    def create(self, name: str, content: bytes) -> bytes:
        return self.lower.read(name) or super().create(name, content)

    def fetch(self, names: Sequence[str], cache: Path) -> list[str]:
        own = zip(names, super().fetch(names, cache), strict=True)
        return [path if Path(path).exists() else self.lower.fetch([name], cache)[0] for name, path in own]

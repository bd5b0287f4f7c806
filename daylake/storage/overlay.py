"""An environment's folder, which falls back on production's for keys, checksums and lists."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from daylake.storage.folder_interface import Folder
from daylake.storage.folders import Directory

_OWN = ("tables", "state")
"""The subfolders that never fall back on production's.

The store decides whether a whole table is read from production. State never is.
"""


@dataclass(frozen=True)
class Overlay(Directory):
    """A folder that reads from another what it lacks, and never writes there."""

    lower: Folder

    def scan(self, prefix: str) -> dict[str, float]:
        """Return the files of both folders under the subfolder, or only this one's for tables and state."""
        return ({} if prefix.startswith(_OWN) else self.lower.scan(prefix)) | super().scan(prefix)

    def read(self, name: str) -> bytes | None:
        """Return this folder's file, or else the lower folder's unless it belongs to a table or to state."""
        own = super().read(name)
        return self.lower.read(name) if own is None and not name.startswith(_OWN) else own

    def create(self, name: str, content: bytes) -> bytes:
        """Return the lower folder's file if it has one, and otherwise create the file in this folder."""
        return self.lower.read(name) or super().create(name, content)

    def fetch(self, names: Sequence[str], cache: Path) -> list[str]:
        """Return a local path for each file, from the lower folder if this one lacks it."""
        own = zip(names, super().fetch(names, cache), strict=True)
        return [path if Path(path).exists() else self.lower.fetch([name], cache)[0] for name, path in own]

"""The files of a source, and telling cheaply whether one has changed."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import translate
from pathlib import Path

from daylake.errors import DaylakeError

# What editors, browsers and operating systems leave beside data, and notes about it.
_LITTER = (
    *(".*", "~$*", "*~", "#*#", "__macosx", "_success", "thumbs.db", "desktop.ini", "*:zone.identifier"),
    *("*.tmp", "*.swp", "*.bak", "*.part", "*.crdownload", "*.lock"),
    *("readme", "readme.*", "license", "license.*", "*.md", "daylake.toml"),
)


@dataclass(frozen=True)
class SourceFile:
    name: str
    """What tables and messages call it: its path inside the source, or its URL."""
    path: Path

    def stamp(self) -> str:
        """Changes whenever the bytes do. The change time counts too, since copies can keep the other."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return "gone"
        return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


_GLOB = re.compile(r"[*?[]")
is_litter = re.compile("|".join(map(translate, _LITTER)), re.IGNORECASE).match


def digest_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:32]


def list_files(source: str | Path, setting: str, home: Path) -> list[SourceFile]:
    """The one file, or every file under the folder or matching the glob, but for daylake's home."""
    path = Path(source).expanduser()
    if path.is_file():
        return [SourceFile(path.name, path)]
    folder = next(
        parent for parent in [path, *path.parents] if parent.is_dir() or not _GLOB.search(str(parent))
    )
    if not folder.is_dir():
        raise DaylakeError(f"The setting {setting} is {source}, but there is no such file or folder.")
    if folder == path:
        return sorted(_walk(path, "", {home, path.resolve()}), key=lambda file: file.name)
    found = (
        file.relative_to(folder) for file in folder.glob(str(path.relative_to(folder))) if file.is_file()
    )
    return [
        SourceFile(_to_text(file.as_posix()), folder / file)
        for file in sorted(found)
        if not any(map(is_litter, file.parts)) and home not in (folder / file).resolve().parents
    ]


def _to_text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _walk(folder: Path, prefix: str, seen: set[Path]) -> Iterator[SourceFile]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_litter(entry.name):
                continue
            path, name = Path(entry.path), prefix + _to_text(entry.name)
            if entry.is_file():
                yield SourceFile(name, path)
            elif entry.is_dir() and path.resolve() not in seen:
                seen.add(path.resolve())
                yield from _walk(path, f"{name}/", seen)

"""The home folder: its format version, and writing files in it whole."""

import os
from pathlib import Path
from uuid import uuid4

from daylake.errors import DaylakeError

FORMAT = 3


def read_format(home: Path) -> int | None:
    """Return the home's format version, or None if the home was never written.

    A home of a newer release is refused with an error.
    """
    marker = home / "format"
    if home.exists() and not home.is_dir():
        raise DaylakeError(f"The setting home is {home}, which is not a folder.")
    if not marker.exists():
        return None
    if (found := marker.read_text().strip()) not in map(str, range(1, FORMAT + 1)):
        raise DaylakeError(f"{home} has format {found}, and this release reads {FORMAT}. Upgrade daylake.")
    return int(found)


def create_home(home: Path) -> None:
    """Create the home folder and record its format version, unless it already has one."""
    if not (home / "format").exists():
        # The home holds personal data and a key, which belong in no repository and to no other user.
        home.mkdir(parents=True, exist_ok=True)
        if not any(home.glob("*")):
            home.chmod(0o700)
            write_atomically(home / ".gitignore", b"*\n")
        write_atomically(home / "format", f"{FORMAT}\n".encode())


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    """Write a file so that a reader sees all of the old content or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{uuid4().hex}.tmp")
    try:
        unfinished.touch(mode)
        with unfinished.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def is_unfinished(name: str) -> bool:
    """Return whether `write_atomically` is still writing this file, or left it behind when it was killed."""
    return name.endswith(".tmp") and name.rpartition("/")[2].startswith(".")

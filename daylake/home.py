"""The home folder: its format version, its locks and its small state files."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from daylake.errors import DaylakeError

FORMAT = 1

log = logging.getLogger(__name__)


def check_format(home: Path) -> None:
    marker = home / "format"
    if home.exists() and not home.is_dir():
        raise DaylakeError(f"The setting home is {home}, which is not a folder.")
    if marker.exists() and (found := marker.read_text().strip()) != str(FORMAT):
        raise DaylakeError(f"{home} has format {found}, and this release reads {FORMAT}. Upgrade daylake.")


def prepare(home: Path) -> None:
    if not (home / "format").exists():
        # The home holds data and a key, neither of which belongs in a repository.
        if not any(home.glob("*")):
            write_atomically(home / ".gitignore", b"*\n")
        write_atomically(home / "format", f"{FORMAT}\n".encode())


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid4().hex}.tmp")
    draft.touch(mode)
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


@contextmanager
def lock(root: Path, name: str) -> Iterator[None]:
    """Wait for exclusive use of `name`. The system frees the lock of a process that dies."""
    from filelock import FileLock, Timeout

    held = FileLock(root / "locks" / f"{name}.lock")
    try:
        held.acquire(timeout=1, poll_interval=0.01)
    except Timeout:
        log.info("%s: waiting for another run that is writing it", name)
        held.acquire()
    try:
        yield
    finally:
        held.release()

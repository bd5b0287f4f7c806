"""Locks between the processes of one host."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

log = logging.getLogger(__name__)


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

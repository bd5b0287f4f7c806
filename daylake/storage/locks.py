"""Locks between the processes of one host."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

log = logging.getLogger(__name__)


@contextmanager
def lock(root: Path, name: str) -> Iterator[str]:
    """Wait for exclusive use of `name`. The system frees the lock of a process that dies."""
    from filelock import FileLock, Timeout

    held = FileLock(root / "locks" / f"{name}.lock")
    try:
        held.acquire(timeout=1, poll_interval=0.01)
    except Timeout:
        log.info("%s: waiting for another run that is writing it", name)
        held.acquire()
    try:
        yield name
    finally:
        held.release()


@contextmanager
def lock_free(root: Path, kind: str) -> Iterator[str]:
    """Lock the first name of this kind that nobody holds, such as `engine-0`, and yield it."""
    from filelock import FileLock, Timeout

    for name in (f"{kind}-{number}" for number in count()):
        held = FileLock(root / "locks" / f"{name}.lock")
        with suppress(Timeout):
            held.acquire(blocking=False)
            break
    try:
        yield name
    finally:
        held.release()

"""Locks between hosts that write to one folder."""

import logging
import random
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from daylake.errors import ConflictError, DaylakeError
from daylake.storage.folders import is_remote, open_folder
from daylake.storage.locks import lock

LEASE_SECONDS = 180.0
"""How long a host that has died keeps the others waiting."""

log = logging.getLogger(__name__)


@contextmanager
def lease(root: Path, url: str, name: str) -> Iterator[Callable[[], None]]:
    """Wait for exclusive use of `name` in the folder `url`, among all homes and hosts.

    Call the function that this yields before each write that would harm another holder. It raises if the
    lease may have run out, as when the host has slept.
    """
    if not is_remote(url):
        with lock(Path(url), name):
            yield lambda: None
        return
    with lock(root, name):
        held, is_over = _Lease(root, url, name), threading.Event()
        renewing = threading.Thread(target=held.keep, args=[is_over], daemon=True)
        held.acquire()
        renewing.start()
        try:
            yield held.require
        finally:
            is_over.set()
            renewing.join()
            held.folder.delete([held.file])


class _Lease:
    """One host's claim on a name in object storage.

    Each host writes a file of its own and then looks for the files of others. So if two try at once, at least
    one sees the other. A home always writes the same file, and so never waits for a run of its own that was
    killed.
    """

    def __init__(self, root: Path, url: str, name: str) -> None:
        home = open_folder(root / "locks").create("home", uuid4().hex.encode()).decode()
        self.folder, self.prefix = open_folder(url), f"locks/{name}"
        self.file, self.renewed_at = f"{self.prefix}/{socket.gethostname()}-{home}", 0.0

    def acquire(self) -> None:
        """Wait until no other host has a live lease, and take it."""
        while True:
            self.renewed_at = time.time()
            self.folder.write(self.file, b"")
            # These times are all the server's, so the hosts' clocks need not agree.
            others = self.folder.scan(self.prefix)
            now = others.pop(self.file)
            if not (alive := [name for name, at in others.items() if now - at < LEASE_SECONDS]):
                return
            self.folder.delete([self.file])
            log.info("Waiting for another host, which holds %s/%s", self.folder.url, alive[0])
            time.sleep(random.uniform(0, LEASE_SECONDS / 12))

    def keep(self, is_over: threading.Event) -> None:
        """Renew the lease at intervals until `is_over` is set."""
        while not is_over.wait(LEASE_SECONDS / 12):
            with suppress(DaylakeError):
                self.require()
                started = time.time()
                self.folder.write(self.file, b"")
                # A renewal that arrived late does not bring back a lease that had run out.
                self.require()
                self.renewed_at = started

    def require(self) -> None:
        """Raise if the lease was last renewed so long ago that another host may soon have it."""
        # A monotonic clock would stand still while the host sleeps.
        if time.time() - self.renewed_at > LEASE_SECONDS / 2:
            raise ConflictError(
                f"The lease on {self.folder.url} was not renewed in time, "
                "so another host may have it. Run again."
            )

"""The one way to spread work: over threads, over worker processes, or over a cluster's executors."""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from daylake.engines.tasks import Task
from daylake.errors import TransientError
from daylake.storage.staging import Cluster
from daylake.storage.store import Store
from daylake.storage.transaction import Transaction

T = TypeVar("T")
R = TypeVar("R")
WORKERS = min(4, os.cpu_count() or 1)
PROCESS_BYTES = 500_000_000
"""Less work than this stays on threads, since each worker process takes a second to start."""

Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Sequence[Any]]
"""Calls a function for each item on other machines, and returns the results in order."""


@dataclass(frozen=True)
class Pool:
    """A set of workers that runs a function for each piece of work, and gives it a place for its files."""

    here: Task
    """The task of this host. Executors put the files that they keep in its outbox."""
    spread: Spread | None = None
    workers: int = WORKERS
    """How many pieces this host works on at once, if there is no cluster."""

    @classmethod
    def open(cls, transaction: Transaction, cluster: Cluster | None = None) -> "Pool":
        """Return a pool whose files last as long as the transaction."""
        spread = partial(cluster.spread, what=transaction.table.name) if cluster else None
        return cls(Task.here(transaction, cluster), spread)

    def map(self, work: Callable[[Task, T], R], pieces: Sequence[T], size: int = 0) -> list[R]:
        """Call `work` for each piece, and return the results in order.

        `size` is how many bytes the pieces will parse in all, which decides between threads and processes.
        For worker processes and clusters the function and the pieces are pickled, and a cluster may do a
        piece twice. So the function must change nothing but its own files.
        """
        if self.spread and pieces:
            return list(
                self.spread(partial(_run_elsewhere, self.here.store.url, self.here.outbox, work), pieces)
            )
        if min(self.workers, len(pieces)) < 2:
            return [work(self.here, piece) for piece in pieces]
        if size >= PROCESS_BYTES:
            return self._map_on_processes(work, pieces)
        with ThreadPoolExecutor(self.workers) as threads:
            return list(threads.map(partial(work, self.here), pieces))

    def _map_on_processes(self, work: Callable[[Task, T], R], pieces: Sequence[T]) -> list[R]:
        # Unlike the standard library's workers, these do not run the user's main script again.
        import loky

        processes = loky.ProcessPoolExecutor(
            self.workers, initializer=end_with_parent, initargs=[os.getpid()]
        )
        try:
            return list(processes.map(partial(work, self.here), pieces))
        except loky.BrokenProcessPool:
            raise TransientError("A worker process died, perhaps for lack of memory.") from None
        finally:
            processes.shutdown(kill_workers=True)


def end_with_parent(parent: int) -> None:
    """In a worker process, start a thread that ends it once the process that started it has gone."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _run_elsewhere(url: str, outbox: str | None, work: Callable[[Task, T], R], piece: T) -> R:
    with tempfile.TemporaryDirectory() as root:
        return work(Task(Store(Path(root), url), Path(root), outbox), piece)

"""The one way to spread work: over this host's cores, or over a cluster's executors."""

import os
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from daylake.engines.tasks import Task
from daylake.storage.staging import Cluster
from daylake.storage.store import Store
from daylake.storage.transaction import Transaction

T = TypeVar("T")
R = TypeVar("R")
WORKERS = min(4, os.cpu_count() or 1)

Spread = Callable[[Callable[[Any], Any], Sequence[Any]], Sequence[Any]]
"""Calls a function for each item on other machines, and returns the results in order."""


@dataclass(frozen=True)
class Pool:
    """Runs a function for each piece of work, and gives it a place for its files."""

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

    def map(self, work: Callable[[Task, T], R], pieces: Sequence[T]) -> list[R]:
        """Return the result for each piece, in order.

        On a cluster the function and the pieces are pickled, and a piece may be done twice. So the function
        must change nothing but its own files.
        """
        if self.spread and pieces:
            return list(
                self.spread(partial(_run_elsewhere, self.here.store.url, self.here.outbox, work), pieces)
            )
        if min(self.workers, len(pieces)) < 2:
            return [work(self.here, piece) for piece in pieces]
        with ThreadPoolExecutor(self.workers) as threads:
            return list(threads.map(partial(work, self.here), pieces))


def _run_elsewhere(url: str, outbox: str | None, work: Callable[[Task, T], R], piece: T) -> R:
    with tempfile.TemporaryDirectory() as root:
        return work(Task(Store(Path(root), url), Path(root), outbox), piece)

"""Running Python for a transaction on a cluster's executors, so that no row passes through this host."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from uuid import uuid4

import duckdb

from daylake.engines.duckdb import DuckDBEngine, explain_error, open_duckdb
from daylake.errors import DaylakeError
from daylake.storage.folders import is_remote, open_folder
from daylake.storage.snapshots import PeriodFiles, Snapshot, open_snapshot
from daylake.storage.staging import Cluster
from daylake.storage.store import Store
from daylake.storage.transaction import Staged, Transaction, select_typed
from daylake.tables.declarations import Table, TableFiles
from daylake.tables.sql import literal

T = TypeVar("T")
R = TypeVar("R")
TASK_MB = 1000
"""What DuckDB may use in one task. Beyond it, it spills."""


@dataclass(frozen=True)
class Task:
    """Where one piece of work reads and writes its files."""

    store: Store
    scratch: Path
    outbox: str | None = None
    """On an executor, the folder in object storage for the files that must outlast the task."""

    @classmethod
    def here(cls, transaction: Transaction, cluster: Cluster | None = None) -> "Task":
        """On this host. With a cluster, the files that it keeps are put where the executors reach them."""
        outbox = transaction.name_folder(cluster) if cluster else None
        return cls(transaction.base.store, transaction.scratch, outbox)

    def name_file(self) -> Path:
        return self.scratch / f"{uuid4().hex}.parquet"

    def keep(self, file: Path | str) -> str:
        """Return the path at which the rest of the transaction finds it."""
        if self.outbox is None or is_remote(file):
            return str(file)
        open_folder(self.outbox).take(Path(file), name := f"{uuid4().hex}.parquet")
        return f"{self.outbox}/{name}"

    def keep_all(self, files: PeriodFiles) -> dict[str, dict[str, int]]:
        return {at: {self.keep(path): rows for path, rows in found.items()} for at, found in files.items()}

    def reach(self, files: TableFiles) -> TableFiles:
        """Files that were listed on another machine, which has a cache of its own."""
        return replace(files, cache=self.store.cache)

    def retype(self, files: TableFiles, table: Table, sql: str = "from given") -> str:
        """Keep the query's rows in a file with just the table's types, since Spark reads it as no others."""
        with self.open_engine() as engine:
            engine.bind("given", self.reach(files))
            engine.fetch(
                f"copy ({select_typed(table, sql, None)}) to {literal(str(path := self.name_file()))}"
            )
        return self.keep(path)

    @contextmanager
    def open_engine(self) -> Iterator[DuckDBEngine]:
        try:
            with open_duckdb(TASK_MB, self.scratch / uuid4().hex) as engine:
                yield engine
        except duckdb.OutOfMemoryException:
            raise DaylakeError(f"A task needs more than its limit of {TASK_MB:,} MB of memory.") from None
        except (duckdb.DataError, duckdb.ProgrammingError) as error:
            raise DaylakeError(f"A task failed: {explain_error(error)}") from None


OpenTask = Callable[[], AbstractContextManager[Task]]


def run_tasks(
    cluster: Cluster, transaction: Transaction, work: Callable[[Task, T], R], items: Sequence[T]
) -> list[R]:
    """`work` and the items are pickled. A task may run twice, so it changes nothing but its own files."""
    return cluster.spread(
        partial(_run, prepare_tasks(cluster, transaction), work), items, transaction.table.name
    )


def prepare_tasks(cluster: Cluster | None, transaction: Transaction) -> OpenTask:
    """A function that opens a task on whichever executor calls it, or here if there is no cluster."""
    if cluster is None:
        return lambda: nullcontext(Task.here(transaction))
    return partial(_open_task, transaction.base.store.url, transaction.name_folder(cluster))


@contextmanager
def _open_task(url: str, outbox: str) -> Iterator[Task]:
    with tempfile.TemporaryDirectory() as root:
        yield Task(Store(Path(root), url), Path(root), outbox)


def _run(open_task: OpenTask, work: Callable[[Task, T], R], item: T) -> R:
    with open_task() as task:
        return work(task, item)


def delegate(
    cluster: Cluster | None,
    transaction: Transaction,
    engine: DuckDBEngine,
    work: Callable[[Transaction, DuckDBEngine], R],
    brings: Sequence[str] = (),
) -> R:
    """Stage with DuckDB on one executor, or here if there is no cluster.

    `engine` gets the small tables named in `brings`, which `work` leaves in its own unless it returns None.
    """
    if cluster is None:
        return work(transaction, engine)
    base, staged = transaction.base, _keep(Task.here(transaction, cluster), transaction.staged)
    resume = partial(_resume, base.table, base.delta.version() if base.delta else None, work, brings)
    ((result, transaction.staged, tables),) = run_tasks(cluster, transaction, resume, [staged])
    for name, rows in tables.items():
        engine.connection.register(name, rows)
    return result


def _resume(
    table: Table,
    version: int | None,
    work: Callable[[Transaction, DuckDBEngine], R],
    brings: Sequence[str],
    task: Task,
    staged: Staged,
) -> tuple[R, Staged, Mapping[str, Any]]:
    base = Snapshot(task.store, table, None) if version is None else open_snapshot(task.store, table, version)
    transaction = Transaction(base, task.scratch)
    transaction.staged = staged
    with task.open_engine() as engine:
        result = work(transaction, engine)
        tables = {
            name: engine.connection.sql(f"from {name}").to_arrow_table()
            for name in brings
            if result is not None
        }
    return result, _keep(task, transaction.staged), tables


def _keep(task: Task, staged: Staged) -> Staged:
    return replace(staged, files=task.keep_all(staged.files))

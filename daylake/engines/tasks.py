"""Where one piece of a pool's work reads and writes its files, on this host or on an executor."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING
from uuid import uuid4

from daylake.errors import DaylakeError
from daylake.storage.folders import is_remote, open_folder
from daylake.storage.snapshots import PeriodFiles
from daylake.storage.staging import Cluster, StageRequest
from daylake.storage.store import Store
from daylake.storage.transaction import Transaction, select_typed
from daylake.tables.audits import Results
from daylake.tables.declarations import Table, TableFiles
from daylake.tables.sql import literal

if TYPE_CHECKING:
    from daylake.engines.duckdb import DuckDBEngine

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
        """Return a task on this host.

        With a cluster, the files that it keeps are put where the executors can reach them.
        """
        outbox = transaction.name_folder(cluster) if cluster else None
        return cls(transaction.base.store, transaction.scratch, outbox)

    def name_file(self) -> Path:
        """Return a new path for a Parquet file in the task's scratch folder."""
        return self.scratch / f"{uuid4().hex}.parquet"

    def keep(self, file: Path | str) -> str:
        """Make a file outlast the task, and return the path at which the rest of the transaction finds it.

        A local file is moved to the outbox, if there is one.
        """
        if self.outbox is None or is_remote(file):
            return str(file)
        open_folder(self.outbox).take(Path(file), name := f"{uuid4().hex}.parquet")
        return f"{self.outbox}/{name}"

    def keep_all(self, files: PeriodFiles) -> dict[str, dict[str, int]]:
        """Keep each of these files, and return them by period under their new paths."""
        return {at: {self.keep(path): rows for path, rows in found.items()} for at, found in files.items()}

    def reach(self, files: TableFiles) -> TableFiles:
        """Return the files with this task's cache, since they may have been listed on another machine."""
        return replace(files, cache=self.store.cache)

    def retype(self, files: TableFiles, table: Table, sql: str = "from given") -> str:
        """Write the query's rows to a file with exactly the table's types, keep it, and return its path.

        The query reads `files` as `given`. The types must be exact, since Spark cannot read a file's columns
        as any others.
        """
        with self.open_engine() as engine:
            engine.bind("given", self.reach(files))
            engine.fetch(
                f"copy ({select_typed(table, sql, None)}) to {literal(str(path := self.name_file()))}"
            )
        return self.keep(path)

    @contextmanager
    def open_engine(self) -> Iterator["DuckDBEngine"]:
        """Yield a DuckDB engine for this task, which may use `TASK_MB` of memory.

        Running out of memory, and mistakes in the data or the SQL, are raised as `DaylakeError`.
        """
        # The Glue job runs tasks too, and has no DuckDB.
        import duckdb

        from daylake.engines.duckdb import explain_error, open_duckdb

        try:
            with open_duckdb(TASK_MB, self.scratch / uuid4().hex) as engine:
                yield engine
        except duckdb.OutOfMemoryException:
            raise DaylakeError(f"A task needs more than its limit of {TASK_MB:,} MB of memory.") from None
        except (duckdb.DataError, duckdb.ProgrammingError) as error:
            raise DaylakeError(f"A task failed: {explain_error(error)}") from None


def stage_elsewhere(
    url: str, memory_mb: int, threads: int | None, work: tuple[StageRequest, str]
) -> tuple[PeriodFiles, Results]:
    """On an executor, carry out a request in DuckDB. Each attempt has files of its own in the folder."""
    from daylake.engines.duckdb import open_duckdb

    request, folder = work
    with (
        tempfile.TemporaryDirectory() as root,
        open_duckdb(memory_mb, Path(root, "spill"), threads) as engine,
    ):
        task = Task(Store(Path(root), url), Path(root), folder)
        inputs = {name: task.reach(files) for name, files in request.inputs.items()}
        files, results = engine.stage(replace(request, inputs=inputs), f"{root}/staged")
        return task.keep_all(files), results

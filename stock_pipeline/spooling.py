"""Reading price files into scratch files, so that memory does not grow with their number."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from daylake import BadFileError
from daylake.engines import WORKERS, Task, run_tasks
from daylake.ingest import Reject, SourceFile, group_by_size
from daylake.storage import Cluster, Transaction
from stock_pipeline.batches import BATCH_BYTES, read_together
from stock_pipeline.prices import SCHEMA, PriceReader, Prices

INCOMING = SCHEMA.append(pa.field("file", pa.string()))
SPOOL_ROWS = 120_000
TASK_BYTES = 30_000_000

Offered = tuple[SourceFile, str]
"""A file, and the ticker of its rows that name none."""

log = logging.getLogger("daylake.stocks")


@dataclass
class Spool:
    paths: dict[str, int] = field(default_factory=dict)
    """Each with its row count."""
    read: dict[str, tuple[int, Sequence[Reject]]] = field(default_factory=dict)
    """For each price file, its number of valid rows, and the others."""
    refused: dict[str, str] = field(default_factory=dict)

    def add(self, other: "Spool") -> None:
        self.paths |= other.paths
        self.read |= other.read
        self.refused |= other.refused


def spool_files(
    cluster: Cluster | None, transaction: Transaction, reader: PriceReader, files: Sequence[Offered]
) -> Spool:
    def read_all() -> Iterator[Spool]:
        groups = list(group_by_size(files, lambda one: one[0].size, TASK_BYTES if cluster else BATCH_BYTES))
        if cluster:
            yield from run_tasks(cluster, transaction, partial(_spool, reader), groups)
        else:
            with ThreadPoolExecutor(WORKERS) as pool:
                yield from pool.map(partial(_spool, reader, Task.here(transaction)), groups)

    spool = Spool()
    for part in read_all():
        spool.add(part)
        log.info("stocks: read %d of %d files", len(spool.read), len(files))
    pa.default_memory_pool().release_unused()
    return spool


def _spool(reader: PriceReader, task: Task, files: Sequence[Offered]) -> Spool:
    spool, found = Spool(), dict[str, Prices]()
    together = read_together(reader, [(file.path, ticker) for file, ticker in files], task.scratch)
    for at, (file, ticker) in enumerate(files):
        try:
            found[file.name] = together.get(at) or reader.read(file.path, ticker)
        except (BadFileError, OSError) as error:
            spool.refused[file.name] = str(error)
    spool.read = {name: (len(prices.rows), prices.rejects) for name, prices in found.items()}
    if rows := sum(len(prices.rows) for prices in found.values()):
        _write_rows({name: prices.rows for name, prices in found.items()}, path := task.name_file())
        spool.paths[task.keep(path)] = rows
    return spool


def _write_rows(files: Mapping[str, pa.Table], path: Path) -> None:
    rows = pa.concat_tables([SCHEMA.empty_table(), *files.values()])
    owners = np.repeat(np.arange(len(files), dtype=np.int32), np.array([*map(len, files.values())], int))
    pyarrow.parquet.write_table(
        rows.append_column("file", pa.DictionaryArray.from_arrays(owners, pa.array(files, pa.string()))),
        path,
        SPOOL_ROWS,
        use_dictionary=["ticker", "file"],
        compression="none",
        write_statistics=["unterminated"],
        store_schema=False,
    )

"""The converter's writer, which sorts typed rows into their partitions and gives each a Parquet file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake.engines.pool import WORKERS, Pool
from daylake.engines.tasks import Task
from daylake.errors import BadFileError
from daylake.ingest.driver import Driver
from daylake.ingest.formats.contract import Batch
from daylake.ingest.formats.tidying import is_blank
from daylake.ingest.hive.columns import name_folder
from daylake.ingest.parts import Part

MAX_PARTITIONS = 20_000
"""For one file. Past it, the keys are surely the wrong columns."""
HELD_BYTES = 120_000_000
PIECE_ROWS = 120_000
"""Rows are sorted in pieces that fit the processor's cache, which is three times as fast as all at once."""
Values = tuple[Any, ...]


def write_partitions(driver: Driver, keys: Sequence[str], setting: str) -> Driver:
    """Return the driver with a writer that partitions by these columns, whose names are in lower case."""
    return replace(
        driver,
        write=partial(_write, keys, setting),
        held_bytes=HELD_BYTES,
        mixes_files=False,
        check=lambda parts: _refuse_if_too_many(len({part.folder for part in parts}), setting),
    )


def _refuse_if_too_many(partitions: int, setting: str) -> None:
    if partitions > MAX_PARTITIONS:
        raise BadFileError(f"its rows fall into more than {MAX_PARTITIONS:,} partitions; check {setting}")


def _write(keys: Sequence[str], setting: str, task: Task, batches: Sequence[tuple[str, Batch]]) -> list[Part]:
    if not any(len(batch.rows) for _, batch in batches):
        return []
    rows = pa.Table.from_batches([batch.rows for _, batch in batches])
    headings = {name.lower(): name for name in rows.column_names}
    names = [name for name in rows.column_names if name.lower() not in keys]
    # A delimiter at the end of every line leaves a last column with no heading and no values.
    if names[1:] and names[-1] == f"column_{rows.num_columns}" and is_blank(rows[names[-1]]):
        names.pop()

    schema = rows.select(names).schema

    def split(task: Task, start: int) -> dict[Values, pa.RecordBatch]:
        (piece,) = rows[start : start + PIECE_ROWS].combine_chunks().to_batches()
        return _split(piece, [headings[key] for key in keys], names, setting)

    def write(task: Task, values: Values) -> Part:
        path, table = task.name_file(), pa.Table.from_batches(partitions[values])
        pyarrow.parquet.write_table(table, path, dictionary_pagesize_limit=32_768)
        return Part(task.keep(path), schema, len(table), folder=name_folder(keys, values))

    partitions: dict[Values, list[pa.RecordBatch]] = {}
    pool = Pool(task, workers=WORKERS if len(rows) > 10_000 else 1)
    for piece in pool.map(split, range(0, len(rows), PIECE_ROWS)):
        for values, batch in piece.items():
            partitions.setdefault(values, []).append(batch)
    _refuse_if_too_many(len(partitions), setting)
    return pool.map(write, list(partitions))


def _split(
    rows: pa.RecordBatch, keys: Sequence[str], kept: Sequence[str], setting: str
) -> dict[Values, pa.RecordBatch]:
    """Return the `kept` columns of the rows, grouped by the values of the keys."""
    codes = np.zeros(len(rows), np.int64)
    for key in keys:
        encoded = pc.dictionary_encode(rows[key], null_encoding="encode")
        codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        if codes.max() >= 2**16:
            codes = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    counts = np.bincount(codes)
    counts = counts[counts > 0]
    _refuse_if_too_many(len(counts), setting)
    # numpy sorts 16-bit numbers by radix.
    order, starts = np.argsort(codes.astype(np.uint16), kind="stable"), np.cumsum(counts) - counts
    values = [rows[key].take(order[starts]).to_pylist() for key in keys]
    ordered = rows.select(kept).take(order)
    return {
        tuple(column[at] for column in values): ordered.slice(start, count)
        for at, (start, count) in enumerate(zip(starts.tolist(), counts.tolist(), strict=True))
    }

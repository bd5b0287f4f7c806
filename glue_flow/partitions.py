"""Sorting typed rows into their partitions, and writing a Parquet file for each."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake import BadFileError
from daylake.ingest import is_blank
from glue_flow.columns import name_folder

MAX_PARTITIONS = 20_000
"""For one file. Past it, the keys are surely the wrong columns."""
PIECE_ROWS = 120_000
"""Rows are sorted in pieces that fit the processor's cache, which is three times as fast as all at once."""
Values = tuple[Any, ...]


class Part(NamedTuple):
    folder: str
    path: Path
    width: int


def refuse_if_too_many(partitions: int) -> None:
    if partitions > MAX_PARTITIONS:
        raise BadFileError(
            f"its rows fall into more than {MAX_PARTITIONS:,} partitions; check glue.partition_keys"
        )


def write_partitions(rows: pa.Table, keys: Sequence[str], scratch: Path) -> list[Part]:
    names = [name for name in rows.column_names if name not in keys]
    # A delimiter at the end of every line leaves a last column with no heading and no values.
    if names[1:] and names[-1] == f"column_{rows.num_columns}" and is_blank(rows[names[-1]]):
        names.pop()

    def split(start: int) -> dict[Values, pa.RecordBatch]:
        (piece,) = rows[start : start + PIECE_ROWS].combine_chunks().to_batches()
        return _split(piece, keys, names)

    def write(values: Values) -> Part:
        path, table = scratch / f"{uuid4().hex}.parquet", pa.Table.from_batches(partitions[values])
        pyarrow.parquet.write_table(table, path, dictionary_pagesize_limit=32_768)
        return Part(name_folder([key.lower() for key in keys], values), path, len(names))

    partitions: dict[Values, list[pa.RecordBatch]] = {}
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        spread = pool.map if len(rows) > 10_000 else map
        for piece in spread(split, range(0, len(rows), PIECE_ROWS)):
            for values, batch in piece.items():
                partitions.setdefault(values, []).append(batch)
            refuse_if_too_many(len(partitions))
        return list(spread(write, partitions))


def _split(rows: pa.RecordBatch, keys: Sequence[str], kept: Sequence[str]) -> dict[Values, pa.RecordBatch]:
    """By the values of the keys, the `kept` columns of the rows that have them."""
    codes = np.zeros(len(rows), np.int64)
    for key in keys:
        encoded = pc.dictionary_encode(rows[key], null_encoding="encode")
        codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        if codes.max() >= 2**16:
            codes = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    counts = np.bincount(codes)
    counts = counts[counts > 0]
    refuse_if_too_many(len(counts))
    # numpy sorts 16-bit numbers by radix.
    order, starts = np.argsort(codes.astype(np.uint16), kind="stable"), np.cumsum(counts) - counts
    values = [rows[key].take(order[starts]).to_pylist() for key in keys]
    ordered = rows.select(kept).take(order)
    return {
        tuple(column[at] for column in values): ordered.slice(start, count)
        for at, (start, count) in enumerate(zip(starts.tolist(), counts.tolist(), strict=True))
    }

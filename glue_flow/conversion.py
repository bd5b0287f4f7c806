"""Converting one CSV file into Parquet files by partition. The same code runs on Spark's executors."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake.errors import BadFileError
from daylake.files.cells import Cells, read_cells
from daylake.files.layout import find_layout
from glue_flow.columns import Declaration, convert_values, name_columns, name_folder
from glue_flow.tidying import is_blank, tidy

FLUSH_BYTES = 120_000_000
MAX_PARTITIONS = 20_000
"""For one file. Past it, the keys are surely the wrong columns."""


@dataclass
class Converted:
    parts: list[tuple[str, Path, int]] = field(default_factory=list)
    """Each file's partition folder, local path and rows."""
    reject_lines: list[int] = field(default_factory=list)
    reject_reasons: list[str] = field(default_factory=list)


def convert(path: Path, declaration: Declaration, scratch: Path) -> Converted:
    converted = Converted()
    if (layout := find_layout(path)) is None:
        return converted
    names = name_columns(layout.header, layout.width)
    lowered = [name.lower() for name in names]
    if missing := [key for key in declaration.keys if key not in lowered]:
        raise BadFileError(f"it has no column {', '.join(missing)}, which glue.partition_keys needs")
    if len(declaration.keys) == len(names):
        raise BadFileError("all its columns are partition keys; leave one out of glue.partition_keys")
    keys = [names[lowered.index(key)] for key in declaration.keys]
    batches, size, rows = list[pa.RecordBatch](), 0, 0
    # One thread parses while the other sorts and writes.
    with ThreadPoolExecutor(1) as writer:
        writing: Future[None] | None = None
        for cells in tidy(read_cells(path, layout), layout):
            batches.append(_type_rows(cells, names, declaration, converted))
            size, rows = size + batches[-1].get_total_buffer_size(), rows + len(batches[-1])
            _refuse_if_mostly_bad(converted, rows + 10_000)
            if size > FLUSH_BYTES:
                if writing:
                    writing.result()
                writing, batches, size = writer.submit(_write, batches, keys, scratch, converted), [], 0
        if writing:
            writing.result()
    _refuse_if_mostly_bad(converted, rows)
    _write(batches, keys, scratch, converted)
    return converted


def _refuse_if_mostly_bad(converted: Converted, sound: int) -> None:
    if len(converted.reject_lines) > sound:
        line, reason = min(zip(converted.reject_lines, converted.reject_reasons, strict=True))
        raise BadFileError(f"most of its rows are bad; the first is line {line}: {reason}")


def _refuse_if_too_many_partitions(count: int) -> None:
    if count > MAX_PARTITIONS:
        raise BadFileError(
            f"its rows fall into more than {MAX_PARTITIONS:,} partitions; check glue.partition_keys"
        )


def _type_rows(
    cells: Cells, names: Sequence[str], declaration: Declaration, converted: Converted
) -> pa.RecordBatch:
    columns, reasons = [], dict[int, str]()
    for name, texts in zip(names, cells.columns, strict=True):
        kind = declaration.types.get(name.lower(), "string")
        values, bad = convert_values(texts, kind)
        columns.append(values)
        for at in [] if bad is None else pc.indices_nonzero(bad).to_pylist():
            reasons.setdefault(at, f"{name} is {texts[at].as_py()[:40]!r}, which does not fit {kind}")
    converted.reject_lines += [
        *(misfit.line for misfit in cells.misfits),
        *(cells.lines[at].as_py() for at in reasons),
    ]
    converted.reject_reasons += [*(misfit.reason for misfit in cells.misfits), *reasons.values()]
    batch = pa.record_batch(columns, names=names)
    if not reasons:
        return batch
    sound = np.ones(len(batch), bool)
    sound[list(reasons)] = False
    return batch.filter(pa.array(sound))


def _write(batches: list[pa.RecordBatch], keys: Sequence[str], scratch: Path, converted: Converted) -> None:
    if not sum(map(len, batches)):
        return
    rows = pa.Table.from_batches(batches).combine_chunks()
    batches.clear()
    data = rows.drop_columns(keys)
    # A delimiter at the end of every line leaves a last column with no heading and no values.
    if data.column_names[1:] and data.column_names[-1] == f"column_{rows.num_columns}" and is_blank(data[-1]):
        data = data.remove_column(data.num_columns - 1)

    def write(partition: tuple[str, npt.NDArray[np.intp]]) -> tuple[str, Path, int]:
        (folder, places), path = partition, scratch / f"{uuid4().hex}.parquet"
        pyarrow.parquet.write_table(data.take(places), path, dictionary_pagesize_limit=65_536)
        return folder, path, len(places)

    partitions = _split(rows, keys)
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        converted.parts += pool.map(write, partitions) if len(rows) > 10_000 else map(write, partitions)
    _refuse_if_too_many_partitions(len({folder for folder, _, _ in converted.parts}))


def _split(rows: pa.Table, keys: Sequence[str]) -> Iterator[tuple[str, npt.NDArray[np.intp]]]:
    """Each partition's folder, and the places of its rows."""
    codes = np.zeros(len(rows), np.int64)
    for key in keys:
        encoded = pc.dictionary_encode(rows[key].chunk(0), null_encoding="encode")
        codes = codes * len(encoded.dictionary) + encoded.indices.to_numpy()
        if codes.max() >= 2**16:
            codes = pa.array(codes).dictionary_encode().indices.to_numpy().astype(np.int64)
    counts = np.bincount(codes)
    _refuse_if_too_many_partitions(int(np.count_nonzero(counts)))
    # numpy sorts 16-bit numbers by radix.
    order = np.argsort(codes.astype(np.uint16), kind="stable")
    for places in np.split(order, np.cumsum(counts[counts > 0])[:-1]):
        values = [rows[key][places[0]].as_py() for key in keys]
        yield name_folder([key.lower() for key in keys], values), places

"""Converting one CSV file into Parquet files by partition. The same code runs on Spark's executors."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.files.cells import Cells, read_cells
from daylake.files.layout import find_layout
from glue_flow.columns import Declaration, convert_values, name_columns
from glue_flow.partitions import Part, refuse_if_too_many, write_partitions
from glue_flow.tidying import tidy

FLUSH_BYTES = 120_000_000


@dataclass
class Converted:
    parts: list[Part] = field(default_factory=list)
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
    if sum(map(len, batches)):
        converted.parts += write_partitions(pa.Table.from_batches(batches), keys, scratch)
        batches.clear()
        refuse_if_too_many(len({part.folder for part in converted.parts}))

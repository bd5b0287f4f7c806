"""Converting one CSV file into Parquet files by partition. The same code runs on Spark's executors."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from daylake.errors import BadFileError
from daylake.ingest.formats.layout import find_layout
from daylake.ingest.formats.typed import name_columns, read_typed
from daylake.ingest.formats.values import Spelling
from daylake.ingest.rejects import Reject, require_mostly_valid
from glue_flow.columns import Declaration
from glue_flow.partitions import Part, refuse_if_too_many, write_partitions

FLUSH_BYTES = 120_000_000


@dataclass
class Converted:
    parts: list[Part] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)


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
    types = {name: declaration.types[name.lower()] for name in names if name.lower() in declaration.types}
    batches, size, rows = list[pa.RecordBatch](), 0, 0
    # One thread parses while the other sorts and writes.
    with ThreadPoolExecutor(1) as writer:
        writing: Future[None] | None = None
        for typed in read_typed(path, layout, names, types, Spelling("glue.{}")):
            batches.append(typed.rows)
            converted.rejects += typed.rejects
            size, rows = size + batches[-1].get_total_buffer_size(), rows + len(batches[-1])
            require_mostly_valid(converted.rejects, rows + 10_000)
            if size > FLUSH_BYTES:
                if writing:
                    writing.result()
                writing, batches, size = writer.submit(_write, batches, keys, scratch, converted), [], 0
        if writing:
            writing.result()
    require_mostly_valid(converted.rejects, rows)
    _write(batches, keys, scratch, converted)
    return converted


def _write(batches: list[pa.RecordBatch], keys: Sequence[str], scratch: Path, converted: Converted) -> None:
    if sum(map(len, batches)):
        converted.parts += write_partitions(pa.Table.from_batches(batches), keys, scratch)
        batches.clear()
        refuse_if_too_many(len({part.folder for part in converted.parts}))

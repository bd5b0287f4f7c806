"""Converting one CSV file into Parquet files by partition. The same code runs on Spark's executors."""

from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from daylake import BadFileError
from daylake.ingest import Layout, Parsed, name_columns, read_typed, require_mostly_valid, to_snake_case
from glue_flow.columns import Declaration
from glue_flow.partitions import Part, refuse_if_too_many, write_partitions

FLUSH_BYTES = 120_000_000


@dataclass
class Converted(Parsed[Part]):
    declared: list[str] = field(default_factory=list)
    """The declared columns that the file has."""


def convert(
    path: Path,
    layout: Layout,
    folders: Mapping[str, str],
    declaration: Declaration,
    scratch: Path,
    ends_table: bool = True,
) -> Converted:
    """`folders` has the columns that the file's place gives it."""
    converted = Converted(header_end=layout.header_end, last_line=layout.header_end)
    # A heading takes the declared name that differs from it only in case, spaces or punctuation.
    declared = {to_snake_case(name): name for name in [*declaration.types, *declaration.keys]}
    own = name_columns([_rename(heading, declared) for heading in layout.header], layout.width)
    more = {
        name: value
        for key, value in folders.items()
        if (name := _rename(key, declared)).lower() not in map(str.lower, own)
    }
    names = {name.lower(): name for name in [*own, *more]}
    if missing := [key for key in declaration.keys if key not in names]:
        raise BadFileError(f"it has no column {', '.join(missing)}, which glue.partition_keys needs")
    if len(declaration.keys) == len(names):
        raise BadFileError("all its columns are partition keys; leave one out of glue.partition_keys")
    keys = [names[key] for key in declaration.keys]
    converted.declared = [name for name in declaration.types if name in names]
    types = {names[name]: declaration.types[name] for name in converted.declared}
    batches, size = list[pa.RecordBatch](), 0
    # One thread parses while the other sorts and writes.
    with ThreadPoolExecutor(1) as writer:
        writing: Future[None] | None = None
        for typed in read_typed(path, layout, own, types, more, ends_table):
            batches.append(typed.rows)
            converted.count(len(typed.rows), typed.rejects, typed.last_line)
            converted.give_up_if_bad()
            size += typed.rows.get_total_buffer_size()
            if size > FLUSH_BYTES:
                if writing:
                    writing.result()
                writing, batches, size = writer.submit(_write, batches, keys, scratch, converted), [], 0
        if writing:
            writing.result()
    require_mostly_valid(converted.rejects, converted.rows)
    _write(batches, keys, scratch, converted)
    return converted


def _rename(heading: str, declared: Mapping[str, str]) -> str:
    name = declared.get(to_snake_case(heading), heading)
    return heading if name == " ".join(heading.lower().split()) else name


def _write(batches: list[pa.RecordBatch], keys: Sequence[str], scratch: Path, converted: Converted) -> None:
    if sum(map(len, batches)):
        converted.parts += write_partitions(pa.Table.from_batches(batches), keys, scratch)
        batches.clear()
        refuse_if_too_many(len({part.folder for part in converted.parts}))

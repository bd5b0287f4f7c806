"""Parsed rows in scratch files, so that memory does not grow with a source."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from daylake.engines.tasks import Task
from daylake.errors import BadFileError
from daylake.ingest.formats.contract import Batch, Reject

SPARE_REJECTS = 10_000
"""An input is given up part way once its bad rows outnumber the others by more than this."""
GROUP_ROWS, HELD_BYTES = 120_000, 30_000_000
REJECTS = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string()})

Named = tuple[str, Batch]
"""A batch, with the name of its input."""


class Part(NamedTuple):
    """One Parquet file of parsed rows."""

    path: str
    schema: pa.Schema
    rows: int
    shift: int = 0
    """What must be added to the lines of a piece to give those of its file."""
    folder: str = ""
    """The partition that the rows belong to, if the writer sorts them into partitions."""
    shortened: frozenset[tuple[str, str]] = frozenset()
    """That of its batches."""
    facts: Sequence[Any] = ()
    """What a source's own writer says of it."""


Write = Callable[[Task, Sequence[Named]], list[Part]]


def write_parts(task: Task, batches: Sequence[Named]) -> list[Part]:
    """Write the rows with their file and line, in one part for each set of columns."""
    # The Glue job, which has a writer of its own, lacks the libraries that this needs.
    from daylake.ingest.declarations import FILE, LINE

    alike: dict[pa.Schema, list[pa.RecordBatch]] = {}
    for name, batch in batches:
        names = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), len(batch.rows)), [name])
        rows = batch.rows.append_column(FILE, names).append_column(LINE, batch.lines)
        alike.setdefault(rows.schema, []).append(rows)
    parts, shortened = [], frozenset(pair for _, batch in batches for pair in batch.shortened)
    for schema, found in alike.items():
        rows, path = pa.Table.from_batches(found), task.name_file()
        repeated = [one.name for one in schema if pa.types.is_dictionary(one.type)]
        options = {"use_dictionary": repeated, "compression": "none", "write_statistics": False}
        pyarrow.parquet.write_table(rows, path, GROUP_ROWS, store_schema=False, **options)
        stored = schema.set(schema.get_field_index(FILE), pa.field(FILE, pa.string()))
        parts.append(Part(task.keep(path), stored, len(rows), shortened=shortened))
    return parts


@dataclass
class Parsed:
    """What one input, or one piece of it, has given."""

    header_end: int = 0
    last_line: int = 0
    rows: int = 0
    parts: list[Part] = field(default_factory=list)
    """A part that small files share is listed with the first of them that has rows."""
    rejects: list[Reject] = field(default_factory=list)
    reject_lead: int = 0
    """The most by which bad rows can have outnumbered the others, at any point."""
    columns: set[str] = field(default_factory=set)
    readings: Mapping[str, str] = field(default_factory=dict)
    again_at: float | None = None
    """The earliest of its batches'."""
    may_be_bad: bool = False
    """Whether it is only a part of something, so that its share of bad rows says nothing."""

    def add(self, batch: Batch) -> None:
        """Count the batch, and raise if the input has turned out to be mostly bad."""
        self.rejects += batch.rejects
        self.reject_lead = max(self.reject_lead, len(self.rejects) - self.rows)
        self.rows, self.last_line = self.rows + len(batch.rows), batch.last_line
        self.columns.update(batch.rows.column_names)
        for name, reading in batch.readings.items():
            if self.readings.get(name, reading) != reading:
                setting = "decimal_mark" if reading in (".", ",") else "date_order"
                raise BadFileError(f"its column {name} is not written in one way throughout; set {setting}")
        self.readings = {**self.readings, **batch.readings}
        self.again_at = min(filter(None, [self.again_at, batch.again_at]), default=None)
        if not self.may_be_bad:
            self.require_mostly_valid(is_whole=False)

    def require_mostly_valid(self, is_whole: bool = True) -> None:
        """Refuse an input whose rows are mostly bad. One that is not read whole yet may still recover."""
        if (bad := len(self.rejects)) > self.rows + (0 if is_whole else SPARE_REJECTS):
            line, reason = min(self.rejects)
            raise BadFileError(
                f"{bad:,} of its {bad + self.rows:,} rows are bad; the first is line {line}: {reason}"
            )

    def tabulate_rejects(self, file: str) -> pa.Table:
        """Return the rejected rows as a table with the columns `file`, `line` and `reason`."""
        lines, reasons = zip(*self.rejects, strict=True) if self.rejects else ((), ())
        return pa.table([[file] * len(lines), lines, reasons], schema=REJECTS)


def spool(
    task: Task,
    name: str,
    batches: Iterable[Batch],
    parsed: Parsed,
    write: Write = write_parts,
    limit: int = HELD_BYTES,
) -> list[Named]:
    """Count the batches into `parsed` and write them. Return the last few, which are not written yet."""
    held, size = list[Named](), 0
    # One thread parses while the other writes.
    with ThreadPoolExecutor(1) as thread:
        writing: Future[list[Part]] | None = None
        for batch in batches:
            parsed.add(batch)
            held.append((name, batch))
            size += batch.rows.nbytes
            if size > limit:
                parsed.parts += writing.result() if writing else []
                writing, held, size = thread.submit(write, task, held), [], 0
        parsed.parts += writing.result() if writing else []
    return held


def join_pieces(pieces: Sequence[Parsed | str]) -> Parsed | None:
    """Return what reading the file whole gives, or None if only doing that can tell."""
    whole = Parsed()
    for piece in pieces:
        if isinstance(piece, str) or len(whole.rejects) - whole.rows + piece.reject_lead > SPARE_REJECTS:
            return None
        if any(whole.readings.get(name, reading) != reading for name, reading in piece.readings.items()):
            return None
        shift = whole.last_line - piece.header_end if whole.last_line else 0
        whole.rejects += [Reject(line + shift, reason) for line, reason in piece.rejects]
        whole.parts += [part._replace(shift=shift) for part in piece.parts]
        whole.last_line, whole.rows = piece.last_line + shift, whole.rows + piece.rows
        whole.columns, whole.readings = whole.columns | piece.columns, {**whole.readings, **piece.readings}
    return whole if len(whole.rejects) <= whole.rows else None

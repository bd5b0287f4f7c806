"""The parser of access logs: ranges of lines go in, and batches of events and rejects come out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake import BadFileError
from daylake.engines import open_duckdb
from daylake.ingest import SourceFile
from ikyu_etl.logs import events
from ikyu_etl.logs.formats import Delimited, Format, Shape
from ikyu_etl.logs.lines import BLOCK_BYTES, START, Position, Scan, read_blocks

PARSER_MB = 1000
PARSE_BYTES = 32_000_000


@dataclass(frozen=True)
class LineRange:
    """The lines of one file that are to be read into one log."""

    file: SourceFile
    shape: Shape
    log: str
    start: int
    end: int
    """The offset at which its bytes end."""
    position: Position = START
    """At or before `start`."""
    stop: int | None = None
    """None for a file that has not been scanned, which is read to its end."""
    known: tuple[int, int] | None = None
    """A line's index and checksum, which show that the file is still what was scanned."""

    def cut(self, positions: Sequence[Position], size: int) -> Iterator["LineRange"]:
        """Yield pieces of about this size. A table stays whole, since its rows may take several lines."""
        marks = [self.position]
        for position in () if isinstance(self.shape.format, Delimited) else positions[:-1]:
            if position.offset - marks[-1].offset >= size:
                marks.append(position)
        for first, following in pairwise(marks):
            known = (following.line - 1, following.checksum)
            yield replace(self, position=first, stop=following.line, known=known, end=following.offset)
        yield replace(self, position=marks[-1])


@dataclass
class Noticed:
    """What reading shows of whole files, by their names."""

    refused: dict[str, str] = field(default_factory=dict)
    scans: dict[str, Scan] = field(default_factory=dict)
    """Those of the files that had none."""


def parse_ranges(
    ranges: Sequence[LineRange], rules: events.Rules, noticed: Noticed
) -> Iterator[events.Parsed]:
    """Yield the events and the rejects. Small files of one format share a batch, so that they cost little."""
    by_format: dict[Format, list[LineRange]] = {}
    for line_range in ranges:
        by_format.setdefault(line_range.shape.format, []).append(line_range)
    # This engine sees raw lines, so it has nowhere to spill.
    with open_duckdb(PARSER_MB, None, threads=1) as engine:
        for form, group in by_format.items():
            for parts in _gather(group, noticed):
                lines = pa.concat_tables(parts)
                # Copying small parts into one costs less than handing each to the engine.
                lines = lines.combine_chunks() if len(parts) > 2 * PARSE_BYTES / BLOCK_BYTES else lines
                yield events.parse(engine.connection, lines, form, rules)


def _gather(ranges: Sequence[LineRange], noticed: Noticed) -> Iterator[list[pa.Table]]:
    parts, size = list[pa.Table](), 0
    for line_range in ranges:
        try:
            for part in _number(line_range, noticed.scans):
                parts.append(part)
                size += part["text"].nbytes + 100 * len(part)
                if size >= PARSE_BYTES:
                    yield parts
                    parts, size = [], 0
        except (BadFileError, OSError) as error:
            noticed.refused[line_range.file.name] = str(error)
    if parts:
        yield parts


def _repeat(text: str, times: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(
        np.zeros(times, np.int32), pa.array([text], pa.string()), safe=False
    )


def _number(line_range: LineRange, scans: dict[str, Scan]) -> Iterator[pa.Table]:
    file, shape, stop, known = line_range.file, line_range.shape, line_range.stop, line_range.known
    start, seen, end = max(line_range.start, shape.header_lines), Scan(), 0
    path = file.fetch_part(line_range.position.offset, line_range.end)
    for block in read_blocks(path, shape, line_range.position):
        index, end = block.index, block.index + len(block.ends)
        if known and index <= known[0] < end and block.checksums[known[0] - index] == known[1]:
            known = None
        if stop is None:
            seen.add(block)
        if end > start:
            lines = pa.table(
                {
                    "text": block.decode(shape.encoding),
                    "file": _repeat(file.name, end - index),
                    "log": _repeat(line_range.log, end - index),
                    "line": np.arange(index + 1, end + 1),
                    "checksum": block.checksums,
                }
            )
            lines = lines[max(0, start - index) : (stop or end) - index]
            yield from _drop_blank(lines, shape) if block.may_have_blanks or not len(lines) else [lines]
        if stop and end >= stop:
            break
    if known or end < (stop or 0):
        raise BadFileError("it changed while it was being read; the next run reads it again")
    if stop is None:
        scans[file.name] = seen


def _drop_blank(lines: pa.Table, shape: Shape) -> Iterator[pa.Table]:
    pattern = r"^[\s,;\x1a]*$" + ("|^#" if shape.has_comments else "")
    blank = pc.match_substring_regex(lines["text"], pattern).combine_chunks()
    if blank.false_count:
        yield lines.filter(pc.invert(blank)) if blank.true_count else lines

"""The parser of access logs: ranges of lines go in, and batches of events and rejects come out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.ingest.formats.contract import Batch, Input, Stretch
from daylake.ingest.listing import group_by_size
from daylake.ingest.logs import parsing
from daylake.ingest.logs.briefs import Brief
from daylake.ingest.logs.formats import Delimited, Format, Shape
from daylake.ingest.logs.inspection import Found
from daylake.ingest.logs.lines import START, Position, Scan, read_blocks

_CODED = pa.dictionary(pa.int32(), pa.string())
PARSE_BYTES, TOGETHER_BYTES = 32_000_000, 48_000_000


@dataclass(frozen=True)
class LineRange:
    """The lines of one file that are to be read into one log."""

    found: Found
    shape: Shape
    log: str
    start: int
    position: Position = START
    """At or before `start`."""
    stop: int | None = None
    """None for a file that has not been scanned, which is read to its end."""
    known: tuple[int, int] | None = None
    """A line's index and checksum, which show that the file is still what was scanned."""

    def cut(self, size: int) -> Iterator[Stretch]:
        """Yield stretches of about this size. A table stays whole, since its rows may take several lines."""
        marks = [self.position]
        for position in () if isinstance(self.shape.format, Delimited) else self.found.positions[:-1]:
            if position.offset - marks[-1].offset >= size:
                marks.append(position)
        for first, following in pairwise(marks):
            known = (following.line - 1, following.checksum)
            piece = replace(self, position=first, stop=following.line, known=known)
            yield Stretch(first.offset, following.offset, piece)
        yield Stretch(marks[-1].offset, self.found.change.record.size, replace(self, position=marks[-1]))


@dataclass(frozen=True)
class LogParser:
    """Turns inputs into masked events and rejects. The context of each is its `LineRange`."""

    brief: Brief

    def __call__(self, given: Input) -> Iterator[Batch]:
        scan, parse = Scan(), self._open()
        for parts in group_by_size(_number(given, scan), _measure, PARSE_BYTES):
            yield from parse(pa.concat_tables(parts), given.context.shape.format).values()
        yield from _report(given, scan)

    def parse_together(self, inputs: Sequence[Input], scratch: Path) -> dict[str, list[Batch]]:
        """Parse small files of one format as one, so that they cost little. Packed ones may be large."""
        found, by_format = dict[str, list[Batch]](), dict[Format, list[pa.Table]]()
        size = 0
        for given in inputs:
            scan, parts = Scan(), list[pa.Table]()
            with suppress(BadFileError, OSError):
                for part in _number(given, scan):
                    if (size := size + part["text"].nbytes) > TOGETHER_BYTES:
                        break
                    parts.append(part)
                else:
                    by_format.setdefault(given.context.shape.format, []).extend(parts)
                    found[given.name] = _report(given, scan)
            if size > TOGETHER_BYTES:
                break
        parse = self._open()
        for form, parts in by_format.items():
            # Copying small parts into one costs less than handing each to the engine.
            batches = parse(pa.concat_tables(parts).combine_chunks(), form) if parts else {}
            for name, batch in batches.items():
                found[name].insert(0, batch)
        return found

    def _open(self) -> Callable[[pa.Table, Format], dict[str, Batch]]:
        brief = self.brief
        return partial(parsing.parse, brief.rules, brief.rules.open_parser(brief.read_key(), brief.erased))


def _report(given: Input, scan: Scan) -> list[Batch]:
    """Return a batch with no rows that hands the scan to the writer, unless the file had one already."""
    nothing = pa.array([], pa.int64())
    facts = [(given.context.found, scan)]
    return [] if given.context.stop else [Batch(pa.record_batch({"line": nothing}), nothing, facts=facts)]


def _measure(lines: pa.Table) -> int:
    return int(lines["text"].nbytes) + 100 * len(lines)


def _number(given: Input, seen: Scan) -> Iterator[pa.Table]:
    line_range: LineRange = given.context
    shape, stop, known = line_range.shape, line_range.stop, line_range.known
    start, end = max(line_range.start, shape.header_lines), 0
    for block in read_blocks(given.path, shape, line_range.position):
        index, end = block.index, block.index + len(block.ends)
        if known and index <= known[0] < end and block.checksums[known[0] - index] == known[1]:
            known = None
        if stop is None:
            seen.add(block)
        if end > start:
            lines = pa.table(
                {
                    "text": block.decode(shape.encoding),
                    "file": pa.repeat(pa.scalar(given.name, _CODED), end - index),
                    "log": pa.repeat(pa.scalar(line_range.log, _CODED), end - index),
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


def _drop_blank(lines: pa.Table, shape: Shape) -> Iterator[pa.Table]:
    pattern = r"^[\s,;\x1a]*$" + ("|^#" if shape.has_comments else "")
    blank = pc.match_substring_regex(lines["text"], pattern).combine_chunks()
    if blank.false_count:
        yield lines.filter(pc.invert(blank)) if blank.true_count else lines

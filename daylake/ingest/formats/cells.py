"""A delimited file's rows as batches of text cells, each row with its line number."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from daylake.errors import BadFileError
from daylake.ingest.formats.casts import has_text
from daylake.ingest.formats.layout import Layout
from daylake.ingest.formats.streams import MAX_LINE_BYTES, is_plain, open_bytes
from daylake.ingest.formats.text import find_line, refuse_encoding

BLOCK_BYTES = MAX_LINE_BYTES
"""A batch has the rows that end in one block of the file, counted in UTF-8."""
SWALLOWED_ROWS = 3
WIDE, MAX_BLANK_CELLS = 40, 50_000_000
"""The parser makes a whole row of each blank line, which in a wide table takes much memory."""


@dataclass(frozen=True)
class Misfit:
    """A row with more or fewer cells than the others."""

    line: int
    text: str
    reason: str


@dataclass(frozen=True)
class Cells:
    """A batch of a file's rows as columns of text, with their line numbers and the misfits among them."""

    columns: Sequence[pa.Array]
    lines: pa.Array
    misfits: Sequence[Misfit]
    last_line: int = 0
    """The last that has been read, whatever it held."""

    def without(self, places: Sequence[int], reason: str = "") -> "Cells":
        """Return the cells without these rows, which become misfits if there is a reason."""
        if not places:
            return self
        kept = np.delete(np.arange(len(self.lines)), places)
        misfits = [*self.misfits, *(Misfit(self.lines[at].as_py(), "", reason) for at in places if reason)]
        columns = [column.take(kept) for column in self.columns]
        return Cells(columns, self.lines.take(kept), misfits, self.last_line)


def join_cells(batches: Sequence[Cells]) -> Cells:
    """Return consecutive batches as one."""
    if len(batches) == 1:
        return batches[0]
    *columns, lines = map(pa.concat_arrays, zip(*([*one.columns, one.lines] for one in batches), strict=True))
    return Cells(columns, lines, [row for one in batches for row in one.misfits], batches[-1].last_line)


def read_cells(path: Path, layout: Layout) -> Iterator[Cells]:
    """Yield every row after the header, but for empty ones and repetitions of the header."""
    skipped: deque[Any] = deque()

    def skip(row: Any) -> str:
        skipped.append(row)
        return "skip"

    if not layout.has_rows:
        return
    if layout.width > WIDE:
        _refuse_many_blank_lines(path, layout.width)
    names = [str(at) for at in range(layout.width)]
    numbering = _Numbering(layout, skipped)
    with pa.OSFile(os.fsencode(path)) if is_plain(path) else open_bytes(path) as stream:
        try:
            reader = pyarrow.csv.open_csv(
                stream,
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=BLOCK_BYTES,
                    skip_rows=layout.header_end,
                    column_names=names,
                    encoding="utf8" if layout.encoding == "utf_8" else layout.encoding,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    escape_char=layout.escape or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=skip,
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
            )
            for batch in reader:
                cells = numbering.number(batch.columns)
                yield _drop_headers(cells.without(_find_rows(cells, _is_blank)), layout)
        except (pa.ArrowInvalid, UnicodeError, OSError) as error:
            raise _explain(error, path, layout) from None
    if skipped:
        yield numbering.number([pa.array([], pa.string())] * layout.width, last=True)
    numbering.check_end()


def _refuse_many_blank_lines(path: Path, width: int) -> None:
    with open_bytes(path) as stream:
        while block := stream.read(MAX_LINE_BYTES):
            if max(block.count(b"\n"), block.count(b"\r")) * width > MAX_BLANK_CELLS:
                raise BadFileError(f"most of its lines are far too short for its {width:,} columns")


def _explain(error: Exception, path: Path, layout: Layout) -> BadFileError:
    # The library's message may quote a row, and rows may hold personal data.
    if "straddl" in str(error):
        found = find_line(
            path, layout.encoding, lambda line: len(line) > MAX_LINE_BYTES // 4 or line.count('"') % 2 == 1
        )
        if found and len(found[1]) <= MAX_LINE_BYTES // 4:
            return BadFileError(f"a quote on line {found[0]}, or a later one, is not closed")
        where = f"line {found[0]}" if found else "a line"
        return BadFileError(f"{where} is longer than the limit of {MAX_LINE_BYTES // 10**6} MB")
    if isinstance(error, OSError):
        return BadFileError(f"it is cut off or damaged ({error})")
    if isinstance(error, UnicodeError) or "UTF8" in str(error):
        return refuse_encoding(path, layout.encoding, layout.spelling.name("encoding"))
    return BadFileError("it cannot be read as a delimited table")


class _Numbering:
    """Turns the parser's row numbers into line numbers. They differ after a quoted line break."""

    def __init__(self, layout: Layout, skipped: deque[Any]) -> None:
        self.layout, self.skipped = layout, skipped
        self.row = self.line = layout.header_end + 1
        self.open_quote: int | None = None

    def number(self, columns: Sequence[pa.Array], last: bool = False) -> Cells:
        count = len(columns[0])
        misfits: list[Any] = []
        while self.skipped and (last or self.skipped[0].number <= self.row + count + len(misfits)):
            misfits.append(self.skipped.popleft())
        places = [row.number - self.row for row in misfits]
        valid = np.ones(count + len(misfits), bool)
        valid[places] = False
        heights = np.ones(len(valid), np.int64)
        heights[places] += np.array([row.text.count("\n") for row in misfits], np.int64)
        for column in columns:
            if count and has_text(column, "\n"):
                heights[valid] += pc.count_substring(column, "\n").to_numpy()
        lines = self.line + np.cumsum(heights) - heights
        self.row, self.line = self.row + len(valid), self.line + int(heights.sum())
        self._refuse_swallowed_rows(columns, heights[valid], lines[valid])
        found = []
        for row, line in zip(misfits, lines[places].tolist(), strict=True):
            if "\n" in row.text:
                self.open_quote = line
                self.check_end()
            if row.text.strip(f'{self.layout.delimiter}" \t\x1a'):
                reason = f"has {row.actual_columns} cells where the header has {row.expected_columns}"
                found.append(Misfit(line, row.text, reason))
        if count:
            self.open_quote = int(lines[valid][-1]) if columns[-1][-1].as_py().endswith("\n") else None
        return Cells(columns, pa.array(lines[valid]), found, self.line - 1)

    def _refuse_swallowed_rows(self, columns: Sequence[pa.Array], heights: Any, lines: Any) -> None:
        """Two stray quotes make one cell of all the rows between them."""
        delimiter, marks = self.layout.delimiter, self.layout.width - 1
        for at in np.flatnonzero(heights > SWALLOWED_ROWS + 1).tolist() if marks else ():
            inner = delimiter.join(column[at].as_py() for column in columns).split("\n")[1:-1]
            if all(line.count(delimiter) == marks for line in inner):
                raise BadFileError(f"a quote on line {lines[at]} is not closed, and takes in whole rows")

    def check_end(self) -> None:
        """Refuse the file if a quote is still open.

        The parser reads a quote that is never closed as one long cell, which would hide whole rows.
        """
        if self.open_quote:
            raise BadFileError(f"a quote on line {self.open_quote} is not closed")


def _find_rows(cells: Cells, test: Callable[[pa.Array], pa.Array]) -> list[int]:
    """Return the places of the rows whose cells all pass the test."""
    places = None
    for column in cells.columns:
        found = pc.indices_nonzero(test(column.take(places) if places else column))
        if not (places := places.take(found) if places else found):
            break
    return places.to_pylist() if places else []


def _is_blank(texts: pa.Array) -> pa.Array:
    return pc.or_(pc.utf8_is_space(texts), pc.invert(pc.binary_length(texts).cast(pa.bool_())))


def _drop_headers(cells: Cells, layout: Layout) -> Cells:
    """Drop the headers of files that were joined end to end."""
    header = [name.strip() for name in [*layout.header, *[""] * layout.width][: layout.width]]
    longest = max(header, key=len)
    if not any(has_text(column, longest) for column in cells.columns):
        return cells
    marked = dict.fromkeys([f"\ufeff{header[0]}", f'\ufeff"{header[0]}"'], header[0])
    known, repeats = pa.array([*header, *marked]), []
    for at in _find_rows(cells, lambda texts: pc.is_in(pc.utf8_trim_whitespace(texts), known)):
        row = [marked.get(text := column[at].as_py().strip(), text) for column in cells.columns]
        if row == header:
            repeats.append(at)
        elif len(row) > 2 and sorted(row) == sorted(header):
            raise BadFileError(f"line {cells.lines[at]} is its header in another order; split the file there")
    # A lone word may as well be a value, so it is counted.
    return cells.without(repeats, "repeats the header" if layout.width == 1 else "")

"""A delimited file whose cells can be gone through again, so that each column gets one reading."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from daylake.ingest.formats.cells import Cells, join_cells, read_cells
from daylake.ingest.formats.layout import Layout
from daylake.ingest.formats.numbers import Clues
from daylake.ingest.formats.streams import open_bytes
from daylake.ingest.formats.values import Columns, Converter

JOINED_BLOCKS, MISFITS_PER_BLOCK = 10, 1000

Prepare = Callable[[Iterator[Cells]], Iterator[Cells]]


def _join_blocks(blocks: Iterator[Cells]) -> Iterator[Cells]:
    """Join a file's blocks into larger batches.

    Misfits are slow to read, so they end a batch early, which lets its reader give the file up.
    """
    held, size = list[Cells](), 0
    for cells in blocks:
        held.append(cells)
        size += 1 + len(cells.misfits) // MISFITS_PER_BLOCK
        if size >= JOINED_BLOCKS:
            yield join_cells(held)
            held, size = [], 0
    if held:
        yield join_cells(held)


class Sheet:
    """The rows of a delimited file, as batches of text cells. A small file is read only once."""

    def __init__(self, path: Path, layout: Layout, prepare: Prepare = _join_blocks) -> None:
        """Set up the sheet without reading it. `prepare` turns the file's blocks into its batches."""
        self.path, self.layout, self._prepare = path, layout, prepare
        self._rest: Iterator[Cells] | None = None

    @cached_property
    def _first(self) -> list[Cells]:
        self._rest = self._prepare(read_cells(self.path, self.layout))
        return list(islice(self._rest, 2))

    def __iter__(self) -> Iterator[Cells]:
        yield from self._first
        if self._first[1:]:
            rest, self._rest = self._rest, None
            yield from rest or islice(self._prepare(read_cells(self.path, self.layout)), 2, None)

    def skip(self, count: int) -> None:
        """Leave out the first rows, which belong to the header."""
        self._first[:1] = [cells.without(range(min(count, len(cells.lines)))) for cells in self._first[:1]]

    def read_column(self, at: int) -> Iterator[pa.Array]:
        """Yield one column's cells from each batch that has rows."""
        return (cells.columns[at] for cells in self if len(cells.lines))

    def make_converter(
        self, name: Callable[[Sequence[pa.Array]], Columns], types: Mapping[str, str], **clues: Any
    ) -> Converter:
        """Return what types the columns that `name` picks from a batch. `clues` are fields of `Clues`."""
        given = Clues(self.layout.delimiter, **clues)
        return Converter(types, self.layout.spelling, given, lambda: (name(cells.columns) for cells in self))

    def ends_in_line_break(self) -> bool:
        """Tell whether the last row is surely whole."""
        with open_bytes(self.path) as stream:
            # A packed stream has its own end mark, which has been checked.
            if not stream.seekable():
                return True
            stream.seek(max(0, stream.seek(0, 2) - 2))
            return stream.read().rstrip(b"\0").endswith((b"\n", b"\r"))

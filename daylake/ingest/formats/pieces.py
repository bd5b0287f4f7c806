"""Cutting a large plain file into pieces of whole lines, which separate machines read."""

import codecs
import re
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.ingest.formats.cells import BLOCK_BYTES
from daylake.ingest.formats.layout import Layout, Spelling
from daylake.ingest.formats.streams import MAX_LINE_BYTES, is_plain
from daylake.ingest.formats.text import HEAD_BYTES

MIN_PIECE_BYTES = 3 * BLOCK_BYTES
"""The header must lie in the first piece, and a footer with the rows above it in the last."""

# These keep no state between lines, and use the byte of a line feed for nothing else.
_CUTTABLE = re.compile(
    r"utf-8|ascii|cp(125\d|437|85\d|866|874|932|949|950)|iso8859-\d+|koi8-\w|mac-\w+"
    r"|shift_jis|euc_jp|euc_kr|gb(k|2312|18030)|big5"
)


@dataclass(frozen=True)
class Piece:
    """The lines of a file that begin after the byte `start`, up to the one that holds the byte `end`."""

    layout: Layout
    """That of the whole file."""
    start: int
    end: int
    is_last: bool


def plan_pieces(
    stream: BinaryIO, size: int, piece_bytes: int, spelling: Spelling, scratch: Path
) -> list[Piece]:
    """Return the file's pieces, or none if it is to be read whole. Only its head is read."""
    if (count := size // max(piece_bytes, MIN_PIECE_BYTES)) < 2:
        return []
    head = scratch / "head"
    head.write_bytes(stream.read(HEAD_BYTES))
    layout = spelling.find_layout(head) if is_plain(head) else None
    if not layout or layout.escape or not _CUTTABLE.fullmatch(codecs.lookup(layout.encoding).name):
        return []
    edges = [size * at // count for at in range(count + 1)]
    return [Piece(layout, start, end, end == size) for start, end in pairwise(edges)]


def copy_piece(stream: BinaryIO, piece: Piece, path: Path) -> Layout:
    """Write the piece as a file of its own, and return that file's layout.

    A piece starts with a row only if the one before ended with a row, so no piece counts unless all do.
    """
    stream.seek(piece.start)
    if piece.start:
        _finish_line(stream)
    text = stream.read(max(piece.end - stream.tell(), 0)) + _finish_line(stream)
    layout = replace(piece.layout, encoding="utf_8")
    if piece.layout.encoding != layout.encoding:
        try:
            text = text.decode(piece.layout.encoding).encode()
        except UnicodeError:
            raise BadFileError(f"a piece of it is not {piece.layout.encoding} text") from None
    if piece.start:
        # A line stands in for the header, so that no row is taken for the mark of a packed file.
        text, layout = b"-\n" + text, replace(layout, header_end=1, below=[])
    if not piece.is_last and _ends_inside_quotes(text, layout.header_end, layout.delimiter):
        raise BadFileError("a piece of it ends at a quoted line break")
    path.write_bytes(text)
    return layout


def _finish_line(stream: BinaryIO) -> bytes:
    rest = stream.readline(MAX_LINE_BYTES)
    if len(rest) == MAX_LINE_BYTES:
        raise BadFileError("it has no line feed near the end of a piece")
    return rest


def _ends_inside_quotes(text: bytes, skipped_lines: int, delimiter: str) -> bool:
    """Return whether the text ends inside a quoted cell.

    This follows the parser's rules: a quote opens only at the start of a cell, and two stand for one.
    """
    if b'"' not in text:
        return False
    breaks = islice(re.finditer(rb"\r\n?|\n", text), skipped_lines)
    start = max((found.end() for found in breaks), default=3 if text.startswith(codecs.BOM_UTF8) else 0)
    ends = rf"\x{ord(delimiter):02x}\r\n"
    cells = rf'^(?:(?:"(?:[^"]|"")*")?(?:[^"{ends}][^{ends}]*)?[{ends}])*$'
    return not pc.match_substring_regex(pa.scalar(text[start:], pa.large_binary()), cells).as_py()

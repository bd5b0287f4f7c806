"""How a delimited file is laid out: its encoding, its delimiter and where its header is."""

import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

import charset_normalizer

from daylake.errors import BadFileError

ENCODINGS = ["utf_8", "utf_16", "cp932", "cp1252"]
DELIMITERS = ",;\t|"
HEAD_BYTES = 4_000_000
HEAD_ROWS = 60


@dataclass(frozen=True)
class Layout:
    encoding: str
    delimiter: str
    header: Sequence[str]
    above: Sequence[Sequence[str]]
    """The rows before the header."""
    below: Sequence[Sequence[str]]
    """The first rows after it."""
    header_end: int
    """The number of the header's last line."""
    width: int
    """The cells in a sound row, which may end in a delimiter where the header does not, or the reverse."""


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as raw:
        return raw.read(2) == b"\x1f\x8b"


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """The file's bytes, decompressed if it is gzipped."""
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as stream:
            yield cast(BinaryIO, stream)
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise BadFileError("its gzip data is cut off or damaged") from None
    except PermissionError:
        raise BadFileError("permission to read it is denied") from None


def read_head(path: Path, size: int = HEAD_BYTES) -> tuple[str, str]:
    """The text that the file starts with, and its encoding."""
    with open_bytes(path) as stream:
        head = stream.read(size)
    if len(head) == size:
        # Whole lines only, and an even length for UTF-16, so that no character is cut in two.
        head = head[: (max(head.rfind(b"\n"), head.rfind(b"\r")) + 1) // 2 * 2 or size]
    matches = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=1.0)
    # Accented UTF-8 is often valid CP932 too, and the library may rank that higher.
    found = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if found is None or str(found)[:1000].count("\0") > 5:
        raise BadFileError("it is not text in UTF-8, UTF-16, CP932 or CP1252")
    return str(found).removeprefix("\ufeff"), found.encoding


def find_layout(path: Path, score: Callable[[Sequence[str]], int] | None = None) -> Layout | None:
    """Take as header the first row that `score` rates highest, or with no `score` the first below any titles.

    None means that the file is empty.
    """
    text, encoding = read_head(path)
    if not text.strip():
        return None
    if text.lstrip()[:14].lower().startswith(("<!doctype", "<html", "<?xml")):
        raise BadFileError("it is a web page (HTML), not a table; a download may have failed")
    if score is None:
        return _find_any_header(text, encoding)
    best, best_score = None, 0
    for delimiter in DELIMITERS:
        if best and delimiter not in text[:20_000]:
            continue
        rows = _split_head(text, delimiter)
        for at, (cells, _) in enumerate(rows):
            if (rating := score(cells)) > best_score:
                best = _lay_out(encoding, delimiter, rows, at)
                best_score = rating
    if best is None:
        raise BadFileError(f"no header row was found in its first {HEAD_ROWS} lines")
    return best


def _find_any_header(text: str, encoding: str) -> Layout:
    def measure(delimiter: str) -> tuple[bool, int, int]:
        widths = Counter(len(cells) for cells, _ in _split_head(text, delimiter) if cells)
        width, rows = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
        first = next(iter(widths), 1)
        # With semicolons and decimal commas, the rows split evenly at commas too, but the header does not.
        return width > 1, rows + (first == width), width

    delimiter = max((mark for mark in DELIMITERS if mark == "," or mark in text[:20_000]), key=measure)
    rows, width = _split_head(text, delimiter), measure(delimiter)[2]
    for at, (cells, _) in enumerate(rows):
        filled = sum(bool(cell.strip()) for cell in cells)
        if filled and not (
            cells[0].strip() and filled <= (width // 2 if width > 3 else width > len(cells) or width > 2)
        ):
            return _lay_out(encoding, delimiter, rows, at)
    raise BadFileError(f"no header row was found in its first {HEAD_ROWS} lines")


def _lay_out(encoding: str, delimiter: str, rows: Sequence[tuple[list[str], int]], at: int) -> Layout:
    above, (header, line), below = [row for row, _ in rows[:at]], rows[at], [row for row, _ in rows[at + 1 :]]
    return Layout(encoding, delimiter, header, above, below, line, _find_width(header, below))


def _split_head(text: str, delimiter: str) -> list[tuple[list[str], int]]:
    reader = csv.reader(io.StringIO(text[:1_000_000], newline=""), delimiter=delimiter)
    rows = []
    with suppress(csv.Error):
        for cells in islice(reader, HEAD_ROWS):
            rows.append((cells, reader.line_num))
    return rows


def _find_width(header: Sequence[str], below: Sequence[Sequence[str]]) -> int:
    rows = [row for row in below if any(row)]
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    spare = [*header[usual:], *(cell for row in rows if len(row) == usual for cell in row[len(header) :])]
    return len(header) if any(map(str.strip, spare)) else usual

"""Splitting the first rows of a delimited file, and telling titles, headings and values apart."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice, pairwise

from daylake.errors import BadFileError
from daylake.ingest.formats.streams import MAX_COLUMNS, MAX_LINE_BYTES

HEAD_ROWS = 60
_VALUES = [
    re.compile(form)
    for form in (
        r"[-+]?[$€£¥]?\d[\d,.]*",
        r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([ T].*)?",
        r"\d\d?:\d\d[\d:.]*",
        r"[^@\s]+@[^@\s]+\.\w+|https?://\S+|[\da-fA-F]{8}-[-\da-fA-F]{27}",
    )
]


def is_value(text: str) -> bool:
    """Tell whether the text is a number, a date, a time or an address, which no heading would be."""
    return any(form.fullmatch(text) for form in _VALUES)


def list_columns(top: Sequence[str], below: Sequence[Sequence[str]]) -> list[tuple[str, list[str]]]:
    """Return each cell of the top row, with the filled cells below it."""
    return [
        (cell.strip(), [row[at].strip() for row in below if at < len(row) and row[at].strip()])
        for at, cell in enumerate(top)
    ]


def is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Tell whether a cell has the form of all the values below it, or is a word that its column repeats."""
    # Years and 0, 1, 2 are names that people do give to columns.
    counts = [cell.strip() for cell in row if cell.strip().isdecimal()]
    is_counted = len(counts) > 1 and all(int(b[:9]) - int(a[:9]) == 1 for a, b in pairwise(counts))
    for at, (top, rest) in enumerate(list_columns(row, below)):
        is_name = (is_counted and top in counts) or (at and re.fullmatch(r"(19|20)\d\d", top))
        if rest and not is_name and any(all(map(form.fullmatch, [top, *rest])) for form in _VALUES):
            return True
    # A repeated header, which may start with a BOM, shows nothing.
    columns = list_columns(row, [one for one in below if {*row} - {*one} and "\ufeff" not in "".join(one)])
    return not any(rest and all(map(is_value, rest)) for _, rest in columns) and any(
        top[1:] and top in rest and len(set(rest)) <= 0.75 * (len(rest) + 1) for top, rest in columns
    )


def find_escape(text: str, delimiter: str) -> str | None:
    """Return the backslash if quotes need it as their escape. A cell may well just end in one."""

    def is_valid(escape: str | None) -> bool:
        try:
            deque(csv.reader(lines, delimiter=delimiter, escapechar=escape, strict=True), 0)
        except csv.Error as error:
            return "end of data" in str(error) and len(text) > MAX_LINE_BYTES
        return True

    if "\\" not in text or '\\"' not in text:
        return None
    lines = [_shorten(line, delimiter) for line in io.StringIO(text, newline="")]
    return "\\" if not is_valid(None) and is_valid("\\") else None


def is_title(cells: Sequence[str], filled: int, width: int) -> bool:
    """Tell whether the row starts at the left and is mostly empty. A header may lack its first name."""
    limit = width // 2 if width > 3 else 1 if width > 2 or width > len(cells) else 0
    return cells[0] == "sep=" or (bool(cells[0].strip()) and filled <= limit)


def split_head(text: str, delimiter: str) -> list[tuple[list[str], int]]:
    """Return the first rows, each with the number of its last line."""
    # The standard library's limit on a cell is far below ours on a line, and is the whole process's.
    lines = io.StringIO(text[: 2 * MAX_LINE_BYTES], newline="")
    escape = find_escape(text, delimiter)
    reader = csv.reader((_shorten(line, delimiter) for line in lines), delimiter=delimiter, escapechar=escape)
    rows = []
    with suppress(csv.Error):
        for cells in islice(reader, HEAD_ROWS):
            if len(cells) > MAX_COLUMNS:
                raise BadFileError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
            rows.append((cells, reader.line_num))
    return rows


def _shorten(line: str, delimiter: str) -> str:
    """Return the line with any very long cell cut short."""
    if len(line) < 10_000:
        return line
    return re.sub(f'[^"\r\n{re.escape(delimiter)}]+', lambda run: run[0][:200], line)


def find_width(header: Sequence[str], below: Sequence[Sequence[str]]) -> int:
    """Return how many cells a valid row has."""
    rows = [row for row in below if any(row)]
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    usual = max(usual, 1)
    spare = [*header[usual:], *(cell for row in rows if len(row) == usual for cell in row[len(header) :])]
    return len(header) if any(map(str.strip, spare)) else usual

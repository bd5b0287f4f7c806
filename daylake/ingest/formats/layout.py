"""How a delimited file is laid out: its encoding, its delimiter and where its header is."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path

from daylake.errors import BadFileError
from daylake.ingest.formats.headers import normalize
from daylake.ingest.formats.streams import MAX_COLUMNS, MAX_LINE_BYTES
from daylake.ingest.formats.text import read_head
from daylake.ingest.formats.values import Spelling

DELIMITERS = ",;\t|"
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
    """The cells in a valid row, which may end in a delimiter where the header does not, or the reverse."""
    escape: str | None = None
    """The backslash, where quotes inside a cell are written with one."""
    has_rows: bool = True
    spelling: Spelling = field(default_factory=lambda: Spelling("{}"))


def find_layout(
    path: Path, spelling: Spelling, score: Callable[[Sequence[str]], int] | None = None
) -> Layout | None:
    """Take as header the first row that `score` rates highest, or with no `score` the first below any titles.

    None means that the file is empty.
    """
    text, encoding = read_head(path, spelling)
    if not text.strip():
        return None
    if text.lstrip()[:14].lower().startswith(("<!doctype", "<html", "<?xml")):
        raise BadFileError("it is a web page (HTML), not a table; a download may have failed")
    if re.match(r'\s*\[?\s*\{\s*"', text[:1000]):
        raise BadFileError("it is JSON, not a table; a download may have failed")
    if not re.search("[\r\n]", text[:MAX_LINE_BYTES]) and len(text) > MAX_LINE_BYTES:
        raise BadFileError(f"it has a line longer than the limit of {MAX_LINE_BYTES // 10**6} MB")
    found = _find_best_header(text, encoding, score) if score else _find_any_header(text, encoding, spelling)
    rest = islice(io.StringIO(text, newline=None), found.header_end, None)
    return replace(
        found,
        spelling=spelling,
        escape=_find_escape(text, found.delimiter),
        has_rows=any(map(str.strip, rest)),
    )


def is_value(text: str) -> bool:
    """Tell whether the text is a number, a date, a time or an address, which no heading would be."""
    return any(form.fullmatch(text) for form in _VALUES)


def _find_best_header(text: str, encoding: str, score: Callable[[Sequence[str]], int]) -> Layout:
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


def _find_any_header(text: str, encoding: str, spelling: Spelling) -> Layout:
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
        if filled and (not _is_title(cells, filled, width) or _is_sparse_header(rows[at:], width, spelling)):
            return _check_header(_lay_out(encoding, delimiter, rows, at), spelling)
    raise BadFileError(f"no header row was found in its first {HEAD_ROWS} lines")


def _is_sparse_header(rows: Sequence[tuple[list[str], int]], width: int, spelling: Spelling) -> bool:
    """A row such as `id,,,` looks like a title, but is the header unless a header follows it."""
    (cells, line), below = rows[0], [row for row, _ in rows[1:]]
    if spelling.columns or len(cells) != width or not below or not all(below[0] or [""]):
        return False
    if not all(re.fullmatch(r"[\w ]*", cell) and " " not in cell.strip() for cell in cells):
        return False
    columns = _list_columns(below[0], below[1:])
    if any(not is_value(top) and rest and all(map(is_value, rest)) for top, rest in columns):
        return False
    if re.fullmatch(r"(?i)(\w+_)?id", cells[0].strip()) or _is_data(below[0], below[1:]):
        return True
    if cells[0].isascii() and not any(re.search(r"\d", text) for _, rest in columns for text in rest):
        raise BadFileError(f"line {line} may be a title or the header; remove it, or name every column in it")
    return False


def _check_header(layout: Layout, spelling: Spelling) -> Layout:
    """A first row of data must not be lost as names."""
    names, header, setting = list(spelling.columns), layout.header, spelling.name("columns")
    if names and not {*map(normalize, names)} & {*map(normalize, header)}:
        if len(names) != layout.width:
            raise BadFileError(f"it has {layout.width} columns, and {setting} names {len(names)}")
        return replace(layout, header=names, below=[header, *layout.below], header_end=layout.header_end - 1)
    if [*map(normalize, names)] != [*map(normalize, header)] and _is_data(header, layout.below):
        raise BadFileError(f"line {layout.header_end} is data, and no header; add one, or set {setting}")
    return layout


def _list_columns(top: Sequence[str], below: Sequence[Sequence[str]]) -> list[tuple[str, list[str]]]:
    """Return each cell of the top row, with the filled cells below it."""
    return [
        (cell.strip(), [row[at].strip() for row in below if at < len(row) and row[at].strip()])
        for at, cell in enumerate(top)
    ]


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """A cell has the form of all the values below it, or is one of the few words that its column repeats."""
    # Years and 0, 1, 2 are names that people do give to columns.
    counts = [cell.strip() for cell in row if cell.strip().isdecimal()]
    is_counted = len(counts) > 1 and all(int(b[:9]) - int(a[:9]) == 1 for a, b in pairwise(counts))
    for at, (top, rest) in enumerate(_list_columns(row, below)):
        is_name = (is_counted and top in counts) or (at and re.fullmatch(r"(19|20)\d\d", top))
        if rest and not is_name and any(all(map(form.fullmatch, [top, *rest])) for form in _VALUES):
            return True
    # A repeated header, which may start with a BOM, shows nothing.
    columns = _list_columns(row, [one for one in below if {*row} - {*one} and "\ufeff" not in "".join(one)])
    return not any(rest and all(map(is_value, rest)) for _, rest in columns) and any(
        top[1:] and top in rest and len(set(rest)) <= 0.75 * (len(rest) + 1) for top, rest in columns
    )


def _find_escape(text: str, delimiter: str) -> str | None:
    """Only where the standard reading breaks down, since a cell may well end in a backslash."""

    def is_valid(escape: str | None) -> bool:
        try:
            deque(csv.reader(lines, delimiter=delimiter, escapechar=escape, strict=True), 0)
        except csv.Error as error:
            return "end of data" in str(error) and len(text) > MAX_LINE_BYTES
        return True

    if '\\"' not in text:
        return None
    lines = [_shorten(line, delimiter) for line in io.StringIO(text, newline="")]
    return "\\" if not is_valid(None) and is_valid("\\") else None


def _is_title(cells: Sequence[str], filled: int, width: int) -> bool:
    """A title starts at the left and leaves most of its row empty. A header may lack its first name."""
    limit = width // 2 if width > 3 else 1 if width > 2 or width > len(cells) else 0
    return cells[0] == "sep=" or (bool(cells[0].strip()) and filled <= limit)


def _lay_out(encoding: str, delimiter: str, rows: Sequence[tuple[list[str], int]], at: int) -> Layout:
    above, (header, line), below = [row for row, _ in rows[:at]], rows[at], [row for row, _ in rows[at + 1 :]]
    return Layout(encoding, delimiter, header, above, below, line, _find_width(header, below))


def _split_head(text: str, delimiter: str) -> list[tuple[list[str], int]]:
    # The standard library's limit on a cell is far below ours on a line, and is the whole process's.
    lines = io.StringIO(text[: 2 * MAX_LINE_BYTES], newline="")
    escape = _find_escape(text, delimiter)
    reader = csv.reader((_shorten(line, delimiter) for line in lines), delimiter=delimiter, escapechar=escape)
    rows = []
    with suppress(csv.Error):
        for cells in islice(reader, HEAD_ROWS):
            if len(cells) > MAX_COLUMNS:
                raise BadFileError(f"it has more than the limit of {MAX_COLUMNS:,} columns")
            rows.append((cells, reader.line_num))
    return rows


def _shorten(line: str, delimiter: str) -> str:
    """The line without the middle of any very long cell."""
    if len(line) < 10_000:
        return line
    return re.sub(f'[^"\r\n{re.escape(delimiter)}]+', lambda run: run[0][:200], line)


def _find_width(header: Sequence[str], below: Sequence[Sequence[str]]) -> int:
    rows = [row for row in below if any(row)]
    usual = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(header)
    usual = max(usual, 1)
    spare = [*header[usual:], *(cell for row in rows if len(row) == usual for cell in row[len(header) :])]
    return len(header) if any(map(str.strip, spare)) else usual

"""How a source's text is written, and how a delimited file is laid out."""

import codecs
import io
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice
from pathlib import Path

from daylake.errors import BadFileError
from daylake.ingest.formats.dates import Order
from daylake.ingest.formats.first_rows import (
    HEAD_ROWS,
    find_escape,
    find_width,
    is_data,
    is_title,
    is_value,
    list_columns,
    split_head,
)
from daylake.ingest.formats.headers import Synonyms
from daylake.ingest.formats.numbers import Mark
from daylake.ingest.formats.streams import MAX_LINE_BYTES, open_bytes
from daylake.ingest.formats.text import HEAD_BYTES, decode_head, guess_encoding, refuse_encoding

DELIMITERS = ",;\t|"
_BOMS = {
    codecs.BOM_UTF32_LE: "utf_32",
    codecs.BOM_UTF16_LE: "utf_16",
    codecs.BOM_UTF16_BE: "utf_16",
    codecs.BOM_UTF8: "utf_8",
}


@dataclass(frozen=True)
class Spelling:
    """What the user has said of a source's text. Whatever is unset, each file decides."""

    setting: str
    """How messages name one of these settings, with `{}` for its own name."""
    encoding: str | None = None
    date_order: Order | None = None
    decimal_mark: Mark | None = None
    columns: Sequence[str] = ()
    """The names for files that have no header."""
    guesses: bool = False
    """Whether the encoding may be guessed, which is safe only where a wrong one cannot match the header."""
    personal: Sequence[str] = ()
    """The columns whose values no message may quote."""
    day: str | None = None
    """The column that gives each row its day. Its two-digit years are never in the future."""
    headings: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """For a source with fixed fields, the headings that each may have, the most trusted first."""

    @cached_property
    def synonyms(self) -> Synonyms:
        """The matcher that finds the fields in a header."""
        return Synonyms(self.headings)

    def name(self, key: str) -> str:
        """Return what messages call this setting."""
        return self.setting.format(key)

    def list_rules(self) -> dict[str, object]:
        """Return the settings that are given, and that decide what a file's rows are."""
        keys = ("encoding", "date_order", "decimal_mark", "columns")
        return {key: value for key in keys if (value := getattr(self, key))}

    def read_head(self, path: Path, size: int = HEAD_BYTES, strict: bool = True) -> tuple[str, str]:
        """Return the text that the file starts with, and its encoding."""
        with open_bytes(path) as stream:
            head = stream.read(size)
        encoding = next((name for mark, name in _BOMS.items() if head.startswith(mark)), None)
        if encoding is None:
            # One folder may hold UTF-8 files beside those that the setting is for.
            is_utf8 = decode_head(head, "utf_8") is not None and b"\0" not in head[:1000]
            other = None if is_utf8 else self.encoding or (guess_encoding(head) if self.guesses else None)
            encoding = other or (self.encoding if head.isascii() and len(head) == size else None) or "utf_8"
        text = decode_head(head, encoding) if strict else head.decode(encoding, "replace")
        if text is None:
            raise refuse_encoding(path, encoding, self.name("encoding"))
        if text[:1000].count("\0") > 5:
            raise BadFileError(f"it is not text; if it is UTF-16 with no BOM, set {self.name('encoding')}")
        return text.removeprefix("\ufeff"), encoding

    def find_layout(self, path: Path, score: Callable[[Sequence[str]], int] | None = None) -> "Layout | None":
        """Return how a delimited file is laid out, or None if it is empty.

        The header is the first row that `score` rates highest, or with no `score` the first below any titles.
        """
        text, encoding = self.read_head(path)
        if not text.strip():
            return None
        if text.lstrip()[:14].lower().startswith(("<!doctype", "<html", "<?xml")):
            raise BadFileError("it is a web page (HTML), not a table; a download may have failed")
        if re.match(r'\s*\[?\s*\{\s*"', text[:1000]):
            raise BadFileError("it is JSON, not a table; a download may have failed")
        if not re.search("[\r\n]", text[:MAX_LINE_BYTES]) and len(text) > MAX_LINE_BYTES:
            raise BadFileError(f"it has a line longer than the limit of {MAX_LINE_BYTES // 10**6} MB")
        found = (
            _find_best_header(text, encoding, self, score)
            if score
            else _find_any_header(text, encoding, self)
        )
        rest = islice(io.StringIO(text, newline=None), found.header_end, None)
        return replace(found, escape=find_escape(text, found.delimiter), has_rows=any(map(str.strip, rest)))


@dataclass(frozen=True)
class Layout:
    """The shape of one delimited file."""

    spelling: Spelling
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

    def name_columns(self, wanted: Sequence[str] = ()) -> list[str]:
        """Return a distinct name for each column: its heading, or the name that is `wanted` for it.

        Of the columns that want one name, the shortest heading gets it and the others are numbered, so their
        order in the file does not matter. A column with no heading is named for its position.
        """
        header, width = self.header, self.width
        headings, given = ([*texts, *[""] * width][:width] for texts in (header, wanted or header))
        names = [" ".join(name.split()) or f"column_{at}" for at, name in enumerate(given, 1)]
        reserved, seen = {name.lower() for name in names}, set[str]()
        for at in sorted(range(width), key=lambda at: (not headings[at], len(headings[at]), headings[at])):
            if names[at].lower() in seen:
                numbered = (f"{names[at]}_{number}" for number in count(2))
                names[at] = next(name for name in numbered if name.lower() not in reserved)
                reserved.add(names[at].lower())
            seen.add(names[at].lower())
        return names


def _find_best_header(
    text: str, encoding: str, spelling: Spelling, score: Callable[[Sequence[str]], int]
) -> Layout:
    """Return the layout whose header is the first row that `score` rates highest."""
    best, best_score = None, 0
    for delimiter in DELIMITERS:
        if best and delimiter not in text[:20_000]:
            continue
        rows = split_head(text, delimiter)
        for at, (cells, _) in enumerate(rows):
            if (rating := score(cells)) > best_score:
                best = _lay_out(spelling, encoding, delimiter, rows, at)
                best_score = rating
    if best is None:
        raise BadFileError(f"no header row was found in its first {HEAD_ROWS} lines")
    return best


def _find_any_header(text: str, encoding: str, spelling: Spelling) -> Layout:
    """Return the layout whose header is the first row below any titles."""

    def measure(delimiter: str) -> tuple[bool, int, int]:
        widths = Counter(len(cells) for cells, _ in split_head(text, delimiter) if cells)
        width, rows = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
        first = next(iter(widths), 1)
        # With semicolons and decimal commas, the rows split evenly at commas too, but the header does not.
        return width > 1, rows + (first == width), width

    delimiter = max((mark for mark in DELIMITERS if mark == "," or mark in text[:20_000]), key=measure)
    rows, width = split_head(text, delimiter), measure(delimiter)[2]
    for at, (cells, _) in enumerate(rows):
        filled = sum(bool(cell.strip()) for cell in cells)
        if filled and (not is_title(cells, filled, width) or _is_sparse_header(rows[at:], width, spelling)):
            return _check_header(_lay_out(spelling, encoding, delimiter, rows, at), spelling)
    raise BadFileError(f"no header row was found in its first {HEAD_ROWS} lines")


def _is_sparse_header(rows: Sequence[tuple[list[str], int]], width: int, spelling: Spelling) -> bool:
    """Return whether a first row such as `id,,,` is the header.

    It looks like a title, but is the header unless a header follows it.
    """
    (cells, line), below = rows[0], [row for row, _ in rows[1:]]
    if spelling.columns or len(cells) != width or not below or not all(below[0] or [""]):
        return False
    if not all(re.fullmatch(r"[\w ]*", cell) and " " not in cell.strip() for cell in cells):
        return False
    columns = list_columns(below[0], below[1:])
    if any(not is_value(top) and rest and all(map(is_value, rest)) for top, rest in columns):
        return False
    if re.fullmatch(r"(?i)(\w+_)?id", cells[0].strip()) or is_data(below[0], below[1:]):
        return True
    if cells[0].isascii() and not any(re.search(r"\d", text) for _, rest in columns for text in rest):
        raise BadFileError(f"line {line} may be a title or the header; remove it, or name every column in it")
    return False


def _check_header(layout: Layout, spelling: Spelling) -> Layout:
    """Return the layout with the declared column names, if the file has no header.

    Raise if a first row of data would otherwise be lost as names.
    """
    names, header, setting = list(spelling.columns), layout.header, spelling.name("columns")
    if names and not {*map(Synonyms.normalize, names)} & {*map(Synonyms.normalize, header)}:
        if len(names) != layout.width:
            raise BadFileError(f"it has {layout.width} columns, and {setting} names {len(names)}")
        return replace(layout, header=names, below=[header, *layout.below], header_end=layout.header_end - 1)
    if [*map(Synonyms.normalize, names)] != [*map(Synonyms.normalize, header)] and is_data(
        header, layout.below
    ):
        raise BadFileError(f"line {layout.header_end} is data, and no header; add one, or set {setting}")
    return layout


def _lay_out(
    spelling: Spelling, encoding: str, delimiter: str, rows: Sequence[tuple[list[str], int]], at: int
) -> Layout:
    above, (header, line), below = [row for row, _ in rows[:at]], rows[at], [row for row, _ in rows[at + 1 :]]
    return Layout(spelling, encoding, delimiter, header, above, below, line, find_width(header, below))

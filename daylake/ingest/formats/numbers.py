"""Numbers as vendors and spreadsheets write them. The decimal mark is decided per column, never per cell."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError

Mark = Literal[".", ","]

ABSENT = [
    "",
    "-",
    "--",
    "---",
    "—",
    "–",
    ".",
    "null",
    "none",
    "nan",
    "na",
    "n/a",
    "#n/a",
    "n.a.",
    "n/d",
    "\\n",
    "(null)",
    "nat",
    "<na>",
]
_CURRENCY = r"(?:US|HK|CA|AU|[ACR])?\p{Sc}|USD|EUR|JPY|GBP|CHF|円|株"
_EXPONENTS = {"k": "e3", "m": "e6", "b": "e9", "万": "e4", "億": "e8"}


@dataclass(frozen=True)
class Clues:
    """What else a file says about its decimal mark."""

    delimiter: str
    others: Sequence[pa.Array] = ()
    """The columns that are not read."""
    custom: Mark | None = None
    """The mark of the country that the file seems to come from."""
    counts: Collection[str] = ()
    """The columns that count things, though their type would allow fractions."""

    def expects_point(self, mark: Mark | None) -> bool:
        """Whether numbers that a program would read are taken as it would read them."""
        return mark == "." or (mark is None and self.delimiter == "," and self.custom != ",")


def _pattern(mark: Mark) -> str:
    decimal, group = (r"\.", ",") if mark == "." else (",", r"\.")
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{group}\d\d)+{group}\d{{3}}|(?:[ '’]\d{{3}})+)"
    digits = rf"(?:(?:{grouped}|\d+)(?:{decimal}\d*)?|{decimal}\d+)"
    return rf"^[+-]?{digits}(?:e[+-]?\d{{1,3}}| ?[{''.join(_EXPONENTS)}])?$"


def _tidy(cells: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    text = pc.utf8_lower(pc.utf8_trim(pc.replace_substring_regex(cells, _CURRENCY, ""), ' \t"'))
    return pc.if_else(pc.is_in(text, pa.array(ABSENT)), pa.scalar(None, pa.string()), text)


def normalize_numbers(
    columns: Mapping[str, pa.Array], whole: set[str], clues: Clues, mark: Mark | None, setting: str
) -> dict[str, tuple[pa.Array, pa.Array]]:
    """Each numeric column of one file as a program would write it, and which of its cells hold anything.

    `whole` names the columns that count things. What is not a number becomes null.
    """
    # The columns go through each step as one array, since preparing a pattern costs more than using it.
    count = len(next(iter(columns.values())))
    parts = {name: slice(at * count, (at + 1) * count) for at, name in enumerate(columns)}
    text = _tidy(pa.concat_arrays(list(columns.values())))
    fits = _try_marks(text)
    leads = {name: fits["."][part].true_count - fits[","][part].true_count for name, part in parts.items()}
    marks: dict[str, Mark] = {}
    for name, part in parts.items():
        chosen = mark or _follow(leads[name] or sum(leads.values()))
        counts = [text[parts[other]] for other in whole & parts.keys()]
        marks[name] = chosen or _break_tie(name, text[part].filter(fits["."][part]), counts, clues, setting)
    values = {
        used: _convert(pc.if_else(fits[used], text, pa.scalar(None, pa.string())), used)
        for used in set(marks.values())
    }
    return {name: (values[marks[name]][part], text[part].is_valid()) for name, part in parts.items()}


def _try_marks(text: pa.Array) -> dict[Mark, pa.Array]:
    return {
        ".": pc.match_substring_regex(text, _pattern(".")),
        ",": pc.match_substring_regex(text, _pattern(",")),
    }


def _follow(lead: int) -> Mark | None:
    """A cell such as 1,234 fits both marks. What counts is how many more fit the point than the comma."""
    return "." if lead > 0 else "," if lead < 0 else None


def _break_tie(name: str, text: pa.Array, counts: Sequence[pa.Array], clues: Clues, setting: str) -> Mark:
    """No number in the columns read shows the mark: each looks like 7,672 or 7.672, or has no mark at all."""
    commas, points = (text.filter(pc.match_substring(text, mark)) for mark in ",.")
    if not len(commas) and not len(points):
        return "."
    # In a count, a mark before three digits separates thousands.
    lead = sum(
        pc.match_substring_regex(column, r",\d{3}$").true_count
        - pc.match_substring_regex(column, r"\.\d{3}$").true_count
        for column in counts
    )
    others = [_try_marks(_tidy(pc.utf8_rtrim(column, "% "))) for column in clues.others]
    if found := _follow(lead or sum(fits["."].true_count - fits[","].true_count for fits in others)):
        return found
    if not len(commas) and clues.delimiter != ";" and clues.custom != ",":
        return "."
    # Spreadsheets separate cells by semicolons exactly where the comma is the decimal mark.
    if len(commas) and (found := clues.custom or ("," if clues.delimiter == ";" else None)):
        return found
    example = (commas if len(commas) else points)[0].as_py()
    raise BadFileError(f'{example} in the column {name} is ambiguous; set {setting} to "." or ","')


def _convert(text: pa.Array, mark: Mark) -> pa.Array:
    text = pc.replace_substring_regex(text, f"[{',' if mark == '.' else '.'} '’+]", "")
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    if pc.any(pc.match_substring_regex(text, r"[^\d.]$")).as_py():
        for suffix, exponent in _EXPONENTS.items():
            text = pc.replace_substring(text, suffix, exponent)
    return text

"""Numbers as vendors and spreadsheets write them. The decimal mark is decided per column, never per cell."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError

Mark = Literal[".", ","]

ABSENT = ["", "-", "--", "---", "—", "–", ".", "\\n", "(null)", "<na>"]
ABSENT += ["null", "none", "nan", "nat", "na", "n/a", "#n/a", "n.a.", "n/d"]
NO_TEXT = pa.scalar(None, pa.string())
_CURRENCY = r"(?:US|HK|CA|AU|[ACR])?\p{Sc}|USD|EUR|JPY|GBP|CHF|円|株"
_MYRIADS, _LETTERS = {"万": "e4", "億": "e8"}, {"k": "e3", "m": "e6", "b": "e9"}
_SIGNS = {
    r"^(.*\d[.,])--?$": r"\10",  # A round sum, as in 45,- for 45,00.
    r"^\( *(.*?) *\)$": r"-\1",
    r"^(.*\d) *([+-])$": r"\2\1",
    r"^([+-]) +": r"\1",
}
_SAME_DIGITS = bytes.maketrans(b"23456789", b"11111111")


@dataclass(frozen=True)
class Clues:
    """What else a file says about its numbers and dates."""

    delimiter: str
    others: Sequence[pa.Array] = ()
    """The columns that are not read."""
    custom: Mark | None = None
    """The mark of the country that the file seems to come from."""
    counts: Collection[str] = ()
    """The columns that count things, though their type would allow fractions."""
    multipliers: bool = False
    """Whether K, M and B mean thousands, millions and billions. Outside prices they may be units."""
    dots_put_day_first: bool = False
    """Whether the setting `month_first` is only for the dates that are written without dots."""


def normalize_numbers(cells: pa.Array, mark: Mark, multipliers: bool = False) -> tuple[pa.Array, pa.Array]:
    """Return the numbers as a program would write them, or null, and which of the cells hold anything."""
    given, exponents = _tidy(cells), _MYRIADS | _LETTERS if multipliers else _MYRIADS
    text = pc.if_else(_fits(given, mark, exponents), given, NO_TEXT)
    text = pc.replace_substring_regex(text, f"[{',' if mark == '.' else '.'} '’+]", "")
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    if pc.match_substring_regex(text, r"[^\d.]$").true_count:
        for suffix, exponent in exponents.items():
            text = pc.replace_substring(text, suffix, exponent)
    return text, given.is_valid()


def _tidy(cells: pa.Array) -> pa.Array:
    if pc.string_is_ascii(cells).false_count:
        cells = pc.replace_substring_regex(pc.utf8_normalize(cells, "NFKC"), "[−–]", "-")
    text = pc.utf8_lower(pc.utf8_trim(pc.replace_substring_regex(cells, _CURRENCY, ""), ' \t"'))
    text = pc.if_else(pc.is_in(text, pa.array(ABSENT)), NO_TEXT, text)
    if pc.match_substring_regex(text, r"[)+-]$|^[+-] ").true_count:
        for form, plain in _SIGNS.items():
            text = pc.replace_substring_regex(text, form, plain)
    return text


def _fits(text: pa.Array, mark: Mark, suffixes: Iterable[str] = _MYRIADS | _LETTERS) -> pa.Array:
    decimal, group = (r"\.", ",") if mark == "." else (",", r"\.")
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{group}\d\d)+{group}\d{{3}}|(?:[ '’]\d{{3}})+)"
    digits = rf"(?:(?:{grouped}|\d+)(?:{decimal}\d*)?|{decimal}\d+)"
    pattern = rf"^[+-]?{digits}(?:e[+-]?\d{{1,3}}| ?[{''.join(suffixes)}])?$"
    return pc.match_substring_regex(text, pattern).fill_null(False)


def choose_marks(batches: Iterable[Mapping[str, pa.Array]], clues: Clues, setting: str) -> dict[str, Mark]:
    """Return each column's decimal mark, given all the batches of a file, or nothing if no number has one."""
    shapes: dict[str, tuple[pa.Array, Any]] = {}
    for columns in batches:
        for name, cells in columns.items():
            shapes[name] = _count_shapes(cells, *shapes.get(name, (cells[:0], [])))
    names = np.repeat(list(shapes), [len(examples) for examples, _ in shapes.values()])
    text = _tidy(pa.concat_arrays([examples for examples, _ in shapes.values()]))
    # A cell such as 1,234 fits both marks. What counts is how many more fit the point than the comma.
    counts = np.concatenate([counts for _, counts in shapes.values()])
    votes = counts * _vote(_fits(text, "."), _fits(text, ","))
    leads = {name: votes[names == name].sum() for name in shapes}
    counted = text.filter(np.isin(names, list(clues.counts)))
    undecided = text.filter(np.isin(names, [name for name in leads if not leads[name]]))
    usual = _follow(votes.sum()) or _break_tie(undecided, counted, clues, setting)
    return {name: mark for name, lead in leads.items() if (mark := _follow(lead) or usual)}


def _count_shapes(cells: pa.Array, examples: pa.Array, counts: Any) -> tuple[pa.Array, Any]:
    """Add the cells to a tally with one example of each shape, in which 12.50 and 34.70 are alike."""
    texts = pa.concat_arrays([examples, cells.fill_null("")])
    _, offsets, data = texts.buffers()
    alike = pa.py_buffer(data.to_pybytes().translate(_SAME_DIGITS))
    shapes = pa.StringArray.from_buffers(len(texts), offsets, alike).dictionary_encode().indices.to_numpy()
    firsts = np.unique(shapes, return_index=True)[1]
    return texts.take(firsts), np.bincount(shapes, np.concatenate([counts, np.ones(len(cells))]))


def _vote(for_point: pa.Array, for_comma: pa.Array) -> Any:
    return pc.subtract(for_point.cast(pa.int64()), for_comma.cast(pa.int64())).fill_null(0).to_numpy()


def _follow(lead: float) -> Mark | None:
    return "." if lead > 0 else "," if lead < 0 else None


def _break_tie(text: pa.Array, counted: pa.Array, clues: Clues, setting: str) -> Mark | None:
    """Choose the decimal mark from other clues, when no number in the columns read shows it.

    That is so when each number looks like 7,672 or 7.672, or has no mark at all.
    """
    text = text.filter(pc.or_(_fits(text, "."), _fits(text, ",")))
    commas, points = (text.filter(pc.match_substring(text, mark)).to_pylist() for mark in ",.")
    if not commas and not points:
        return None
    # In a count, a mark before three digits separates thousands.
    lead = _vote(*(pc.match_substring_regex(counted, rf"[{mark}]\d{{3}}$") for mark in ",.")).sum()
    others = (_tidy(pc.utf8_rtrim(column, "% ")) for column in clues.others)
    if found := _follow(lead or sum(_vote(_fits(one, "."), _fits(one, ",")).sum() for one in others)):
        return found
    # Spreadsheets separate cells by semicolons exactly where the comma is the decimal mark.
    custom = clues.custom or ("," if clues.delimiter == ";" else None)
    if not commas and custom != ",":
        return "."
    if custom == "." or (custom and not points):
        return custom
    raise BadFileError(f'its number {(commas or points)[0]} is ambiguous; set {setting} to "." or ","')

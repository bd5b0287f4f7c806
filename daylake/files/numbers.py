"""Numbers as vendors and spreadsheets write them. The decimal mark is decided per column, never per cell."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError

Mark = Literal[".", ","]

ABSENT = ["", "-", "--", "---", "—", "–", ".", "null", "none", "nan", "na", "n/a", "#n/a", "n.a.", "n/d"]
_CURRENCY = r"(?:US|HK|CA|AU|[ACR])?\p{Sc}|USD|EUR|JPY|GBP|CHF|円|株"
_EXPONENTS = {"k": "e3", "m": "e6", "b": "e9", "万": "e4", "億": "e8"}
_NULL = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Numbers:
    values: pa.Array
    bad: pa.Array | None = None
    """True where the cell holds something that is neither a number nor a mark for absence."""


def _pattern(mark: Mark) -> str:
    decimal, group = (r"\.", ",") if mark == "." else (",", r"\.")
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{group}\d{{3}})+|(?:{group}\d\d)+{group}\d{{3}}|(?:[ '’]\d{{3}})+)"
    return (
        rf"^[+-]?(?:(?:{grouped}|\d+)(?:{decimal}\d*)?|{decimal}\d+)(?:e[+-]?\d+| ?[{''.join(_EXPONENTS)}])?$"
    )


def _tidy(cells: pa.Array) -> pa.Array:
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "−", "-")
    text = pc.utf8_lower(pc.utf8_trim(pc.replace_substring_regex(cells, _CURRENCY, ""), ' \t"'))
    return pc.if_else(pc.is_in(text, pa.array(ABSENT)), _NULL, text)


def _read_plain(cells: pa.Array, whole: bool) -> pa.Array | None:
    if (blank := pc.equal(cells, "")).true_count:
        cells = pc.if_else(blank, _NULL, cells)
    try:
        values = pc.cast(cells, pa.int64() if whole else pa.float64())
    except pa.ArrowInvalid:
        return None
    return pc.cast(values, pa.float64(), safe=False) if not pc.is_finite(values).false_count else None


def parse_numbers(
    columns: Mapping[str, pa.Array], whole: set[str], delimiter: str, mark: Mark | None, setting: str
) -> dict[str, Numbers]:
    """Read the numeric columns of one file. `whole` names those that count things."""
    if mark == "." or (mark is None and delimiter == ","):
        plain = {name: _read_plain(cells, name in whole) for name, cells in columns.items()}
        if all(values is not None for values in plain.values()):
            return {name: Numbers(values) for name, values in plain.items()}
    tidy = {name: _tidy(cells) for name, cells in columns.items()}
    marks: tuple[Mark, Mark] = (".", ",")
    fits = {
        name: {m: pc.match_substring_regex(text, _pattern(m)) for m in marks} for name, text in tidy.items()
    }
    # A cell such as 1,234 fits both marks, so what counts is how many more cells fit one than the other.
    leads = {name: fit["."].true_count - fit[","].true_count for name, fit in fits.items()}
    parsed = {}
    for name, text in tidy.items():
        lead = leads[name] or sum(leads.values())
        chosen = mark or ("." if lead > 0 else "," if lead < 0 else None)
        chosen = chosen or _break_tie(name, text.filter(fits[name]["."]), name in whole, delimiter, setting)
        values = _convert(pc.if_else(fits[name][chosen], text, _NULL), chosen)
        parsed[name] = Numbers(values, pc.and_(pc.is_valid(text), pc.is_null(values)))
    return parsed


def _break_tie(name: str, text: pa.Array, whole: bool, delimiter: str, setting: str) -> Mark:
    """Nothing in the file shows the mark, and the cells look like 7,672 or 7.672 or have no mark at all."""
    commas, points = (text.filter(pc.match_substring(text, mark)) for mark in ",.")
    if not len(commas) and not len(points):
        return "."
    if not (len(commas) and len(points)):
        if whole:
            return "." if len(commas) else ","
        if len(points) and delimiter != ";":
            return "."
        if len(commas) and delimiter != "\t":
            # Spreadsheets separate cells by semicolons exactly where the comma is the decimal mark.
            return "," if delimiter == ";" else "."
    example = (commas if len(commas) else points)[0].as_py()
    raise BadFileError(f'{example} in the column {name} is ambiguous; set {setting} to "." or ","')


def _convert(text: pa.Array, mark: Mark) -> pa.Array:
    text = pc.replace_substring_regex(text, f"[{',' if mark == '.' else '.'} '’+]", "")
    if mark == ",":
        text = pc.replace_substring(text, ",", ".")
    if pc.any(pc.match_substring_regex(text, r"[^\d.]$")).as_py():
        for suffix, exponent in _EXPONENTS.items():
            text = pc.replace_substring(text, suffix, exponent)
    values = pc.cast(text, pa.float64())
    return pc.if_else(pc.is_finite(values), values, pa.scalar(None, pa.float64()))

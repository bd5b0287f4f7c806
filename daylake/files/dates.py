"""Dates as written, whatever time or offset follows. Day and month order is decided per column."""

import re
import unicodedata
from datetime import date, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError

Order = Literal["day_first", "month_first"]

_MONTHS = {
    **{"jan": 1, "feb": 2, "mar": 3, "apr": 4, "may": 5, "jun": 6},
    **{"jul": 7, "aug": 8, "sep": 9, "oct": 10, "nov": 11, "dec": 12},
    **{"mär": 3, "mrz": 3, "mai": 5, "okt": 10, "dez": 12},
}
_TAIL = r"(?: ?\(\w+\))?(?:(?:t|,? +|, ?)\d{1,2}[:時]\d\d.{0,30}|z|[+-]\d\d:\d\d)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_FORMS = [
    re.compile(_WEEKDAY + form + _TAIL)
    for form in (
        r"(?P<y>\d{4})[-/.年] ?(?P<m>\d{1,2})[-/.月] ?(?P<d>\d{1,2})日?",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)",
        rf"(?P<d>\d{{1,2}})\. ?(?P<m>\d{{1,2}})\. ?{_YEAR}",
        rf"(?P<a>\d{{1,2}})[-/](?P<b>\d{{1,2}})[-/]{_YEAR}",
        rf"(?P<d>\d{{1,2}})(?:st|nd|rd|th|\.)?[- /]?(?P<name>[a-zä]{{3,9}})\.?,?[- /]?{_YEAR}",
        rf"(?P<name>[a-zä]{{3,9}})\.?[- ](?P<d>\d{{1,2}})(?:st|nd|rd|th)?(?:, ?|[- ]){_YEAR}",
    )
]
_SPREADSHEET_EPOCH = date(1899, 12, 30)


class _Readings(NamedTuple):
    day_first: date | None
    month_first: date | None


def parse_dates(cells: pa.Array, order: Order | None, setting: str) -> pa.Array:
    """The dates, with null where a cell is not one."""
    try:
        return pc.cast(cells, pa.date32())
    except pa.ArrowInvalid:
        encoded = cells.dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    readings = [_read(text) if len(text) < 80 else _Readings(None, None) for text in texts]
    chosen = order or _decide_order(texts, readings, setting)
    return pa.array([getattr(reading, chosen) for reading in readings], pa.date32()).take(encoded.indices)


def _decide_order(texts: list[str], readings: list[_Readings], setting: str) -> Order:
    pairs = list(zip(texts, readings, strict=True))
    day_first = [text for text, (one, other) in pairs if one and not other]
    month_first = [text for text, (one, other) in pairs if other and not one]
    either = [text for text, (one, other) in pairs if one and other and one != other]
    advice = f"set {setting} to day_first or month_first"
    if day_first and month_first:
        raise BadFileError(f"its dates mix day and month order ({day_first[0]}, {month_first[0]}); {advice}")
    if either and not (day_first or month_first):
        raise BadFileError(f"its dates are ambiguous: {either[0]} could be day or month first; {advice}")
    return "day_first" if day_first else "month_first"


@lru_cache(maxsize=100_000)
def _read(cell: str) -> _Readings:
    text = unicodedata.normalize("NFKC", cell).strip(" \t'\"").lower()
    if re.fullmatch(r"[1-7][0-9]{4}(\.0*)?", text):
        serial = _SPREADSHEET_EPOCH + timedelta(days=int(text[:5]))
        return _Readings(serial, serial)
    found = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if not found:
        return _Readings(None, None)
    parts = found.groupdict()
    year = int(parts["y"])
    if len(parts["y"]) == 2:
        year += 2000 if 2000 + year <= date.today().year else 1900
    if "a" in parts:
        a, b = int(parts["a"]), int(parts["b"])
        return _Readings(_make(year, b, a), _make(year, a, b))
    day = _make(year, int(parts["m"]) if "m" in parts else _MONTHS.get(parts["name"][:3], 0), int(parts["d"]))
    return _Readings(day, day)


def _make(year: int, month: int, day: int) -> date | None:
    try:
        return date(year, month, day)
    except ValueError:
        return None

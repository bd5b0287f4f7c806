"""Dates as written, whatever time or offset follows. The order of their parts is decided per column."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import date, timedelta
from functools import lru_cache
from itertools import pairwise, repeat
from statistics import median
from typing import Literal, NamedTuple, get_args

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError

Order = Literal["day_first", "month_first", "year_first"]
YEARS_AHEAD = 20
"""How far ahead a two-digit year may lie, in a column that is not known to hold the past."""

_MONTHS = {
    **{"jan": 1, "feb": 2, "mar": 3, "apr": 4, "may": 5, "jun": 6},
    **{"jul": 7, "aug": 8, "sep": 9, "oct": 10, "nov": 11, "dec": 12},
    **{"mär": 3, "mrz": 3, "mai": 5, "okt": 10, "dez": 12},
}
_TAIL = r"(?: ?\(\w+\))?(?:(?:t|,? +|, ?)\d{1,2}[:時]\d\d.{0,30}|z|[+-]\d\d:\d\d)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?:mo|di|mi|do|fr|sa|so)\.?,? )?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_FORMS = [
    re.compile(_WEEKDAY + form + _TAIL)
    for form in (
        r"(?P<y>\d{4})[-/.年] ?(?P<m>\d{1,2})[-/.月] ?(?P<d>\d{1,2})[日.]?",
        r"(?P<y>\d{4})(?P<m>\d\d)(?P<d>\d\d)(?:\.0)?",
        r"(?P<a>\d{1,2})[-/](?P<b>\d{1,2})[-/](?P<y>\d{4}|\d\d?)",
        rf"(?P<a>\d{{1,2}})(?P<dot>\.) ?(?P<b>\d{{1,2}})\. ?{_YEAR}(?P<end>\.)?",
        rf"(?P<d>\d{{1,2}})(?:st|nd|rd|th|\.)?[- /]?(?P<name>[a-zä]{{3,9}})\.?,?[- /]?{_YEAR}\.?",
        rf"(?P<name>[a-zä]{{3,9}})\.?[- ](?P<d>\d{{1,2}})(?:st|nd|rd|th)?(?:, ?|[- ]){_YEAR}",
    )
]
_UNORDERED = r"^[^\d０-９]*(?P<day>(?:[\d０-９]{1,2}[-/.－／．] ?){2}[\d０-９]{1,4}\.?)"
_SPREADSHEET_EPOCH = date(1899, 12, 30)


class _Readings(NamedTuple):
    day_first: date | None
    month_first: date | None
    year_first: date | None
    short: bool = False
    """Three short numbers, as in 21/04/30, of which the first may be the year."""
    dotted: bool = False


def parse_dates(texts: pa.Array, order: Order, is_past: bool) -> pa.Array:
    """Return the dates, with null where a text is not one."""
    encoded, latest = texts.dictionary_encode(), date.today().year + (0 if is_past else YEARS_AHEAD)
    days = [getattr(_read(text, latest), order) for text in encoded.dictionary.to_pylist()]
    return pa.array(days, pa.date32()).take(encoded.indices)


def find_unordered(texts: pa.Array) -> pa.Array:
    """Return the distinct dates, without their times, whose meaning depends on the order of their parts."""
    found = pc.extract_regex(texts, _UNORDERED)
    return pc.struct_field(found, "day").drop_null().unique()


def choose_order(unordered: pa.Array, order: Order | None, setting: str) -> Order:
    """Return the order of a column's dates. `order` is the user's, which dates with dots may contradict."""
    texts, advice = unordered.to_pylist(), f"set {setting} to day_first, month_first or year_first"
    readings = [*map(_read, texts, repeat(date.today().year))]
    is_dotted = all(found.dotted for found in readings if any(found[:3]))
    if order and (not is_dotted or order == "year_first"):
        return order
    pairs = list(zip(texts, readings, strict=True))
    if not order and (short := [(text, found) for text, found in pairs if found.short and any(found[:3])]):
        # Read in the wrong order, a series of trading days leaps by months or years.
        by_day, by_month, by_year = (
            [getattr(found, order) for _, found in short] for order in get_args(Order)
        )
        is_daily, is_otherwise_daily = _is_daily(by_year), _is_daily(by_day) or _is_daily(by_month)
        fits, fits_otherwise = _count_dates(by_year), max(_count_dates(by_day), _count_dates(by_month))
        if (is_daily and not is_otherwise_daily) or fits > fits_otherwise:
            return "year_first"
        is_tie = is_daily == is_otherwise_daily and fits == fits_otherwise
        if is_tie and by_year[0] not in (by_day[0], by_month[0]):
            raise BadFileError(
                f"its dates are ambiguous: {short[0][0]} could start or end with the year; {advice}"
            )
    day_first = [text for text, found in pairs if found.day_first and not found.month_first]
    month_first = [text for text, found in pairs if found.month_first and not found.day_first]
    either = [
        text for text, found in pairs if found.day_first and found.month_first not in (None, found.day_first)
    ]
    if day_first and month_first and not order:
        raise BadFileError(f"its dates mix day and month order ({day_first[0]}, {month_first[0]}); {advice}")
    if either and not (day_first or month_first or is_dotted):
        raise BadFileError(f"its dates are ambiguous: {either[0]} could be day or month first; {advice}")
    if bool(day_first) == bool(month_first):
        return order or "day_first"
    return "day_first" if day_first else "month_first"


def _count_dates(days: Sequence[date | None]) -> int:
    return sum(day is not None for day in days)


def _is_daily(days: Sequence[date | None]) -> bool:
    known = [day for day in days if day]
    gaps = [abs((after - before).days) for before, after in pairwise(known)]
    return len(known) > 0.9 * len(days) and bool(gaps) and median(gaps) <= 7


@lru_cache(maxsize=100_000)
def _read(cell: str, latest: int) -> _Readings:
    text = unicodedata.normalize("NFKC", cell[:200]).strip(" \t'\"").lower()
    if re.fullmatch(r"[1-7][0-9]{4}(\.0*)?", text):
        serial = _SPREADSHEET_EPOCH + timedelta(days=int(text[:5]))
        return _Readings(serial, serial, serial)
    if not (found := next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)):
        return _Readings(None, None, None)
    parts = found.groupdict()
    if "a" not in parts:
        day = _make(parts["y"], parts.get("m") or _MONTHS.get(parts["name"][:3], 0), parts["d"], latest)
        return _Readings(day, day, day)
    a, b, last = parts["a"], parts["b"], parts["y"]
    day_first, month_first = _make(last, b, a, latest), _make(last, a, b, latest)
    year_first = _make(a, b, last, latest) if len(last) < 4 else day_first if "dot" in parts else None
    # Where dates end in a dot, as in Hungary and Korea, they may well start with the year.
    is_short = len(last) < 4 and ("dot" not in parts or bool(parts["end"]))
    return _Readings(day_first, month_first, year_first, is_short, "dot" in parts)


def _make(year: str, month: str | int, day: str, latest: int) -> date | None:
    full = latest - (latest - int(year)) % 100 if len(year) == 2 else int(year)
    try:
        return date(full, int(month), int(day)) if len(year) > 1 else None
    except ValueError:
        return None

"""Days, and windows of consecutive days."""

from calendar import monthrange
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from daylake.errors import DaylakeError

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Window:
    """A range of consecutive days, both ends included. It is empty when `first` is after `last`."""

    first: date
    last: date

    def __iter__(self) -> Iterator[date]:
        return map(date.fromordinal, range(self.first.toordinal(), self.last.toordinal() + 1))

    def __len__(self) -> int:
        return max(0, (self.last - self.first).days + 1)

    def __contains__(self, day: object) -> bool:
        return isinstance(day, date) and self.first <= day <= self.last

    def __and__(self, other: "Window") -> "Window":
        return Window(max(self.first, other.first), min(self.last, other.last))

    def widen_to_months(self) -> "Window":
        """Return the whole calendar months that these days lie in."""
        return Window(month_of(self.first).first, month_of(self.last).last)

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


ALL_DAYS = Window(date.min, date.max)
NO_DAYS = Window(date.max, date.min)
UNDATED = date(1970, 1, 1)
"""The rows of a table with no day column are all filed under this day."""
OWNER_DAY = date(9999, 12, 30)
"""Among the days that an export's target holds, this one names the lake that writes it."""


def shift(day: date, days: int) -> date:
    """Return the day that is `days` days later, stopping at the first or last date that Python has."""
    return date.fromordinal(min(max(day.toordinal() + days, 1), date.max.toordinal()))


def month_of(day: date) -> Window:
    """Return the calendar month that the day is in."""
    return Window(day.replace(day=1), day.replace(day=monthrange(day.year, day.month)[1]))


def enclose(windows: Iterable[Window | None]) -> Window | None:
    """Return the smallest window that holds all of these, or None if none of them has a day."""
    found = [window for window in windows if window]
    return Window(min(w.first for w in found), max(w.last for w in found)) if found else None


def parse_day(value: date | str) -> date:
    """Return the date of an ISO string, a date or a datetime. Raise if the text is not a day."""
    try:
        return date.fromisoformat(value) if isinstance(value, str) else date.fromordinal(value.toordinal())
    except ValueError:
        raise DaylakeError(f"{value!r} is not a day. Write it as YYYY-MM-DD.") from None


def parse_window(first: date | str | None, last: date | str | None) -> Window:
    """Return the window from `first` to `last`, and raise if it is reversed.

    An end that is not given is open.
    """
    window = Window(parse_day(first or date.min), parse_day(last or date.max))
    if not window:
        raise DaylakeError(f"The range is reversed: {window.first} is after {window.last}.")
    return window


def merge(windows: Iterable[Window], gap: int = 0) -> list[Window]:
    """Join the windows that overlap, touch, or have at most `gap` days between them."""
    merged: list[Window] = []
    for window in sorted(filter(None, windows), key=lambda window: window.first):
        if not merged or (window.first - merged[-1].last).days > gap + 1:
            merged.append(window)
        elif window.last > merged[-1].last:
            merged[-1] = Window(merged[-1].first, window.last)
    return merged


def to_ranges(days: Iterable[date], gap: int = 0) -> list[Window]:
    """Return the days as sorted windows, joining those that have at most `gap` days between them."""
    ordered = sorted(days)
    cuts = [
        at for at, (day, following) in enumerate(pairwise(ordered), 1) if (following - day).days > gap + 1
    ]
    return [
        Window(ordered[start], ordered[end - 1]) for start, end in pairwise([0, *cuts, len(ordered)]) if end
    ]


def describe(days: Iterable[date], limit: int = 3) -> str:
    """Return the days as text for a message, naming at most `limit` ranges and counting the rest."""
    found = to_ranges(days)
    more = f" and {len(found) - limit} more ranges" if len(found) > limit else ""
    return ", ".join(map(str, found[:limit])) + more

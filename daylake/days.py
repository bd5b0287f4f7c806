"""Days, windows of days, and how far one day of a table reaches into its inputs."""

from abc import ABC, abstractmethod
from calendar import monthrange
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta

from daylake.errors import DaylakeError

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Window:
    """Consecutive days, both ends included. It is empty when `first` is after `last`."""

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

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first} to {self.last}"


ALL_DAYS = Window(date.min, date.max)


def parse_day(value: date | str) -> date:
    try:
        return date.fromisoformat(value) if isinstance(value, str) else date.fromordinal(value.toordinal())
    except ValueError:
        raise DaylakeError(f"{value!r} is not a day. Write it as YYYY-MM-DD.") from None


def parse_window(first: date | str | None, last: date | str | None) -> Window:
    """An end that is not given is open."""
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


def stretches(days: Iterable[date], gap: int = 0) -> list[Window]:
    return merge((Window(day, day) for day in days), gap)


def describe(days: Iterable[date], most: int = 3) -> str:
    found = stretches(days)
    more = f" and {len(found) - most} more ranges" if len(found) > most else ""
    return ", ".join(map(str, found[:most])) + more


class Reach(ABC):
    @abstractmethod
    def of(self, day: date, first_day: date) -> Window:
        """The input days that `day` reads, in a pipeline that starts on `first_day`."""


@dataclass(frozen=True)
class Nearby(Reach):
    before: int = 0
    after: int = 0

    def of(self, day: date, first_day: date) -> Window:
        return Window(day - self.before * DAY, day + self.after * DAY)


@dataclass(frozen=True)
class WholeMonth(Reach):
    def of(self, day: date, first_day: date) -> Window:
        return Window(day.replace(day=1), day.replace(day=monthrange(day.year, day.month)[1]))


@dataclass(frozen=True)
class AllEarlier(Reach):
    after: int = 0

    def of(self, day: date, first_day: date) -> Window:
        return Window(date.min, day + self.after * DAY)


@dataclass(frozen=True)
class OlderOnFirstDay(Reach):
    """The same day, but the pipeline's first day also takes everything before it."""

    def of(self, day: date, first_day: date) -> Window:
        return Window(date.min if day == first_day else day, day)


SAME_DAY = Nearby()

"""The arithmetic of how far one date can lie from another."""

from math import inf
from typing import NamedTuple

_MONTH_SPAN_DAYS = 30


class Reach(NamedTuple):
    """A range of dates, from `low` to `high` days after a given date.

    Either end may be negative or infinite.
    """

    low: float
    high: float
    month: bool = False
    """Whether `low` counts from the first day of the given date's month, and `high` from its last."""

    @property
    def in_days(self) -> "Reach":
        """A reach that contains this one, and counts from the date itself."""
        margin = _MONTH_SPAN_DAYS * self.month
        return Reach(self.low - margin, self.high + margin)

    @property
    def width(self) -> float:
        """The most days that can lie between its ends."""
        return self.high - self.low + _MONTH_SPAN_DAYS * self.month

    @property
    def inverse(self) -> "Reach":
        """The opposite reach, which says where the given date lies as seen from a date that it reaches."""
        return self if self == MONTH else Reach(-self.in_days.high, -self.in_days.low)

    def then(self, step: "Reach") -> "Reach":
        """Return all that `step` reaches from the dates of this reach."""
        if self == SAME or (self == MONTH and step.month):
            return step
        return Reach(self.low + step.in_days.low, self.high + step.in_days.high, self.month)

    def narrow(self, other: "Reach") -> "Reach":
        """Return a short reach that contains every date that is in both."""
        one, two = self.in_days, other.in_days
        both = Reach(max(one.low, two.low), min(one.high, two.high))
        return min(both, self, other, key=lambda reach: reach.width)


SAME = Reach(0, 0)
MONTH = Reach(0, 0, month=True)
ALL = Reach(-inf, inf)

"""What a table's commit records: the days built, what they hold, and what they were built from."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from daylake.days import Window


class Day(NamedTuple):
    rows: int
    content: int
    """The sum of the rows' hashes, so it does not depend on their order. An empty day has 0."""
    inputs: str
    """A fingerprint of the SQL and of the input rows that the day was built from."""
    warnings: Mapping[str, int] | None = None
    """For each audit that does not block, how many bad rows it found."""
    totals: Mapping[str, str] | None = None
    """The sums of the columns that the table declares, as exact decimals."""

    def plus(self, other: "Day") -> "Day":
        """This day with more rows. Only landed tables grow that way, and they have no warnings or totals."""
        return Day(self.rows + other.rows, (self.content + other.content) % 2**64, "")


@dataclass(frozen=True)
class Ledger:
    days: Mapping[date, Day] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What the writer wants back next time, such as the files that a reader has seen."""

    @property
    def rows(self) -> int:
        return sum(day.rows for day in self.days.values())

    def total(self, name: str, window: Window) -> Decimal:
        found = (record.totals[name] for day, record in self.days.items() if record.totals and day in window)
        return sum(map(Decimal, found), Decimal(0))

    @cached_property
    def filled(self) -> list[date]:
        """The days that have rows, in order."""
        return sorted(day for day, record in self.days.items() if record.rows)

    @cached_property
    def rows_in(self) -> Callable[[Window], int]:
        return self._sum_over([self.days[day].rows for day in self.filled])

    @cached_property
    def content_in(self) -> Callable[[Window], int]:
        return self._sum_over([self.days[day].content for day in self.filled])

    def _sum_over(self, values: list[int]) -> Callable[[Window], int]:
        days, totals = self.filled, [0, *accumulate(values)]
        return lambda window: (
            totals[bisect_right(days, window.last)] - totals[bisect_left(days, window.first)]
        )

    def dump(self) -> str:
        days = {day.isoformat(): record for day, record in sorted(self.days.items())}
        return json.dumps({"days": days, "notes": self.notes}, separators=(",", ":"))

    @classmethod
    def parse(cls, text: bytes) -> "Ledger":
        stored = json.loads(text)
        days = {date.fromisoformat(day): Day(*record) for day, record in stored["days"].items()}
        return cls(days, stored["notes"])

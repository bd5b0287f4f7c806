"""What a table's commit records: the days built, what they hold, and what they were built from."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date
from decimal import Decimal
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

from daylake.errors import DaylakeError
from daylake.storage.home import FORMAT
from daylake.storage.migrations import upgrade_ledger
from daylake.storage.records import dump_records, load_records
from daylake.tables.audits import Findings
from daylake.tables.days import Window, to_ranges
from daylake.tables.declarations import Column, Input, Table


class Day(NamedTuple):
    """The ledger's record of one built day of a table."""

    rows: int
    content: int
    """The version of the day's rows. It changes only when they do, and an empty day has 0."""
    inputs: str = ""
    """A fingerprint of the SQL and of the input rows that the day was built from."""
    warnings: Mapping[str, int] | None = None
    """For each audit of staged rows that does not block, how many bad rows it found."""
    totals: Mapping[str, str] | None = None
    """The sums of the columns that the table declares, as exact decimals."""

    def plus(self, other: "Day") -> "Day":
        """Return this day's record with the rows and totals of `other` added.

        Warnings are not kept, since only landed tables grow this way and they have none.
        """
        ours, theirs = self.totals or {}, other.totals or {}
        totals = {name: str(Decimal(ours.get(name, 0)) + Decimal(more)) for name, more in theirs.items()}
        return Day(self.rows + other.rows, (self.content + other.content) % 2**64, totals=totals or None)


EMPTY = Day(0, 0)
KEPT_CHANGES, CAUSE_CHARACTERS = 20, 160


class Change(NamedTuple):
    """The days whose rows one commit changed, and why."""

    days: Sequence[Window]
    cause: str


@dataclass(frozen=True)
class Ledger:
    """The record that goes with each commit of a table, with an entry for every day that is built."""

    days: Mapping[date, Day] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    """What the writer wants back next time, such as the files that a reader has seen."""
    declared: Mapping[str, Any] | None = None
    """The table as it was declared, so that it can be read when its declaration has changed or gone."""
    warnings: Mapping[str, Findings] = field(default_factory=dict)
    """What the audits of the whole table found."""
    changes: Sequence[Change] = ()
    """The latest commits that changed rows, the oldest first."""

    def list_changes(self, days: Collection[date], cause: str) -> Sequence[Change]:
        """Return the `changes` for the next ledger, whose commit changes these days.

        Only the latest `KEPT_CHANGES` are kept, and a long cause is cut short.
        """
        added = [Change(to_ranges(days), cause[:CAUSE_CHARACTERS])] if days else []
        return [*self.changes, *added][-KEPT_CHANGES:]

    @cached_property
    def causes(self) -> dict[date, str]:
        """Why each day last changed, as far back as the changes are kept."""
        return {day: change.cause for change in self.changes for window in change.days for day in window}

    @property
    def rows(self) -> int:
        """The number of rows in the whole table."""
        return sum(day.rows for day in self.days.values())

    @cached_property
    def content(self) -> int:
        """The version of the whole table's rows, which is the sum of its days' versions."""
        return sum(day.content for day in self.days.values()) % 2**64

    def total(self, name: str, window: Window) -> Decimal:
        """Return the sum of one recorded total over the days of the window."""
        found = (
            record.totals.get(name, "0")
            for day, record in self.days.items()
            if record.totals and day in window
        )
        return sum(map(Decimal, found), Decimal(0))

    def find_warnings(self, audit: str) -> Findings:
        """Return how many bad rows an audit that only warns has found on each day."""
        by_day = {
            day: rows for day, found in self.days.items() if (rows := (found.warnings or {}).get(audit))
        }
        return self.warnings.get(audit, by_day)

    @cached_property
    def filled(self) -> list[date]:
        """The days that have rows, in order."""
        return sorted(day for day, record in self.days.items() if record.rows)

    @cached_property
    def rows_in(self) -> Callable[[Window], int]:
        """A function that returns the number of rows in a window."""
        return self._sum_over([self.days[day].rows for day in self.filled])

    @cached_property
    def content_in(self) -> Callable[[Window], int]:
        """A function that returns the version of a window's rows, which is the sum of its days' versions."""
        return self._sum_over([self.days[day].content for day in self.filled])

    def _sum_over(self, values: list[int]) -> Callable[[Window], int]:
        days, totals = self.filled, [0, *accumulate(values)]
        return lambda window: (
            totals[bisect_right(days, window.last)] - totals[bisect_left(days, window.first)]
        )

    def dump(self) -> bytes:
        """Return the ledger as the JSON that is stored."""
        stored = {
            "format": FORMAT,
            "days": dump_records({day.isoformat(): record for day, record in sorted(self.days.items())}),
            "notes": self.notes,
            "declared": self.declared,
            "warnings": {
                audit: {str(day): rows for day, rows in found.items()}
                for audit, found in self.warnings.items()
            },
            "changes": [
                {"days": [[str(one.first), str(one.last)] for one in days], "cause": cause}
                for days, cause in self.changes
            ],
        }
        return json.dumps(stored, separators=(",", ":")).encode()

    @classmethod
    def parse(cls, text: bytes) -> "Ledger":
        """Read a ledger from its stored JSON. An older format is upgraded, and a newer one is refused."""
        stored = upgrade_ledger(json.loads(text))
        if stored["format"] > FORMAT:
            raise DaylakeError("A table was written by a newer release. Upgrade daylake.")
        return cls(
            {date.fromisoformat(day): record for day, record in load_records(Day, stored["days"]).items()},
            stored["notes"],
            stored["declared"],
            {
                audit: {date.fromisoformat(day): rows for day, rows in found.items()}
                for audit, found in stored["warnings"].items()
            },
            [
                Change([Window(*map(date.fromisoformat, ends)) for ends in change["days"]], change["cause"])
                for change in stored.get("changes", ())
            ],
        )


def dump_declaration(table: Table) -> dict[str, Any]:
    """Return the parts of a table's declaration that its ledger keeps, as JSON can hold them."""
    return {
        "description": table.description,
        "columns": [asdict(column) for column in table.columns],
        "day": table.day,
        "key": list(table.key),
        "files_by": table.files_by,
        "inputs": [source.table for source in table.inputs],
        "timezone": table.timezone,
        "is_derived": bool(table.sql or table.compute),
    }


def load_declaration(name: str, stored: Mapping[str, Any]) -> Table:
    """Return the table that `dump_declaration` described. It has no SQL, code or audits."""
    return Table(
        name,
        stored["description"],
        tuple(Column(**column) for column in stored["columns"]),
        stored["day"],
        tuple(stored["key"]),
        stored["files_by"],
        inputs=tuple(map(Input.whole, stored["inputs"])),
        timezone=stored.get("timezone"),
    )

"""Which file a day's rows go into: that of the day or the month, or that of the year if it has few rows."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date

from daylake.storage.ledger import Ledger
from daylake.storage.snapshots import PeriodFiles
from daylake.tables.days import Window
from daylake.tables.declarations import Table

YEAR_ROWS = 100_000
"""A file costs about as much as a few thousand rows, so a year with fewer than this is not cut by month."""
MAX_FILES = 8
"""A period with this many files is written anew when it gains a day."""


class Periods:
    """The periods of one table during a transaction. A year is either one period, or cut into several."""

    def __init__(self, table: Table, stored: PeriodFiles, ledger: Ledger) -> None:
        self.table, self.stored, self.ledger = table, stored, ledger
        years = {period: _span(period) for period in stored if len(period) == 4}
        self.outgrown = {year for year, span in years.items() if ledger.rows_in(span) > 2 * YEAR_ROWS}
        self.years = years.keys() - self.outgrown
        self.split_years: set[str] = set()
        """The outgrown years that this transaction cuts into months."""
        self.split_days: set[date] = set()

    def find(self, day: date) -> str:
        """Return the period that the day is in once the transaction has written it."""
        text = day.isoformat()
        return text[: 4 if text[:4] in self.years else self.table.period_length]

    def find_roomy(self, periods: Iterable[str], changing: Iterable[date]) -> set[str]:
        """Return those of the periods that are stored, can take another file, and have no `changing` day."""
        roomy = {period for period in periods if 0 < len(self.stored.get(period, ())) < MAX_FILES}
        return roomy.difference(map(self.find, changing)) if roomy else roomy

    def split_outgrown(self, days: Iterable[date]) -> set[date]:
        """Mark for splitting each year that holds one of these days and has grown too large for one period.

        Return the days with rows of all the years marked so far. They must be written again.
        """
        if self.outgrown:
            self.split_years |= self.outgrown & {day.isoformat()[:4] for day in days}
            self.split_days = {day for day in self.ledger.filled if day.isoformat()[:4] in self.split_years}
        return self.split_days

    def join_small_years(self, rows: Mapping[date, int], staged: Iterable[str]) -> None:
        """Give one period to each year that has no file yet, and whose days promise few rows."""
        if self.table.files_by != "month" or not self.table.day:
            return
        taken, counts = {period[:4] for period in [*self.stored, *staged]}, defaultdict[str, list[int]](list)
        for day, count in rows.items():
            counts[day.isoformat()[:4]].append(count)
        small = (year for year, found in counts.items() if 365 * sum(found) <= YEAR_ROWS * len(found))
        self.years |= set(small) - taken


def _span(year: str) -> Window:
    return Window(date(int(year), 1, 1), date(int(year), 12, 31))

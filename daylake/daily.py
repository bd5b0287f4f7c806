"""A pipeline of daily tables: sources land rows, and SQL files build the tables from them."""

import json
from abc import abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar
from zoneinfo import ZoneInfo

from daylake.days import DAY, Window, describe
from daylake.errors import DaylakeError
from daylake.exports import Destination, find_behind
from daylake.failures import Failures
from daylake.freshness import GRACE, describe_gap
from daylake.home import lock, write_atomically
from daylake.ledger import Ledger
from daylake.pipeline import Pipeline, Status, TableStatus
from daylake.planner import Calendar, Ledgers, Outstanding, assess, find_held_up, group_runs
from daylake.settings import DailySection
from daylake.sources import Source
from daylake.sql import Parameters
from daylake.tables import Rows, Table

if TYPE_CHECKING:
    from daylake.store import Store

MOST_ROUNDS = 10
"""How often one `daylake run` plans again around days that fail."""


class DailyPipeline(Pipeline):
    job: ClassVar[str]
    built: ClassVar[Sequence[Table]]
    """The tables that are assets, inputs first."""
    rejected: ClassVar[Table]
    sample_days: ClassVar[Window]

    _rehearsal: dict[str, Ledger] | None = None
    _rehearsed_span: Window | None = None

    @property
    def options(self) -> DailySection:
        return self.project.section(self.name, DailySection)

    @property
    def store(self) -> "Store":
        return replace(super().store, rehearsal=self._rehearsal)

    @property
    def tables(self) -> Sequence[Table]:
        return [*self.built, self.rejected]

    @property
    def landed(self) -> Sequence[Table]:
        return [source.table for table in self.built for source in table.inputs if not source.table.sql]

    @property
    def stored_tables(self) -> Sequence[Table]:
        return [*self.landed, *self.tables]

    @property
    def watched(self) -> Table:
        """The landed table whose rows should keep arriving."""
        return self.landed[-1]

    @abstractmethod
    def open_sources(self) -> Sequence[Source]: ...

    @abstractmethod
    def account(self, ledgers: Ledgers, rejected: int) -> Sequence[str]:
        """Where every row that was read has gone, in words."""

    def parameters(self, calendar: Calendar) -> Parameters:
        """The values of `$name` in the SQL files."""
        return {}

    def destinations(self, table: Table) -> list[Destination]:
        """Where the table is copied outside the lake."""
        if self.settings.engine != "databricks":
            return []
        from daylake.databricks.catalog import CatalogTable

        return [CatalogTable(self.settings.databricks, self.root, table, "sample_" if self.is_sample else "")]

    def compute_elsewhere(
        self, table: Table, sql: str, inputs: Mapping[str, Rows], scratch: Path
    ) -> Rows | None:
        """The transform's rows, if a service other than the engine is to run it."""
        return None

    @property
    def now(self) -> datetime:
        return datetime.now(ZoneInfo(self.options.timezone))

    @property
    def failures(self) -> Failures:
        return Failures(self.root, self.name)

    @property
    def _span_file(self) -> Path:
        return self.root / "calendars" / f"{self.name}.json"

    def known_span(self) -> Window | None:
        """The first and last day seen in the sources. Loading definitions opens none, so it is kept."""
        if self.is_sample:
            return self.sample_days
        if self._rehearsed_span or not self._span_file.exists():
            return self._rehearsed_span
        return Window(*map(date.fromisoformat, json.loads(self._span_file.read_text())))

    def extend_span(self, seen: Window) -> None:
        with lock(self.root, f"{self.name}.calendar"):
            known = self.known_span()
            span = Window(min(known.first, seen.first), max(known.last, seen.last)) if known else seen
            if self._rehearsal is not None:
                self._rehearsed_span = span
            elif span != known and not self.is_sample:
                write_atomically(self._span_file, json.dumps([str(span.first), str(span.last)]).encode())

    def calendar(self) -> Calendar:
        span = self.known_span()
        last = min(self.options.end or date.max, self.now.date() - DAY)
        if self.is_sample:
            last = min(last, self.sample_days.last)
        partitions = Window(min(self.options.start or (span.first if span else last), last), last)
        return Calendar(partitions, partitions & Window(date.min, span.last if span else date.min))

    def clip(self, window: Window) -> Window:
        """The partitions in the window. An open end stops where the data does."""
        calendar = self.calendar()
        if clipped := window & (calendar.data if window.last == date.max else calendar.partitions):
            return clipped
        raise DaylakeError(f"{self.name} has no day in that range. Its days are {calendar.partitions}.")

    def read_ledgers(self) -> Ledgers:
        store = self.store
        return {table: store.snapshot(table).ledger for table in (*self.landed, *self.built)}

    def list_built(self) -> Mapping[Table, Ledger]:
        return {table: ledger for table, ledger in self.read_ledgers().items() if table.sql}

    def find_outstanding(self, missing: bool = True) -> Outstanding:
        """The ranges to run so that no day is stale, or missing, or lacking in a destination."""
        calendar, ledgers = self.calendar(), self.read_ledgers()
        days: set[date] = set()
        for table, found in assess(self.built, ledgers, calendar, self.parameters(calendar)).items():
            days |= found.stale | (found.missing if missing else set())
            for destination in self.destinations(table) if ledgers[table].days else ():
                days |= {
                    day for day in find_behind(destination, ledgers[table]) if day in calendar.partitions
                }
        failing = {table: self.failures.read_days(table) for table in self.built}
        return group_runs(days, find_held_up(self.built, failing, calendar))

    def run(self, window: Window | None) -> list[str]:
        from daylake.build import Build

        build = Build(self)
        build.intake.land(self.built, window)
        problems = build.intake.list_problems()
        if window:
            problems += build.run([self.clip(window)], force=True)
            return list(dict.fromkeys(problems))
        tried: set[Window] = set()
        for _ in range(MOST_ROUNDS):
            found = self.find_outstanding()
            # Days that have just failed in this command are not tried again.
            windows = [one for one in found.clear + found.held_up * (not tried) if one not in tried]
            before, failed = self.failures.read(), build.run(windows, force=False)
            tried.update(windows)
            problems += failed
            if not failed or self.failures.read() == before:
                break
        return list(dict.fromkeys(problems))

    @contextmanager
    def rehearse(self) -> Iterator[Sequence[str]]:
        """Inside, the pipeline is as if its sources had been landed.

        No table changes. Yields the problems.
        """
        from daylake.intake import Intake

        self._rehearsal = {}
        try:
            try:
                intake = Intake(self)
                intake.land(self.built, None)
                problems = intake.list_problems()
            except DaylakeError as error:
                problems = [str(error)]
            yield problems
        finally:
            self._rehearsal = self._rehearsed_span = None

    def explain(self) -> list[str]:
        with self.rehearse() as problems:
            calendar, ledgers = self.calendar(), self.read_ledgers()
            standings = assess(self.built, ledgers, calendar, self.parameters(calendar))
        lines = []
        for table, found in standings.items():
            reasons: dict[str, Collection[date]] = {
                "never built": found.missing,
                "its SQL or a setting changed": found.redefined,
                "its input rows changed": found.stale - found.redefined,
                "it reads days that will be rebuilt": found.downstream,
            }
            for destination in self.destinations(table) if ledgers[table].days else ():
                reasons[f"{destination.name} lacks it"] = find_behind(destination, ledgers[table])
            lines += [
                f"{table.name}: {describe(days, 8)}: {reason}" for reason, days in reasons.items() if days
            ]
        return [*lines, *problems]

    def find_gap(self) -> str | None:
        """Whether data has stopped arriving or has collapsed, in words."""
        if self.is_sample or self.options.end:
            return None
        ledger, due = self.store.snapshot(self.watched).ledger, (self.now - GRACE).date() - DAY
        return describe_gap(
            self.name, {day: ledger.days[day].rows for day in ledger.filled}, due, self.options.quiet_days
        )

    def status(self, look: bool = False) -> Status:
        if look and any(self.store.snapshot(table).delta for table in self.landed):
            with self.rehearse() as problems:
                found = self.status()
            return Status(found.tables, [*found.remarks, *problems])
        calendar, ledgers = self.calendar(), self.read_ledgers()
        tables = [
            TableStatus(
                table.name,
                ledgers[table].rows,
                len(ledgers[table].days),
                len(found.missing),
                len(found.stale | found.downstream),
            )
            for table, found in assess(self.built, ledgers, calendar, self.parameters(calendar)).items()
        ]
        rejected = self.store.snapshot(self.rejected).ledger.rows
        failing = [f"{name} failed on {describe(days)}." for name, days in self.failures.read().items()]
        remarks = [*self.account(ledgers, rejected), *failing, *filter(None, [self.find_gap()])]
        return Status([*tables, TableStatus(self.rejected.name, rejected)], remarks)


def describe_rows(published: int, waiting: int, rejected: int, duplicates: int) -> str:
    return (
        f"{published + waiting + rejected + duplicates:,} rows read = {published:,} published"
        f" + {waiting:,} waiting + {rejected:,} rejected + {duplicates:,} duplicates"
    )

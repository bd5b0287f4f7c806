"""A pipeline of daily tables: sources land rows, and SQL files build the tables from them."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from pathlib import Path
from typing import ClassVar
from zoneinfo import ZoneInfo

from daylake.days import DAY, Window, stretches
from daylake.errors import DaylakeError
from daylake.exports import Destination, find_behind
from daylake.home import lock, write_atomically
from daylake.pipeline import Pipeline, Status, TableStatus
from daylake.planner import Calendar, Ledgers, assess
from daylake.settings import DailySection
from daylake.sql import Parameters
from daylake.tables import Rows, Table

# Reporting this many sound days costs about as much as starting another run.
RUN_GAP_DAYS = 60


@dataclass(frozen=True)
class Landing:
    """The outcome of reading a source."""

    problems: Sequence[str] = ()
    """What was refused. Everything else has landed."""
    counts: dict[str, int] = field(default_factory=dict)


class Source(ABC):
    """Parses, types and masks outside data once, into a landed table that the first SQL file reads."""

    landed: Table

    @abstractmethod
    def land(self, days: Window | None) -> Landing:
        """Bring the landed table up to date, for at least `days` (for every day if None)."""

    def span(self, filled: Sequence[date]) -> Window | None:
        """The days that the pipeline must cover, given those that have landed rows."""
        return Window(filled[0], filled[-1]) if filled else None


class DailyPipeline(Pipeline):
    job: ClassVar[str]
    built: ClassVar[Sequence[Table]]
    """The tables that are assets, inputs first."""
    rejected: ClassVar[Table]
    sample_days: ClassVar[Window]

    @property
    def options(self) -> DailySection:
        return self.project.section(self.name, DailySection)

    @property
    def tables(self) -> Sequence[Table]:
        return [*self.built, self.rejected]

    @abstractmethod
    def open_sources(self) -> Sequence[Source]: ...

    def parameters(self, calendar: Calendar) -> Parameters:
        """The values of `$name` in the SQL files."""
        return {}

    @property
    def today(self) -> date:
        return datetime.now(ZoneInfo(self.options.timezone)).date()

    @property
    def _span_file(self) -> Path:
        return self.root / "calendars" / f"{self.name}.json"

    def known_span(self) -> Window | None:
        """The first and last day seen in the sources. Loading definitions opens none, so it is kept."""
        if self.is_sample:
            return self.sample_days
        if not self._span_file.exists():
            return None
        return Window(*map(date.fromisoformat, json.loads(self._span_file.read_text())))

    def extend_span(self, seen: Window) -> None:
        with lock(self.root, f"{self.name}.calendar"):
            known = self.known_span()
            span = Window(min(known.first, seen.first), max(known.last, seen.last)) if known else seen
            if span != known and not self.is_sample:
                write_atomically(self._span_file, json.dumps([str(span.first), str(span.last)]).encode())

    def calendar(self) -> Calendar:
        span = self.known_span()
        last = min(self.options.end or date.max, self.today - DAY)
        if self.is_sample:
            last = min(last, self.sample_days.last)
        partitions = Window(min(self.options.start or (span.first if span else last), last), last)
        return Calendar(partitions, partitions & Window(date.min, span.last if span else date.min))

    def read_ledgers(self) -> Ledgers:
        tables = {*self.built, *(source.table for table in self.built for source in table.inputs)}
        return {table: self.store.snapshot(table).ledger for table in tables}

    def find_outstanding(self, calendar: Calendar) -> list[Window]:
        """The ranges to run so that no day is missing or stale."""
        ledgers = self.read_ledgers()
        standings = assess(self.built, ledgers, calendar, self.parameters(calendar)).values()
        return stretches(
            self.find_unexported(ledgers).union(*(found.missing | found.stale for found in standings)),
            RUN_GAP_DAYS,
        )

    def destinations(self, table: Table) -> list[Destination]:
        """Where the table is copied outside the lake."""
        if self.settings.engine != "databricks":
            return []
        from daylake.databricks.catalog import CatalogTable

        return [CatalogTable(self.settings.databricks, self.root, table, "sample_" if self.is_sample else "")]

    def find_unexported(self, ledgers: Ledgers) -> set[date]:
        """Built days that a destination still lacks."""
        return {
            day
            for table in self.built
            if ledgers[table].days
            for destination in self.destinations(table)
            for day in find_behind(destination, ledgers[table])
        }

    def compute_elsewhere(
        self, table: Table, sql: str, inputs: Mapping[str, Rows], scratch: Path
    ) -> Rows | None:
        """The transform's rows, if a service other than the engine is to run it."""
        return None

    def clip(self, window: Window) -> Window:
        """The partitions in the window. An open end stops where the data does."""
        calendar = self.calendar()
        if clipped := window & (calendar.data if window.last == date.max else calendar.partitions):
            return clipped
        raise DaylakeError(f"{self.name} has no day in that range. Its days are {calendar.partitions}.")

    def run(self, window: Window | None) -> list[str]:
        from daylake.build import Build

        build = Build(self)
        problems = [problem for landing in build.land(self.built, window) for problem in landing.problems]
        windows = self.find_outstanding(self.calendar()) if window is None else [self.clip(window)]
        if windows:
            from daylake.orchestration.runs import run_daily

            problems += run_daily(self, windows, window is not None, build)
        return list(dict.fromkeys(problems))

    def status(self) -> Status:
        calendar, ledgers = self.calendar(), self.read_ledgers()
        tables = [
            TableStatus(
                table.name,
                ledgers[table].rows,
                len(ledgers[table].days),
                len(standing.missing),
                len(standing.stale | standing.downstream),
            )
            for table, standing in assess(self.built, ledgers, calendar, self.parameters(calendar)).items()
        ]
        rejected = self.store.snapshot(self.rejected).ledger.rows
        return Status([*tables, TableStatus(self.rejected.name, rejected)], self.account(ledgers, rejected))

    @abstractmethod
    def account(self, ledgers: Ledgers, rejected: int) -> Sequence[str]:
        """Where every row that was read has gone, in words."""


def describe_rows(published: int, waiting: int, rejected: int, duplicates: int) -> str:
    return (
        f"{published + waiting + rejected + duplicates:,} rows read = {published:,} published"
        f" + {waiting:,} waiting + {rejected:,} rejected + {duplicates:,} duplicates"
    )

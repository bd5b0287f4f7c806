"""Which days of which tables to build. Pure functions over declarations and ledgers."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from hashlib import blake2b
from itertools import groupby

from daylake.days import Reach, Window, merge, stretches
from daylake.ledger import Ledger
from daylake.sql import Parameters, render_transform
from daylake.tables import Table

Ledgers = Mapping[Table, Ledger]

RUN_GAP_DAYS = 60
"""Reporting this many sound days costs about as much as starting another run."""
RECIPE_LENGTH = 8


@dataclass(frozen=True)
class Calendar:
    partitions: Window
    data: Window
    """The partitions up to the last day that any source has rows for."""


@dataclass(frozen=True)
class Scope:
    """What one run may do to one table."""

    forced: frozenset[date]
    """Rebuilt whatever their state."""
    needed: frozenset[date]
    """Built if missing or stale."""
    touched: frozenset[date]
    """Neighbours of the run's days, corrected if they were built and have become stale."""


@dataclass(frozen=True)
class Standing:
    missing: frozenset[date]
    stale: frozenset[date]
    """Built from other SQL or other input rows than today's."""
    redefined: frozenset[date]
    """Those of the stale days that were built from other SQL."""
    downstream: frozenset[date]
    """Not stale yet, but reading a stale day."""


@dataclass(frozen=True)
class Outstanding:
    clear: list[Window]
    held_up: list[Window]
    """These need a day that has failed before."""


def reached(reach: Reach, days: Iterable[date], calendar: Calendar) -> list[Window]:
    return merge(reach.of(day, calendar.partitions.first) for day in days)


def reached_partitions(reach: Reach, days: Iterable[date], calendar: Calendar) -> set[date]:
    return {day for window in reached(reach, days, calendar) for day in window & calendar.partitions}


def readers_of(
    inputs: Collection[date], reach: Reach, among: Iterable[date], calendar: Calendar
) -> set[date]:
    """Those days of `among` that read any of the days `inputs`."""
    ordered = sorted(inputs)

    def reads(day: date) -> bool:
        window = reach.of(day, calendar.partitions.first)
        at = bisect_left(ordered, window.first)
        return at < len(ordered) and ordered[at] <= window.last

    return set(filter(reads, among)) if ordered else set()


def find_needed(tables: Sequence[Table], window: Window, calendar: Calendar) -> dict[Table, set[date]]:
    """The days that must be sound for `window` of `tables`, which come inputs first."""
    needed = {table: set(window) for table in tables}
    for table in reversed(tables):
        needed[table] |= reached_partitions(table.widens_to, needed[table], calendar)
        for source in table.inputs:
            if source.table in needed:
                needed[source.table] |= reached_partitions(source.reach, needed[table], calendar)
    return needed


def widen(
    tables: Sequence[Table],
    window: Window,
    calendar: Calendar,
    force: Collection[Table],
    more: Sequence[Window] = (),
) -> dict[Table, Scope]:
    """The scope of a run that is asked for `window` of `tables`, and takes on `more` as well."""
    asked, needed = frozenset(window), find_needed(tables, window, calendar)
    for other in more:
        needed = {table: needed[table] | days for table, days in find_needed(tables, other, calendar).items()}
    touched: dict[Table, set[date]] = {}
    for table in tables:
        others = set(calendar.partitions) - needed[table]
        touched[table] = needed[table].union(
            others if table.moves_rows else (),
            *(readers_of(touched.get(i.table, asked), i.reach, others, calendar) for i in table.inputs),
        )
    return {
        table: Scope(
            asked if table in force else frozenset(), frozenset(needed[table]), frozenset(touched[table])
        )
        for table in tables
    }


def fingerprint(
    table: Table, days: Iterable[date], ledgers: Ledgers, calendar: Calendar, parameters: Parameters
) -> dict[date, str]:
    """For each day, a value that changes when the SQL, its parameters or the rows that it reads change."""
    shape = [(column.name, column.type) for column in table.columns]
    recipe = blake2b(f"{render_transform(table, parameters)}{shape}".encode()).hexdigest()[:RECIPE_LENGTH]
    sources = [(ledgers[source.table].content_in, source.reach.of) for source in table.inputs]
    found, first = {}, calendar.partitions.first
    for day in days:
        contents = str([content_in(reach(day, first)) for content_in, reach in sources])
        found[day] = recipe + blake2b(contents.encode(), digest_size=8).hexdigest()
    return found


def find_stale(ledger: Ledger, fingerprints: Mapping[date, str]) -> set[date]:
    return {day for day, now in fingerprints.items() if day in ledger.days and ledger.days[day].inputs != now}


def assess(
    tables: Sequence[Table], ledgers: Ledgers, calendar: Calendar, parameters: Parameters
) -> dict[Table, Standing]:
    standings: dict[Table, Standing] = {}
    for table in tables:
        ledger = ledgers[table]
        built = {day for day in ledger.days if day in calendar.partitions}
        now = fingerprint(table, built, ledgers, calendar, parameters)
        stale = find_stale(ledger, now)
        redefined = {
            day for day in stale if ledger.days[day].inputs[:RECIPE_LENGTH] != now[day][:RECIPE_LENGTH]
        }
        downstream: set[date] = set()
        for source in table.inputs:
            if above := standings.get(source.table):
                downstream |= readers_of(above.stale | above.downstream, source.reach, built, calendar)
        missing = frozenset(calendar.data) - built
        standings[table] = Standing(
            missing, frozenset(stale), frozenset(redefined), frozenset(downstream - stale)
        )
    return standings


def find_held_up(
    tables: Sequence[Table], failing: Mapping[Table, Collection[date]], calendar: Calendar
) -> set[date]:
    """The days whose run would need one of the failing days."""
    held: dict[Table, set[date]] = {}
    for table in tables:
        days = set(failing[table]).union(
            *(readers_of(held.get(i.table, ()), i.reach, calendar.partitions, calendar) for i in table.inputs)
        )
        held[table] = reached_partitions(table.widens_to, days, calendar)
    return set().union(*held.values())


def group_runs(days: Collection[date], held_up: Collection[date]) -> Outstanding:
    """Few ranges that cover the days, of which the clear ones take in no day that is held up."""
    clear = [
        part
        for window in stretches((day for day in days if day not in held_up), RUN_GAP_DAYS)
        for part in stretches(day for day in window if day not in held_up)
        if any(day in days for day in part)
    ]
    return Outstanding(clear, stretches(day for day in days if day in held_up))


def split(
    table: Table, days: Iterable[date], ledgers: Ledgers, calendar: Calendar, most_rows: int, most_files: int
) -> Iterator[list[date]]:
    """Cut the days into batches of at most `most_files` whole files and about `most_rows` input rows."""
    batch, files = list[date](), 0
    for _, group in groupby(sorted(days), table.period_of):
        period = list(group)
        if batch:
            span = (batch[0], period[-1])
            rows = 0
            for source in table.inputs:
                low, high = (source.reach.of(day, calendar.partitions.first) for day in span)
                # What the first day reads before itself is read by any batch, so a cut would not save it.
                rows += ledgers[source.table].rows_in(Window(max(low.first, batch[0]), high.last))
            if rows > most_rows or files == most_files:
                yield batch
                batch, files = [], 0
        batch, files = batch + period, files + 1
    if batch:
        yield batch

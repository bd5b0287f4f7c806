"""Which days of which tables to build. Pure functions over declarations and ledgers."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from hashlib import blake2b
from itertools import groupby

from daylake.days import Reach, Window, merge
from daylake.ledger import Ledger
from daylake.sql import Parameters, render
from daylake.tables import Table

Ledgers = Mapping[Table, Ledger]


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
    downstream: frozenset[date]
    """Not stale yet, but reading a stale day."""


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


def widen(
    tables: Sequence[Table], window: Window, calendar: Calendar, force: Collection[Table]
) -> dict[Table, Scope]:
    """The scope of a run that is asked for `window` of `tables`, which come inputs first."""
    asked = frozenset(window)
    needed = {table: set(asked) for table in tables}
    for table in reversed(tables):
        needed[table] |= reached_partitions(table.widens_to, needed[table], calendar)
        for source in table.inputs:
            if source.table in needed:
                needed[source.table] |= reached_partitions(source.reach, needed[table], calendar)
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
    assert table.sql
    shape = [(column.name, column.type) for column in table.columns]
    recipe = blake2b(f"{render(table.sql, parameters)}{shape}".encode(), digest_size=8)
    sources = [(ledgers[source.table].content_in, source.reach) for source in table.inputs]
    found = {}
    for day in days:
        digest = recipe.copy()
        for content_in, reach in sources:
            digest.update(b"%d," % content_in(reach.of(day, calendar.partitions.first)))
        found[day] = digest.hexdigest()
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
        stale = find_stale(ledger, fingerprint(table, built, ledgers, calendar, parameters))
        downstream: set[date] = set()
        for source in table.inputs:
            if above := standings.get(source.table):
                downstream |= readers_of(above.stale | above.downstream, source.reach, built, calendar)
        missing = frozenset(calendar.data) - built
        standings[table] = Standing(missing, frozenset(stale), frozenset(downstream - stale))
    return standings


def split(
    table: Table, days: Iterable[date], ledgers: Ledgers, calendar: Calendar, most_rows: int
) -> Iterator[list[date]]:
    """Cut the days into batches of whole files that each read about `most_rows` input rows at most."""
    batch: list[date] = []
    for _, group in groupby(sorted(days), table.period_of):
        period = list(group)
        if batch:
            span = (batch[0], period[-1])
            rows = 0
            for source in table.inputs:
                low, high = (source.reach.of(day, calendar.partitions.first) for day in span)
                # What the first day reads before itself is read by any batch, so a cut would not save it.
                rows += ledgers[source.table].rows_in(Window(max(low.first, batch[0]), high.last))
            if rows > most_rows:
                yield batch
                batch = []
        batch += period
    if batch:
        yield batch

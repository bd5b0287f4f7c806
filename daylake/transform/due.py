"""Which days are missing or stale, and which runs are due: for the status, the sensor and the schedule."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from hashlib import blake2b

from daylake.tables.days import Window, shift, to_ranges
from daylake.tables.declarations import Table
from daylake.transform import planner
from daylake.transform.graph import LakeState

RUN_GAP_DAYS = 60
"""Planning this many valid days costs about as much as starting another run."""


@dataclass(frozen=True)
class Staleness:
    """The days of one table that are not up to date, grouped by the reason."""

    missing: frozenset[date]
    stale: frozenset[date]
    """The days built from another recipe or other input rows than today's, or outside today's calendar."""
    redefined: frozenset[date]
    """Those of the stale days that were built from another recipe."""
    downstream: frozenset[date]
    """The days that are not stale yet, but read a stale day, directly or through other tables."""
    failed: frozenset[date]
    """Those of the missing and stale days whose last attempt failed."""
    waiting: frozenset[date]
    """The missing and stale days that must wait for another schema, a source, or a day that has failed."""

    @property
    def pending(self) -> frozenset[date]:
        """The days that are missing or stale."""
        return self.missing | self.stale


@dataclass(frozen=True)
class DueRun:
    """A run that is needed to build the missing or stale days in one window."""

    window: Window
    is_retry: bool
    """Whether it is for days that have failed before."""
    state: str
    """A digest of its days' fingerprints, which changes when another attempt could end differently."""


def assess(state: LakeState, schema: str) -> dict[str, Staleness]:
    """Return the staleness of the schema's built tables, and of those in other schemas that they read."""
    found: dict[str, Staleness] = {}
    for table in state.graph.find_upstream(table.name for table in state.graph.list_built(schema)):
        if table.is_built:
            found[table.name] = _assess_table(state, table, found)
    return found


def _assess_table(state: LakeState, table: Table, above: Mapping[str, Staleness]) -> Staleness:
    built, expected = state.ledger(table.name).days, planner.list_expected(state, table)
    missing, surplus = expected.difference(built), planner.list_surplus(state, table, expected)
    stale = planner.find_stale(state, table, built.keys() - surplus)
    recipe = planner.write_recipe(table, state.calendars[table.schema].partitions.first)
    pending, downstream, waiting = missing | stale, set[date](), set[date]()
    for source in table.inputs:
        if other := above.get(source.table):
            changing = other.stale | other.downstream
            downstream |= planner.find_readers(state, table, source, changing, built)
            is_own = state.graph.tables[source.table].schema == table.schema
            held = other.failed | other.waiting if is_own else other.missing | changing
            waiting |= planner.find_readers(state, table, source, held, pending)
        elif not state.is_readable(source.table):
            waiting |= pending
    return Staleness(
        frozenset(missing),
        frozenset(stale | surplus),
        frozenset(day for day in stale if not built[day].inputs.startswith(recipe)),
        frozenset(downstream - stale - surplus),
        state.failed(table.name).days & pending,
        frozenset(waiting),
    )


def find_due(state: LakeState, schema: str, max_days: int) -> list[DueRun]:
    """Return the runs that would build every missing or stale day of the schema that is not waiting.

    Each covers at most `max_days`. Days that have failed before get runs of their own.
    """
    found, calendar = assess(state, schema), state.calendars[schema]
    days = calendar.data or Window(calendar.partitions.last, calendar.partitions.last)
    fresh, retried = set[date](), set[date]()
    for table in state.graph.list_built(schema):
        one = found[table.name]
        for day in one.pending - one.waiting:
            # Any run builds a table with no day, and the days outside the partitions.
            is_partition = table.day and day in (calendar.partitions if day in one.stale else days)
            (retried if day in one.failed else fresh).add(day if is_partition else days.last)
    return [
        DueRun(window, is_retry, _describe_state(state, schema, window, found))
        for is_retry, due, gap in [(False, fresh, RUN_GAP_DAYS), (True, retried, 0)]
        for window in _cut(due, gap, max_days)
    ]


def _cut(days: Collection[date], gap: int, max_days: int) -> Iterator[Window]:
    for window in to_ranges(days, gap):
        for start in range(0, len(window), max_days):
            yield window & Window(shift(window.first, start), shift(window.first, start + max_days - 1))


def _describe_state(state: LakeState, schema: str, window: Window, found: Mapping[str, Staleness]) -> str:
    data, parts = state.calendars[schema].data, []
    for table in state.graph.list_built(schema):
        one = found[table.name]
        days = sorted(day for day in one.pending - one.waiting if day in window or day not in data)
        parts.append(planner.fingerprint(state, table, days))
    return blake2b(repr([list(part.values()) for part in parts]).encode(), digest_size=8).hexdigest()

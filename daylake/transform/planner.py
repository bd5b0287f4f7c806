"""Which days of which tables to build. These functions decide from a state, and change nothing."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cache
from hashlib import blake2b
from itertools import groupby
from typing import Literal
from zoneinfo import ZoneInfo

from daylake.storage.ledger import EMPTY, Ledger
from daylake.tables.days import UNDATED, Window, merge, month_of, shift, to_ranges
from daylake.tables.declarations import Input, Table
from daylake.tables.sql import list_parameters, render, split_tokens
from daylake.transform.graph import Expired, LakeState

RECIPE_LENGTH = 8


@dataclass(frozen=True)
class Goal:
    """What a run wants of one table."""

    days: Literal["all", "window", "stale"] = "all"
    """Every day that the table should have, those in the run's window, or only built days that are stale."""
    force: bool = False
    """Whether those days are built whatever their state, and then all or none."""
    retry: bool = True
    """Whether days that have failed before are tried again."""
    is_asked: bool = False
    """Whether the user named it, rather than a table that needs it."""


@dataclass(frozen=True)
class Scope:
    """What one run may do to one table."""

    forced: frozenset[date]
    """The days that are rebuilt whatever their state."""
    needed: frozenset[date]
    """The days that are built if they are missing or stale."""
    touched: frozenset[date]
    """Neighbours of the run's days, corrected if they were built and have become stale."""


def _first_day(state: LakeState, table: Table) -> date:
    return state.calendars[table.schema].partitions.first


def find_windows(state: LakeState, table: Table, source: Input, days: Iterable[date]) -> list[Window]:
    """Return the days of an input that these days of the table read."""
    first = _first_day(state, table)
    return merge(
        Window(source.window(one.first, first).first, source.window(one.last, first).last)
        for one in to_ranges(days)
    )


def find_readers(
    state: LakeState, table: Table, source: Input, read: Collection[date], among: Iterable[date]
) -> set[date]:
    """Return those of the table's days in `among` that read any of the input's days in `read`."""
    if not read or source.is_whole:
        return set(among) if read else set()
    ordered, first = sorted(read), _first_day(state, table)

    def reads(day: date) -> bool:
        window = source.window(day, first)
        at = bisect_left(ordered, window.first)
        return at < len(ordered) and ordered[at] <= window.last

    return set(filter(reads, among))


def list_expected(state: LakeState, table: Table) -> set[date]:
    """Return the days that must be built for the table to be complete.

    They can include days outside its calendar, as when a month's rows are filed under the month's first day.
    """
    data = set(state.calendars[table.schema].data) if table.day else set[date]()
    if table.is_whole:
        return data | set(state.ledger(table.name).filled) or {UNDATED}
    own = state.graph.days.get(table.schema)
    for source in table.inputs if table.is_built else ():
        if state.graph.tables[source.table].day:
            filled: Iterable[date] = state.ledger(source.table).filled
            # A pipeline's landed rows wait while they lie outside its calendar.
            if own and source.table in own.roots:
                filled = filter(state.calendars[table.schema].data.__contains__, filled)
            for days in to_ranges(filled):
                first, last = shift(days.first, -(source.after or 0)), shift(days.last, source.before or 0)
                data.update(
                    Window(month_of(first).first, month_of(last).last)
                    if source.month
                    else Window(first, last)
                )
    return data


def list_surplus(state: LakeState, table: Table, expected: Collection[date]) -> set[date]:
    """Return the built days that the table can no longer have, since its calendar or inputs have shrunk."""
    partitions = state.calendars[table.schema].partitions
    return {day for day in state.ledger(table.name).days if day not in partitions and day not in expected}


def write_recipe(table: Table, first_day: date) -> str:
    """Return a short digest of the table's recipe.

    It changes with the table's SQL, code, settings, columns and audits, but not with their layout.
    """
    parameters = list_parameters(first_day)
    queries = [table.sql or "", *(audit.sql for audit in table.audits)]
    texts = [split_tokens(render(sql, parameters)) for sql in queries]
    blocks = [(audit.blocking, audit.whole) for audit in table.audits]
    # The columns of a computed table follow from its code.
    shape = table.shape if table.sql else table.day
    reads = [(i.table, i.before, i.after, i.month, i.backlog, i.is_checked) for i in table.inputs]
    marks = [[one.name for one in table.columns if one.required and table.sql], table.totals, table.tallies]
    parts = [texts, blocks, shape, table.key, reads, table.version, table.timezone, marks]
    return blake2b(repr(parts).encode()).hexdigest()[:RECIPE_LENGTH]


def fingerprint(state: LakeState, table: Table, days: Iterable[date]) -> dict[date, str]:
    """Return for each day a value that changes when the recipe, or the rows that the day reads, change."""
    first = _first_day(state, table)
    recipe = write_recipe(table, first)
    whole: list[object] = [state.ledger(source.table).content for source in table.inputs if source.is_whole]
    if table.recomputed:
        whole.append(state.now.astimezone(ZoneInfo(table.timezone or "UTC")).date())
    if table.recomputed == "always":
        whole.append(state.graph.store.read_state(Expired, table.name))
    days = list(days)
    parts = [_read_contents(state.ledger(i.table), i, days, first) for i in table.inputs if not i.is_whole]

    @cache
    def digest(*contents: int) -> str:
        return recipe + blake2b(str([whole, list(contents)]).encode(), digest_size=8).hexdigest()

    return {day: digest(*contents) for day, *contents in zip(days, *parts, strict=True)}


def _read_contents(ledger: Ledger, source: Input, days: Sequence[date], first: date) -> list[int]:
    """Return, for each of the days, the version of the input's rows that it reads."""
    if source.before != 0 or source.after != 0 or source.backlog:
        return [ledger.content_in(source.window(day, first)) for day in days]
    if source.month:
        of_month = cache(lambda start: ledger.content_in(month_of(start)))
        return [of_month(day.replace(day=1)) for day in days]
    return [ledger.days.get(day, EMPTY).content for day in days]


def find_stale(state: LakeState, table: Table, among: Iterable[date]) -> set[date]:
    """Return the built days in `among` whose fingerprint differs from the one in the ledger."""
    built = state.ledger(table.name).days
    now = fingerprint(state, table, (day for day in among if day in built))
    return {day for day in now if built[day].inputs != now[day]}


def find_unbuilt(state: LakeState, source: Input) -> set[date] | None:
    """Return the days that an input should have but that were never built, or None if it cannot be read.

    No reader may take these days for empty ones.
    """
    table = state.graph.tables[source.table]
    if not state.is_readable(table.name):
        return None
    return list_expected(state, table).difference(state.ledger(table.name).days) if table.is_built else set()


def find_unready(state: LakeState, table: Table, days: Collection[date]) -> set[date]:
    """Return those of the days that read an input day that was never built, or an unreadable input."""
    unready: set[date] = set()
    for source in table.inputs if days else ():
        unbuilt = find_unbuilt(state, source)
        unready.update(days if unbuilt is None else find_readers(state, table, source, unbuilt, days))
    return unready


def find_needed(state: LakeState, wanted: Mapping[str, Iterable[date]]) -> dict[str, set[date]]:
    """Return, for each table in `wanted`, the days that must be up to date to build all the wanted days.

    `wanted` must list inputs before their readers.
    """
    needed = {name: set(days) for name, days in wanted.items()}
    for table in (state.graph.tables[name] for name in reversed(needed)):
        partitions, own = state.calendars[table.schema].partitions, needed[table.name]
        if not own:
            continue
        if not table.day:
            own.clear()
        if table.is_whole or state.snapshot(table.name).is_reshaped:
            own |= list_expected(state, table) if table.is_whole else set(state.ledger(table.name).days)
        if any(source.month for source in table.inputs):
            own.update(*(month & partitions for month in set(map(month_of, own))))
        for source in table.inputs:
            if source.table in needed:
                read = find_windows(state, table, source, own)
                expected = list_expected(state, state.graph.tables[source.table])
                needed[source.table].update(
                    *(filter(window.__contains__, expected) for window in read),
                    *(window & partitions for window in read if source.is_bounded),
                )
    return needed


def cover(state: LakeState, table: Table, force: bool) -> Scope:
    """Return the scope that covers every day that the table has or should have."""
    expected = frozenset(list_expected(state, table))
    days = expected.union(state.ledger(table.name).days)
    return Scope(expected if force else frozenset(), expected, days)


def plan_scopes(
    state: LakeState, goals: Mapping[str, Goal], window: Window | None, stale: Mapping[str, Iterable[date]]
) -> dict[str, Scope]:
    """Return the scope of each table in `goals`, which must list inputs before their readers.

    A table wants the days of `window`, or its days in `stale` if its goal is only to correct stale days.
    """
    tables, asked = [state.graph.tables[name] for name in goals], frozenset(window or ())
    windows = {table.name: asked if table.day else [UNDATED] for table in tables}
    needed = find_needed(
        state, {n: stale[n] if goal.days == "stale" else windows[n] for n, goal in goals.items()}
    )
    scopes: dict[str, Scope] = {}
    for table in tables:
        goal, own, built = goals[table.name], needed[table.name], state.ledger(table.name).days
        data = state.calendars[table.schema].data
        beyond = {day for day in list_expected(state, table) if day not in data}
        others, touched = built.keys() - own, own | beyond if built or own else set[date]()
        for source in table.inputs:
            above = scopes[source.table].touched if source.table in scopes else asked
            takes_all = table.moves_rows or goal.days == "stale"
            touched |= others if takes_all else find_readers(state, table, source, above, others)
        forced = (asked if table.day else frozenset(own)) if goal.force else frozenset()
        scopes[table.name] = Scope(forced, frozenset(own), frozenset(touched))
    return scopes


def choose_days(state: LakeState, table: Table, scope: Scope, retry: bool) -> set[date]:
    """Return the days to build now: the forced ones, and those in the scope that are missing or stale.

    Days that have failed before are left out, unless `retry` is set and the run covers them.
    """
    built, expected = state.ledger(table.name).days, list_expected(state, table)
    surplus, data = list_surplus(state, table, expected), state.calendars[table.schema].data
    # The days beyond the data show only once the inputs are built, and are no partition's to ask for.
    beyond = {day for day in (expected | scope.touched if scope.touched else ()) if day not in data}
    missing = (scope.touched & scope.needed | beyond).difference(built)
    failed = {
        day for day in state.failed(table.name).days if not retry or (day in data and day not in scope.needed)
    }
    days = scope.forced | ((missing | find_stale(state, table, scope.touched)) - failed)
    if table.is_whole and (days or surplus):
        return expected | (scope.needed if table.day else frozenset())
    partitions = state.calendars[table.schema].partitions
    if days and state.snapshot(table.name).is_reshaped:
        days |= set(built)
    return {day for day in days if day in partitions or day in expected}


def split(
    state: LakeState, table: Table, days: Iterable[date], max_rows: int, max_files: int
) -> Iterator[list[date]]:
    """Cut the days into batches of at most `max_files` whole files and about `max_rows` input rows."""
    batch, files, first = list[date](), 0, _first_day(state, table)
    for _, group in groupby(sorted(days), table.period_of):
        period = list(group)
        if batch:
            # What the first day reads before itself is read by any batch, so a cut would not save it.
            rows = sum(
                state.ledger(source.table).rows_in(Window(batch[0], source.window(period[-1], first).last))
                for source in table.inputs
                if source.after is not None
            )
            if rows > max_rows or files == max_files:
                yield batch
                batch, files = [], 0
        batch, files = batch + period, files + 1
    if batch:
        yield batch

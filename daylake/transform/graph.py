"""One graph of tables across all schemas, and its state in the store at one moment."""

import time
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import cache, cached_property
from graphlib import TopologicalSorter
from typing import ClassVar
from zoneinfo import ZoneInfo

from daylake.errors import DaylakeError
from daylake.ingest.sources import Source
from daylake.ingest.state import Ingested, find_span, read_span
from daylake.settings import DailySection
from daylake.storage.ledger import Ledger
from daylake.storage.snapshots import Snapshot, read_snapshot, read_stamp
from daylake.storage.store import Store
from daylake.tables.days import Window, enclose
from daylake.tables.declarations import Table, TableFiles
from daylake.transform.calendars import Calendar, join_calendars, lay_out


@dataclass(frozen=True)
class Days:
    """What a pipeline says of its own calendar. A schema with none follows the tables that it reads."""

    options: DailySection
    fixed: Window | None = None
    """The days with data, where they do not follow from the sources, as for a sample."""
    roots: tuple[str, ...] = ()
    """The landed tables of the pipeline's sources, which daylake fills in."""


@dataclass(frozen=True)
class Failed:
    """The days on which a table has failed. They are run apart, so that they hold up no others."""

    KIND: ClassVar[str] = "failures"
    days: frozenset[date] = frozenset()
    cause: str = ""
    audit: str | None = None
    """The blocking audit that they broke, if any."""


@dataclass(frozen=True)
class Expired:
    """When a run last asked for a table that each run computes again. Rows from before that are stale."""

    KIND: ClassVar[str] = "expired"
    at: float = 0


@dataclass(frozen=True, eq=False)
class Graph:
    """All the tables and sources of a project, with the store that holds them."""

    store: Store
    tables: Mapping[str, Table]
    """The tables by name, with inputs before their readers."""
    sources: Mapping[str, Source]
    """The sources, by the name of the landed table."""
    days: Mapping[str, Days]
    """What each pipeline says of its calendar, by schema."""
    find_broken_by: Callable[[Table], list[str]] = lambda table: []
    """Says why each working reader would break if this table were stored with its new columns."""

    @classmethod
    def of(
        cls, store: Store, tables: Iterable[Table], sources: Iterable[Source], days: Mapping[str, Days]
    ) -> "Graph":
        """Return the graph of these tables, ordered so that inputs come before their readers."""
        named = {table.name: table for table in tables}
        ordered: dict[str, Table] = {}
        for name in named:
            if name not in ordered:
                above = _find_above(named, [name], ordered)
                edges = {one: [i.table for i in named[one].inputs] for one in sorted(above)}
                ordered |= {one: named[one] for one in TopologicalSorter(edges).static_order()}
        return cls(store, ordered, {source.table.name: source for source in sources}, days)

    def find(self, name: str) -> Table:
        """Return the table of this name, or raise an error that lists the tables."""
        if name not in self.tables:
            raise DaylakeError(
                f"There is no table {name!r}. The tables are: {', '.join(sorted(self.tables))}."
            )
        return self.tables[name]

    def list_built(self, schema: str) -> list[Table]:
        """Return the schema's tables that are built from SQL or code, inputs first."""
        return [table for table in self.tables.values() if table.schema == schema and table.is_built]

    def list_sources(self, schema: str) -> list[Source]:
        """Return the sources whose rows land in the schema."""
        return [source for source in self.sources.values() if source.table.schema == schema]

    def find_upstream(self, names: Iterable[str]) -> list[Table]:
        """Return these tables and all that they read, directly or through others, inputs first."""
        return [
            self.tables[name]
            for name in sorted(_find_above(self.tables, names), key=self._places.__getitem__)
        ]

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.tables)}

    def find_downstream(self, names: Iterable[str]) -> list[Table]:
        """Return these tables and all that read them, directly or through others, inputs first."""
        below = set(names)
        for name, table in self.tables.items():
            if any(source.table in below for source in table.inputs):
                below.add(name)
        return [table for name, table in self.tables.items() if name in below]

    def sets_calendar(self, table: Table) -> bool:
        """Return whether the table's days count towards a calendar, rather than following from one.

        That is so if they come from a source that sets the calendar, or from a column of tables that have no
        day.
        """
        if source := self.sources.get(table.name):
            return source.sets_calendar and bool(table.day)
        return table.is_built and bool(table.day) and not any(self.tables[i.table].day for i in table.inputs)

    @cached_property
    def find_roots(self) -> Callable[[str], tuple[list[str], list[Table]]]:
        """A function that returns where a schema's calendar comes from.

        It gives the pipelines whose calendars the schema follows, and the tables whose days it takes.
        """

        @cache
        def find(schema: str) -> tuple[list[str], list[Table]]:
            own = [table for table in self.tables.values() if table.schema == schema]
            if days := self.days.get(schema):
                return [], [
                    t for t in own if t.name in days.roots and not days.fixed and self.sets_calendar(t)
                ]
            above = self.find_upstream(table.name for table in own)
            followed = [name for name in self.days if any(table.schema == name for table in above)]
            taken = {name for days in self.days.values() for name in days.roots}
            return followed, [t for t in above if t.name not in taken and self.sets_calendar(t)]

        return find

    def expire(self, names: Iterable[str]) -> None:
        """Mark as stale those of the named tables that every run must compute again."""
        for name in names:
            if self.tables[name].recomputed == "always":
                self.store.write_state(name, Expired(time.time()))

    def read(self, known: Mapping[str, Ledger] | None = None) -> "LakeState":
        """Return a new view of what the tables hold. Ledgers in `known` stand in for the stored ones."""
        return LakeState(self, dict(known or {}))

    def read_calendars(self) -> "Calendars":
        """Return the calendars from the spans of days that are noted in the store, opening no table."""
        return Calendars(self, lambda table: read_span(self.store, table))


def _find_above(tables: Mapping[str, Table], names: Iterable[str], known: Container[str] = ()) -> set[str]:
    above, due = set[str](), list(names)
    while due:
        if (name := due.pop()) not in above and name not in known:
            above.add(name)
            due += [source.table for source in tables[name].inputs]
    return above


class Calendars:
    """The calendar of each schema, by the schema's name. Each is worked out when it is first asked for."""

    def __init__(self, graph: Graph, find_span: Callable[[Table], Window | None]) -> None:
        self._graph, self._find_span, self._found = graph, find_span, dict[str, Calendar]()

    def __getitem__(self, schema: str) -> Calendar:
        if schema not in self._found:
            self._found[schema] = self._lay_out(schema)
        return self._found[schema]

    def _lay_out(self, schema: str) -> Calendar:
        graph = self._graph
        followed, roots = graph.find_roots(schema)
        span = enclose(map(self._find_span, roots))
        if days := graph.days.get(schema):
            return lay_out(days.options, span, read_clock(days.options.timezone).date(), days.fixed)
        calendars = [self[name] for name in followed]
        if roots or not calendars:
            zone = calendars[0].timezone if calendars else "UTC"
            calendars.append(lay_out(DailySection(timezone=zone), span, read_clock(zone).date()))
        return join_calendars(calendars)


def read_clock(timezone: str) -> datetime:
    """Return the current time in this time zone."""
    return datetime.now(ZoneInfo(timezone))


@dataclass(frozen=True, eq=False)
class LakeState:
    """What the tables hold at one moment.

    Each table is opened once, when it is first asked for, so make a new one after any commit.
    """

    graph: Graph
    _ledgers: dict[str, Ledger]
    _snapshots: dict[str, Snapshot] = field(default_factory=dict)
    _stamps: dict[str, str | None] = field(default_factory=dict)
    _failures: dict[str, Failed] = field(default_factory=dict)
    now: datetime = field(default_factory=lambda: read_clock("UTC"))

    def stamp(self, name: str) -> str | None:
        """Return the text that identifies the table's last commit, or None if the table has no stamp.

        The stamp is read before the table is opened, so it is never newer than the snapshot.
        """
        if name not in self._stamps:
            self._stamps[name] = read_stamp(self.graph.store, self.graph.find(name))
        return self._stamps[name]

    def snapshot(self, name: str) -> Snapshot:
        """Return the version of the table that was the latest when this state first asked for it."""
        if name not in self._snapshots:
            self._snapshots[name] = read_snapshot(self.graph.store, self.graph.find(name), self.stamp(name))
        return self._snapshots[name]

    def ledger(self, name: str) -> Ledger:
        """Return the table's ledger."""
        return self._ledgers.get(name) or self.snapshot(name).ledger

    def files(self, name: str, windows: Iterable[Window] | None = None) -> TableFiles:
        """Return the table's files for the days of these windows, or all of them."""
        return self.snapshot(name).files(windows)

    @cached_property
    def calendars(self) -> Calendars:
        """The calendar of each schema, worked out from the tables' ledgers."""
        return Calendars(self.graph, lambda table: find_span(table, self.ledger(table.name)))

    def failed(self, name: str) -> Failed:
        """Return the record of the table's failed days, which is empty if it has none."""
        if name not in self._failures:
            self._failures[name] = self.graph.store.read_state(Failed, name) or Failed()
        return self._failures[name]

    def is_readable(self, name: str) -> bool:
        """Return whether other tables can be built from this one.

        It must have the columns that are declared now. A source's table must have been read at least once.
        """
        table = self.graph.tables[name]
        if name in self._ledgers:
            return True
        if name in self.graph.sources and not self.snapshot(name).ledger_name:
            ingested = self.graph.store.read_state(Ingested, name)
            return bool(table.columns and ingested and ingested.probe)
        if table.locate:
            return bool(self.snapshot(name).stored.columns)
        return bool(table.columns) and not self.snapshot(name).is_reshaped

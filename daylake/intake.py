"""Landing a daily pipeline's sources, and noticing when they have changed."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import duckdb

from daylake import planner
from daylake.daily import DailyPipeline
from daylake.days import Window
from daylake.errors import DaylakeError
from daylake.home import prepare, write_atomically
from daylake.sources import Landing, Source
from daylake.tables import Table


class Intake:
    def __init__(self, pipeline: DailyPipeline, offline: bool = False) -> None:
        """An `offline` one reads no source, so a build works from what has landed."""
        prepare(pipeline.settings.home)
        self.pipeline, self._offline = pipeline, offline
        self._probe_file = pipeline.root / "calendars" / f"{pipeline.name}.probe"
        self._landings: dict[Source, Landing] = {}

    @cached_property
    def sources(self) -> Sequence[Source]:
        return [] if self._offline else self.pipeline.open_sources()

    def _probe(self) -> str:
        def probe(source: Source) -> str:
            try:
                return source.probe()
            except DaylakeError as error:
                return str(error)

        found = [self.pipeline.store.url, self.pipeline.options.model_dump_json(), *map(probe, self.sources)]
        return hashlib.sha256(repr(found).encode()).hexdigest()[:16]

    def find_change(self) -> str | None:
        """The sources' present state, if it is not the one that was last landed whole."""
        state = self._probe()
        return None if self._probe_file.exists() and self._probe_file.read_text() == state else state

    def land(self, tables: Sequence[Table], window: Window | None) -> list[Landing]:
        """Read the sources of `tables`, each at most once."""
        read, store = {source.table for table in tables for source in table.inputs}, self.pipeline.store
        sources = [source for source in self.sources if source.landed in read]
        whole = window is None and not self._landings and len(sources) == len(self.sources) > 0
        state = self.find_change() if whole and store.rehearsal is None else None
        due = {s: self._days_to_land(s, tables, window) for s in sources if s not in self._landings}
        # The last source is the large one. It stays on this thread, where a cancel reaches it.
        with ThreadPoolExecutor(max(1, len(due))) as pool:
            others = [pool.submit(self._land, *pair) for pair in list(due.items())[:-1]]
            for pair in list(due.items())[-1:]:
                self._land(*pair)
            for other in others:
                other.result()
        if state:
            write_atomically(self._probe_file, state.encode())
        return [self._landings[source] for source in sources]

    def _land(self, source: Source, days: Window | None) -> None:
        try:
            self._landings[source] = source.land(days)
        except duckdb.OperationalError as error:
            raise DaylakeError(f"{source.landed.name} could not be written: {error}") from error
        if span := source.span(self.pipeline.store.snapshot(source.landed).ledger.filled):
            self.pipeline.extend_span(span)

    def _days_to_land(self, source: Source, tables: Sequence[Table], window: Window | None) -> Window | None:
        if window is None or self.pipeline.known_span() is None:
            return None
        calendar = self.pipeline.calendar()
        if window & calendar.partitions != window:
            return None
        reader, reach = next((t, i.reach) for t in tables for i in t.inputs if i.table is source.landed)
        windows = planner.reached(reach, planner.find_needed(tables, window, calendar)[reader], calendar)
        return Window(windows[0].first, windows[-1].last)

    def list_problems(self) -> list[str]:
        """What has been refused so far."""
        landed = (self._landings[source] for source in self.sources if source in self._landings)
        return [problem for landing in landed for problem in landing.problems]

"""One run's work on a daily pipeline: land the sources once, then build each table's days."""

import logging
import sys
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import duckdb

from daylake import planner
from daylake.audits import Findings, read_findings, write_question
from daylake.daily import DailyPipeline, Landing, Source
from daylake.days import Window, describe
from daylake.draft import open_draft
from daylake.engines.choice import open_engine
from daylake.engines.embedded import Embedded, open_embedded
from daylake.errors import ConflictError, DaylakeError
from daylake.home import prepare
from daylake.ledger import Ledger
from daylake.planner import Calendar, Ledgers, Scope
from daylake.sql import render
from daylake.tables import Audit, Table

CONFLICT_ATTEMPTS = 5
ROWS_PER_MB = 1_000
"""Input rows in one batch, for each megabyte that the engine may use."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Built:
    days: Collection[date]
    ledger: Ledger


class Build:
    def __init__(self, pipeline: DailyPipeline) -> None:
        prepare(pipeline.settings.home)
        self.pipeline = pipeline
        self._sources = pipeline.open_sources()
        self._landings: dict[Source, Landing] = {}
        self._built: dict[Table, Built] = {}

    def land(self, tables: Sequence[Table], window: Window | None) -> list[Landing]:
        """Read the sources of `tables`, each at most once in this build."""
        read = {source.table for table in tables for source in table.inputs}
        sources = [source for source in self._sources if source.landed in read]
        for source in sources:
            if source not in self._landings:
                self._landings[source] = source.land(self._days_to_land(source, tables, window))
                if span := source.span(self.pipeline.store.snapshot(source.landed).ledger.filled):
                    self.pipeline.extend_span(span)
        return [self._landings[source] for source in sources]

    def _days_to_land(self, source: Source, tables: Sequence[Table], window: Window | None) -> Window | None:
        if window is None or self.pipeline.known_span() is None:
            return None
        calendar = self.pipeline.calendar()
        if window & calendar.partitions != window:
            return None
        scopes = planner.widen(tables, window, calendar, force=())
        reader, reach = next((t, i.reach) for t in tables for i in t.inputs if i.table is source.landed)
        windows = planner.reached(reach, scopes[reader].needed, calendar)
        return Window(windows[0].first, windows[-1].last)

    def audit(self, table: Table, audit: Audit) -> Findings:
        """The bad rows in the whole table: as recorded if this build has just audited it, else read anew."""
        if built := self._built.get(table):
            days = built.ledger.days.items()
            return {day: rows for day, found in days if (rows := (found.warnings or {}).get(audit.name))}
        store, parameters = self.pipeline.store, self.pipeline.parameters(self.pipeline.calendar())
        with (
            open_draft(store, table) as draft,
            open_embedded(self.pipeline.settings.memory_mb, draft.scratch) as engine,
        ):
            engine.bind("staged", draft.base.rows())
            for source in table.inputs:
                engine.bind(source.table.name, store.snapshot(source.table).rows())
            return read_findings(engine.fetch(write_question(audit, parameters)), draft.base.ledger.days)

    def build(self, table: Table, scope: Scope, calendar: Calendar) -> Built:
        for attempts_left in reversed(range(CONFLICT_ATTEMPTS)):
            try:
                self._built[table] = self._build(table, scope, calendar)
                break
            except ConflictError:
                if not attempts_left:
                    raise
        return self._built[table]

    def _build(self, table: Table, scope: Scope, calendar: Calendar) -> Built:
        assert table.sql
        store, settings = self.pipeline.store, self.pipeline.settings
        parameters = self.pipeline.parameters(calendar)
        with open_draft(store, table) as draft:
            inputs = {source.table: store.snapshot(source.table) for source in table.inputs}
            ledgers = {source: snapshot.ledger for source, snapshot in inputs.items()}
            old = draft.base.ledger
            fingerprints = planner.fingerprint(table, scope.touched, ledgers, calendar, parameters)
            days = scope.forced | (scope.needed - set(old.days)) | planner.find_stale(old, fingerprints)
            _require_inputs(table, days & scope.needed, ledgers, calendar)
            if not days:
                return Built(days, old)
            embedded = settings.engine == "duckdb"
            most_rows = settings.memory_mb * ROWS_PER_MB if embedded else sys.maxsize
            batches = list(planner.split(table, days, ledgers, calendar, most_rows))
            original = table.find_original() if not settings.storage and _can_link(draft.scratch) else None
            with open_engine(settings, store.root, draft.scratch) as engine:
                for number, batch in enumerate(batches, 1):
                    log.info("%s: building %s (%d of %d)", table.name, describe(batch), number, len(batches))
                    rows = {
                        source.table.name: inputs[source.table].rows(
                            planner.reached(source.reach, batch, calendar)
                        )
                        for source in table.inputs
                    }
                    sql = render(table.sql, parameters)
                    try:
                        if original and isinstance(engine, Embedded):
                            draft.link(engine, inputs[original], batch, parameters)
                        elif computed := self.pipeline.compute_elsewhere(table, sql, rows, draft.scratch):
                            draft.stage(
                                engine,
                                "select * from computed",
                                batch,
                                parameters,
                                rows | {"computed": computed},
                            )
                        else:
                            draft.stage(engine, sql, batch, parameters, rows)
                    except duckdb.Error as error:
                        raise DaylakeError(f"{table.name} failed on {describe(batch)}: {error}") from error
            draft.publish(fingerprints, rewrite=scope.forced)
            return Built(days, Ledger({**old.days, **draft.days}))


def _require_inputs(table: Table, days: Collection[date], ledgers: Ledgers, calendar: Calendar) -> None:
    for source in table.inputs:
        if source.table.sql:
            needed = planner.reached_partitions(source.reach, days, calendar)
            if missing := needed - set(ledgers[source.table].days):
                raise DaylakeError(
                    f"{table.name} needs {source.table.name} for {describe(missing)}, which was never built. "
                    f"Select {source.table.name} too, or materialize that range first."
                )


def _can_link(folder: Path) -> bool:
    """Some file systems, such as exFAT, have no hard links."""
    with tempfile.TemporaryDirectory(dir=folder) as trial:
        Path(trial, "file").touch()
        try:
            Path(trial, "link").hardlink_to(Path(trial, "file"))
        except OSError:
            return False
    return True

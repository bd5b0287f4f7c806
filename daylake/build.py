"""One run's work on a daily pipeline: building and auditing each table's days."""

import logging
import sys
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import duckdb

from daylake import planner
from daylake.audits import Findings, read_findings, write_question
from daylake.daily import DailyPipeline
from daylake.days import Window, describe
from daylake.draft import Draft, open_draft
from daylake.engines.choice import open_engine
from daylake.engines.embedded import Embedded, open_embedded
from daylake.errors import AuditError, ConflictError, DaylakeError
from daylake.intake import Intake
from daylake.ledger import Ledger
from daylake.planner import Calendar, Ledgers, Scope
from daylake.sql import render_transform
from daylake.store import Snapshot
from daylake.tables import Audit, Table

CONFLICT_ATTEMPTS = 5
ROWS_PER_MB = 1_000
"""Input rows in one batch, for each megabyte that the engine may use."""
BATCH_FILES = 64
"""DuckDB holds buffers for every file that it is writing."""
NO_LIMITS = (sys.maxsize, sys.maxsize)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Built:
    days: Collection[date]
    ledger: Ledger


class Build:
    def __init__(self, pipeline: DailyPipeline, offline: bool = False) -> None:
        self.pipeline, self.intake = pipeline, Intake(pipeline, offline)
        self._built: dict[Table, Built] = {}

    def run(self, windows: Sequence[Window], force: bool) -> list[str]:
        """Build the windows as Dagster runs in this process, and return what went wrong."""
        if not windows:
            return []
        from daylake.orchestration.runs import run_daily

        return run_daily(self, windows, force)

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
            except AuditError as error:
                self.pipeline.failures.update(table, failed=error.days)
                raise
            except ConflictError:
                if not attempts_left:
                    raise
        return self._built[table]

    def _build(self, table: Table, scope: Scope, calendar: Calendar) -> Built:
        store, failures = self.pipeline.store, self.pipeline.failures
        with open_draft(store, table) as draft:
            inputs = {source.table: store.snapshot(source.table) for source in table.inputs}
            ledgers, old = {source: snapshot.ledger for source, snapshot in inputs.items()}, draft.base.ledger
            touched = scope.needed | (scope.touched - failures.read_days(table))
            fingerprints = planner.fingerprint(
                table, touched, ledgers, calendar, self.pipeline.parameters(calendar)
            )
            days = scope.forced | (scope.needed - set(old.days)) | planner.find_stale(old, fingerprints)
            _require_inputs(table, days & scope.needed, ledgers, calendar)
            if days:
                self._stage(draft, days, inputs, calendar)
                draft.publish(fingerprints, rewrite=scope.forced)
            failures.update(table, sound=scope.needed)
            return Built(days, Ledger({**old.days, **draft.days}))

    def _stage(
        self, draft: Draft, days: Collection[date], inputs: dict[Table, Snapshot], calendar: Calendar
    ) -> None:
        table, settings, parameters = draft.table, self.pipeline.settings, self.pipeline.parameters(calendar)
        limits = (settings.memory_mb * ROWS_PER_MB, BATCH_FILES) if settings.engine == "duckdb" else NO_LIMITS
        ledgers = {source: snapshot.ledger for source, snapshot in inputs.items()}
        batches = list(planner.split(table, days, ledgers, calendar, *limits))
        original = None if settings.storage else table.find_original()

        def stage(batch: list[date]) -> None:
            sql = render_transform(table, parameters, Window(batch[0], batch[-1]))
            rows = {
                i.table.name: inputs[i.table].rows(planner.reached(i.reach, batch, calendar))
                for i in table.inputs
            }
            if original and isinstance(engine, Embedded) and _can_link(draft.scratch):
                draft.link(engine, inputs[original], batch, parameters)
            elif computed := self.pipeline.compute_elsewhere(table, sql, rows, draft.scratch):
                draft.stage(
                    engine, "select * from computed", batch, parameters, rows | {"computed": computed}
                )
            else:
                draft.stage(engine, sql, batch, parameters, rows)

        with open_engine(settings, self.pipeline.root, draft.scratch) as engine:
            for number, batch in enumerate(batches, 1):
                log.info("%s: building %s (%d of %d)", table.name, describe(batch), number, len(batches))
                try:
                    stage(batch)
                except duckdb.Error as error:
                    # Only a fault in the data can belong to one day.
                    if isinstance(error, duckdb.DataError | duckdb.InvalidInputException):
                        batch = _narrow_down(batch, stage)
                        self.pipeline.failures.update(table, failed=batch)
                    raise DaylakeError(f"{table.name} failed on {describe(batch)}: {error}") from error


def _narrow_down(days: list[date], stage: Callable[[list[date]], None]) -> list[date]:
    """One of the days on which staging fails."""
    while len(days) > 1:
        try:
            stage(days[: len(days) // 2])
            days = days[len(days) // 2 :]
        except duckdb.Error:
            days = days[: len(days) // 2]
    return days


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

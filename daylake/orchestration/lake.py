"""The resource that daily assets call: it builds a run's days and reports them to Dagster."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any

import dagster as dg

from daylake.daily import DailyPipeline
from daylake.days import Window, describe
from daylake.errors import AuditError, DaylakeError
from daylake.exports import export
from daylake.orchestration import bookkeeping
from daylake.orchestration.metadata import asset_key, describe_day, describe_table
from daylake.planner import Calendar, Scope, widen
from daylake.tables import Table

if TYPE_CHECKING:
    from daylake.build import Build, Built

ONLY_STALE = "daylake/only_stale"
"""A run with this tag leaves the days in its range that are up to date as they are."""
CATCH_UP = "daylake/catch_up"
"""A run with this tag reads the sources whole, and also builds every other day that is missing or stale."""

Results = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckEvaluation]


@contextmanager
def explain_failures() -> Iterator[None]:
    """Show a user's mistake as its message. Trying again would not mend it."""
    try:
        yield
    except DaylakeError as error:
        raise dg.Failure(str(error), allow_retries=False) from None


@dataclass(frozen=True)
class _Plan:
    window: Window
    calendar: Calendar
    scopes: Mapping[Table, Scope]
    borrowed: Container[Table]
    """Selected in this run's backfill, but not in this run."""


class Lake:
    """One serves one run."""

    def __init__(self, *builds: "Build") -> None:
        self._builds = {build.pipeline.name: build for build in builds}
        self._plans: dict[str, _Plan] = {}

    def open(self, pipeline: DailyPipeline) -> "Build":
        from daylake.build import Build

        if pipeline.name not in self._builds:
            self._builds[pipeline.name] = Build(pipeline)
        return self._builds[pipeline.name]

    def materialize(
        self,
        context: dg.AssetExecutionContext,
        pipeline: DailyPipeline,
        table: Table,
        finish: Callable[["Built"], Mapping[str, Any]] | None = None,
    ) -> Results:
        """Build the run's days of `table`. `finish` runs after the commit, and returns more metadata."""
        with explain_failures():
            plan, build = self._plan(context, pipeline), self.open(pipeline)
            for earlier in pipeline.built[: pipeline.built.index(table)]:
                if earlier in plan.borrowed:
                    _report_days(
                        context, earlier, build.build(earlier, plan.scopes[earlier], plan.calendar), ()
                    )
            try:
                built = build.build(table, plan.scopes[table], plan.calendar)
            except AuditError as error:
                yield dg.AssetCheckEvaluation(
                    asset_key(table), error.audit, passed=False, description=str(error)
                )
                raise
            details = {
                **describe_table(pipeline, table, built.ledger, plan.window),
                "days built": describe(built.days) or "none: all were up to date",
                **(finish(built) if finish else {}),
            }
            for destination in pipeline.destinations(table):
                forced = plan.scopes[table].forced
                details[f"loaded into {destination.name}"] = export(
                    pipeline.store, table, destination, forced
                )
        _report_days(context, table, built, plan.window)
        by_day = {str(day): describe_day(built.ledger.days[day]) for day in plan.window}
        # The UI shows an asset's latest event, so the bulky details go on that one alone.
        by_day[str(plan.window.last)] |= details
        bookkeeping.add_partition_metadata(context, by_day)
        yield dg.MaterializeResult()

    def _plan(self, context: dg.AssetExecutionContext, pipeline: DailyPipeline) -> _Plan:
        """Land the sources and fix the days at the run's first step, so that all steps agree on them."""
        if pipeline.name not in self._plans:
            keys = context.partition_key_range
            window = Window(date.fromisoformat(keys.start), date.fromisoformat(keys.end))
            if not window:
                raise DaylakeError(f"The range is reversed: {window.first} is after {window.last}.")
            selected = context.job_def.asset_layer.executable_asset_keys
            # Dagster splits a backfill into runs by the partition mappings, which do not chain the way
            # that reaches do. So a run may complete what an earlier run of its backfill has built.
            backfill = context.instance.get_backfill(context.run.tags.get("dagster/backfill", ""))
            allowed = {*selected, *((backfill and backfill.asset_selection) or ())}
            last = max(at for at, table in enumerate(pipeline.built) if asset_key(table) in selected)
            tables = [table for table in pipeline.built[: last + 1] if asset_key(table) in allowed]
            own = [table for table in tables if asset_key(table) in selected]
            catch_up = CATCH_UP in context.run.tags
            self.open(pipeline).intake.land(tables, None if catch_up else window)
            more = pipeline.find_outstanding().clear if catch_up else []
            calendar = pipeline.calendar()
            scopes = widen(tables, window, calendar, () if ONLY_STALE in context.run.tags else own, more)
            self._plans[pipeline.name] = _Plan(window, calendar, scopes, set(tables) - set(own))
        return self._plans[pipeline.name]


def _report_days(
    context: dg.AssetExecutionContext, table: Table, built: "Built", but: Container[date]
) -> None:
    key = asset_key(table)
    days = [day for day in sorted(built.days) if day not in but]
    bookkeeping.report(
        context,
        [
            dg.AssetMaterialization(key, partition=str(day), metadata=describe_day(built.ledger.days[day]))
            for day in days
        ],
    )

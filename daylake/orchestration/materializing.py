"""Materializing a schema's assets in a Dagster run: the selection becomes a plan, which is applied."""

import logging
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import dagster as dg

from daylake.errors import DaylakeError
from daylake.ingest.ingestion import read_ingested
from daylake.ingest.sources import Source
from daylake.orchestration import compat
from daylake.orchestration.compat import WHOLE
from daylake.orchestration.failures import fail
from daylake.orchestration.holdings import SOURCE_CHECK, Holdings, judge_refusals
from daylake.orchestration.location import Location, read_window
from daylake.orchestration.reconciler import LOCK, Holding, Judged, find_unreported
from daylake.project.applying import apply
from daylake.project.events import Built, Checked, Landed
from daylake.project.loading import Project
from daylake.project.plans import Plan
from daylake.project.status import list_schema_checks
from daylake.tables.audits import FRESHNESS_CHECK
from daylake.transform.checks import Verdict
from daylake.transform.planner import Goal

Results = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]

log = logging.getLogger(__name__)


class BuildConfig(dg.Config):
    """The options of a run that reads a schema's sources and builds its tables."""

    only_stale: bool = False
    """Leave the run's days that are up to date as they are."""
    read_sources: bool = True
    catch_up: bool = False
    """Read the sources whole, and also build every other day that is missing or stale."""
    retry_failed: bool = True
    quick: bool = False
    """Ask a database server only for the rows whose cursor or `updated_at` has moved."""
    accept_deletions: bool = False
    """Let through a loss of rows that was refused."""


class Materializer:
    """The work of one step that materializes a schema's selected assets.

    It holds what the step has done so far, so make a new one for each step.
    """

    def __init__(
        self,
        context: dg.AssetExecutionContext,
        config: BuildConfig,
        location: Location,
        project: Project,
        schema: str,
    ) -> None:
        """Set up the step. `location` has the assets as loaded, and `project` the tables as they are now."""
        self.context, self.config, self.location, self.schema = context, config, location, schema
        self.project, self.window = project, read_window(context.run.tags)
        named = {
            location.key(name): name
            for name in location.project.graph.tables
            if name.startswith(f"{schema}.")
        }
        selected = [name for key, name in named.items() if key in context.selected_asset_keys]
        if gone := [name for name in selected if name not in project.graph.tables]:
            raise DaylakeError(
                f"{gone[0]} has changed. Reload the definitions. {project.broken.get(gone[0], '')}"
            )
        self.selected, self.forced, self.sources = selected, list[str](), list[Source]()
        # Dagster splits a backfill into runs by the partition mappings, which do not chain the way that
        # windows do. So a run may complete what an earlier run of its backfill has built.
        backfill = (
            context.instance.get_backfill(name)
            if (name := context.run.tags.get("dagster/backfill"))
            else None
        )
        allowed = {*context.selected_asset_keys, *((backfill and backfill.asset_selection) or ())}
        self.allowed = [
            t.name
            for t in self.project.graph.find_upstream(self.selected)
            if location.key(t.name) in allowed and t.schema == schema
        ]
        self.errors: list[DaylakeError] = []
        self.reported: dict[str, set[str]] = {}
        self.unfinished: set[str] = set()
        self.unread: set[str] = set()
        self.verdicts: dict[tuple[str, str], Verdict] = {}

    def run(self) -> Results:
        """Apply the plan, report what was built, and yield the results. Errors fail the step at the end."""
        for event in apply(self.project, self._plan()):
            self.errors += event.errors
            if isinstance(event, Built) and event.name in self.project.graph.tables:
                self._report_sources()
                self._report_table(event)
            elif isinstance(event, Checked):
                self.verdicts[event.name, event.check] = event.verdict
            elif isinstance(event, Landed) and not event.is_read:
                self.unread.update(table.name for table in self.project.graph.find_downstream([event.name]))
        self._report_sources()
        yield from self._release()
        yield from self._check()
        if self.errors:
            self._report_valid_days()
            raise fail(self.errors)

    def _plan(self) -> Plan:
        """Return the plan for the selection. A table that is selected without its source brings it along."""
        graph, config = self.project.graph, self.config
        read = {source.table for name in self.selected for source in graph.tables[name].inputs}
        self.sources = [
            source
            for source in graph.list_sources(self.schema)
            if (name := source.table.name) in self.selected or (name in read and name not in self.allowed)
        ]
        names = [name for name in self.allowed if graph.tables[name].is_built]
        catches_up = config.catch_up or (not self.window and any(map(self.location.is_partitioned, names)))
        self.forced = [
            name
            for name in ([] if config.only_stale else names)
            if name in self.selected and not (catches_up and graph.tables[name].day)
        ]
        self.unfinished.update(names)
        goal = Goal("all", retry=False) if catches_up else Goal("window", retry=config.retry_failed)
        goals = {name: replace(goal, force=name in self.forced, is_asked=True) for name in names}
        landed = tuple(source.table.name for source in self.sources if config.read_sources)
        deleting = landed if config.accept_deletions else ()
        window = None if catches_up else self.window
        return Plan(landed, {}, goals, (), window, deleting, config.quick, reconciles=config.catch_up)

    def _report(self, name: str, holding: Holding, asked: Collection[str]) -> None:
        """Report the partitions that were asked for, and the others if Dagster lacks their version.

        No other partition is reported, because each report makes the asset's readers run again.
        """
        versions = {one: version for one, version in holding.versions.items() if one not in asked}
        with self.project.store.lock(LOCK):
            due = find_unreported(self.context.instance, self.location.key(name), versions).union(asked)
            if due:
                compat.report(self.context, holding.announce(sorted(due)))
        self.reported.setdefault(name, set()).update(due)

    def _report_sources(self) -> None:
        for source in (one for one in self.sources if one.table.name not in self.reported):
            name, holding = source.table.name, Holdings(self.location, self.project).read_source(source)
            if not holding.failed:
                self._report(
                    name, holding, [WHOLE] if self.config.read_sources and name in self.selected else []
                )

    def _report_table(self, built: Built) -> None:
        if not built.errors and not (built.is_waiting and built.name in self.forced):
            self.unfinished.discard(built.name)
        self.reported.setdefault(built.name, set())
        if built.days or built.changed:
            table, asked = self.project.graph.tables[built.name], list[str]()
            if built.name in self.forced and not built.errors:
                is_partitioned = self.location.is_partitioned(built.name)
                asked = [*map(str, self.window or built.days)] if is_partitioned else [WHOLE]
            self._report(
                built.name, Holdings(self.location, self.project).read_table(table, built.changed), asked
            )

    def _report_valid_days(self) -> None:
        """Report the run's valid days. Dagster takes each unreported day of a failed run for failed."""
        holdings = Holdings(self.location, self.project)
        state, found = holdings.state, holdings.assess(self.schema)
        for name in self.selected:
            if name in found and self.location.is_partitioned(name):
                invalid = found[name].pending | found[name].downstream | state.failed(name).days
                valid = {
                    str(day) for day in self.window if day in state.ledger(name).days and day not in invalid
                }
                holding = holdings.read_table(state.graph.tables[name], among=())
                self._report(name, holding, valid - self.reported.get(name, set()))

    def _release(self) -> Results:
        for name in self.selected:
            if name in self.reported and name not in self.unfinished | self.unread:
                yield from compat.release(self.context, self.location.key(name))

    def _check(self) -> Results:
        wanted = self.context.selected_asset_check_keys
        for table, name, judged in self._judge({key.asset_key for key in wanted}):
            if dg.AssetCheckKey(self.location.key(table), name) in wanted:
                if not judged.verdict.passed and not judged.is_error and name != FRESHNESS_CHECK:
                    log.warning("Warning: %s", judged.verdict.description)
                yield dg.AssetCheckResult(
                    asset_key=self.location.key(table), check_name=name, **judged.fields
                )

    def _judge(self, keys: Collection[dg.AssetKey]) -> Iterator[tuple[str, str, Judged]]:
        """Yield the table, name and result of each check.

        A table that the run has not built is audited anew.
        """
        project, holdings = self.project, Holdings(self.location, self.project)
        for source in project.graph.list_sources(self.schema):
            ingested = read_ingested(project.store, source)
            yield source.table.name, SOURCE_CHECK, judge_refusals(ingested.problems, ingested.counts)
        for table in project.graph.list_built(self.schema):
            if self.location.key(table.name) in keys:
                is_other = table.name not in self.selected
                for name, (verdict, blocks) in holdings.judge_audits(table, anew=is_other).items():
                    # Days that failed in another run do not fail this one.
                    is_ours = is_other or table.name in self.unfinished
                    yield table.name, name, Judged(verdict, blocks and (is_ours or verdict.passed))
        for check in list_schema_checks(project, project.pipelines[self.schema]):
            if self.location.key(check.table) in keys:
                known = self.verdicts.get((check.table, check.name))
                verdict = known or check.judge(holdings.state)
                if check.fails_run and not verdict.passed and not known:
                    self.errors.append(DaylakeError(verdict.description))
                yield check.table, check.name, Judged(verdict, check.fails_run)

"""Carrying out a plan. The command, Dagster's assets and the tests all run through `apply`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date
from itertools import groupby

from daylake.errors import DaylakeError, TransientError, to_failure
from daylake.project.environments import enter
from daylake.project.events import Built, Checked, Copied, Event, Landed, Stepped
from daylake.project.landing import finish_scrubs, ingest_sources
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline
from daylake.project.plans import Plan
from daylake.project.scheduling import build_tables, clip
from daylake.project.steps import run_step
from daylake.tables.days import NO_DAYS, Window
from daylake.tables.declarations import schema_of
from daylake.transform.checks import recall_audits
from daylake.transform.exports import is_behind, run_export
from daylake.transform.planner import Goal


def apply(project: Project, plan: Plan) -> Iterator[Event]:
    """Land the sources, run the flows, build the tables, check them, and load their copies.

    What fails becomes an event's errors, and stops only the work that needs it.
    """
    with enter(project):
        yield from _apply(project, plan)


def _apply(project: Project, plan: Plan) -> Iterator[Event]:
    project.prepare()
    tables, built, broken = dict(plan.tables), set[str](), set(project.broken)
    for landed in _land(project, plan):
        # A shipped pipeline is not built from a part of its sources.
        if not landed.is_read and landed.name in project.declared_tables:
            tables = {name: goal for name, goal in tables.items() if not name.startswith(f"{landed.schema}.")}
        yield landed
    if tables:
        project.compile_dbt(early=True)
    yield from _run_flows(project, plan)
    for event in build_tables(project, tables, plan.window):
        if event.days or event.errors or tables[event.name].force:
            built.add(event.name)
        yield event
    # An audit shows that it is broken only once the columns of its table are known.
    for name in sorted(project.broken.keys() - broken - plan.tables.keys()):
        yield Built(name, [DaylakeError(str(project.broken[name]))])
    finish_scrubs(project)
    yield from _check(project, built, tables)
    yield from _export(project, plan)


def _land(project: Project, plan: Plan) -> Iterator[Landed]:
    """Read the plan's sources, and yield an event for each.

    The sources of one schema are read together, so that they can share a database's snapshot.
    """
    for _, names in groupby(sorted(plan.sources, key=schema_of), schema_of):
        sources = [project.graph.sources[name] for name in names]
        found = ingest_sources(project, sources, plan.deleting, plan.is_quick, plan.reconciles, plan.forced)
        for name, ingested in found.items():
            kind = TransientError if ingested.is_transient else DaylakeError
            yield Landed(name, [*map(kind, ingested.problems)], not ingested.error)


def _run_flows(project: Project, plan: Plan) -> Iterator[Stepped]:
    for pipeline in list(project.pipelines.values()):
        if goals := [plan.steps[name] for name in pipeline.step_names if name in plan.steps]:
            try:
                for window in _choose_windows(project, pipeline, goals[0], plan.window):
                    yield from _run_steps(project, pipeline, plan.steps, window)
            except Exception as error:
                yield Stepped(pipeline.step_names[0], [to_failure(error, pipeline.name)])
            project.follow_columns(table.name for table in pipeline.tables)


def _choose_windows(project: Project, pipeline: Pipeline, goal: Goal, asked: Window | None) -> list[Window]:
    calendar = project.graph.read().calendars[pipeline.name]
    if not goal.force:
        return pipeline.find_due_steps(calendar)
    if not pipeline.days:
        return [NO_DAYS]
    return [clip(pipeline.name, calendar, asked) if asked else calendar.partitions]


def _run_steps(
    project: Project, pipeline: Pipeline, chosen: Mapping[str, Goal], window: Window
) -> Iterator[Stepped]:
    assert pipeline.flow
    for name, step in zip(pipeline.step_names, pipeline.flow.steps, strict=True):
        if name in chosen:
            yield (event := run_step(project.store, name, step, window))
            if event.errors:
                return
    # A refused file fails the run only after the other files have reached the end of the flow.
    if pipeline.flow.reads_files and chosen.keys() >= {*pipeline.step_names}:
        yield Stepped(pipeline.step_names[-1], [*map(DaylakeError, pipeline.flow.list_refusals())])


def _check(project: Project, built: Collection[str], planned: Collection[str]) -> Iterator[Checked]:
    """Yield what the warning audits found, and run the checks across tables of each schema that changed."""
    state, schemas = project.graph.read(), set(map(schema_of, built))
    for table in (table for name, table in project.graph.tables.items() if name in built):
        if warns := [audit.name for audit in table.audits if not audit.blocking]:
            verdicts = recall_audits(state, table)
            yield from (Checked(table.name, (), name, verdicts[name]) for name in warns)
    checks = [check for name, one in project.pipelines.items() if name in schemas for check in one.checks]
    for check in (check for check in checks if check.table in planned):
        verdict = check.judge(state)
        errors = [DaylakeError(verdict.description)] if check.fails_run and not verdict.passed else []
        yield Checked(check.table, errors, check.name, verdict)


def _export(project: Project, plan: Plan) -> Iterator[Copied]:
    """Load the plan's exports, and yield an event for each.

    The days of a window that were built by force are loaded again too, whatever the copy says it holds.
    """
    for export in (one for pipeline in project.pipelines.values() for one in pipeline.exports):
        if export.name in plan.exports:
            table = project.graph.tables[export.table]
            is_forced = plan.tables.get(table.name, Goal(force=True)).force
            again = _list_days(project, table.name, plan.window) if is_forced else []
            try:
                is_due = again or is_behind(project.store, export, table, ask=True)
                days = run_export(project.store, export, table, again, plan.takes_exports) if is_due else ()
                yield Copied(export.name, days=days)
            except Exception as error:
                yield Copied(export.name, [to_failure(error, export.name)])


def _list_days(project: Project, table: str, window: Window | None) -> Sequence[date]:
    return [day for day in project.graph.read().ledger(table).days if day in window] if window else []

"""A pipeline's schedule and sensor. Both ask which runs are due, as the command does."""

import time
from collections.abc import Sequence
from typing import Any

import dagster as dg

from daylake.errors import DaylakeError
from daylake.ingest.ingestion import find_change
from daylake.orchestration.liveness import is_running
from daylake.orchestration.location import Location
from daylake.orchestration.requests import request_build, request_discovery, request_exports
from daylake.orchestration.retries import choose_due
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline, list_tables
from daylake.project.status import find_due_exports, find_gap, list_problems
from daylake.tables.days import ALL_DAYS, Window
from daylake.transform.due import DueRun, find_due
from daylake.transform.status import describe_last_change, explain_due

MAX_DAYS_PER_RUN = 1_000
UP_TO_DATE = "Every day is up to date."


def _name_tables(pipeline: Pipeline) -> set[str]:
    return {table.name for table in list_tables(pipeline)}


def _add_cause(request: dg.RunRequest, project: Project, pipeline: Pipeline) -> dg.RunRequest:
    """Add the reason why the build is due to the request, as a tag that the run's page shows."""
    if request.job_name != pipeline.job:
        return request
    state = project.graph.read()
    lines = explain_due(state, pipeline.name)[:1]
    if lines and "input rows" in lines[0]:
        lines += filter(None, [describe_last_change(project.graph, _name_tables(pipeline))])
    return request.with_replaced_attrs(tags={**request.tags, "daylake/cause": ": ".join(lines)[:200]})


def _find_due(loaded: Location, project: Project, pipeline: Pipeline) -> list[DueRun]:
    """Return the runs that are due.

    Days before the first partition that Dagster has loaded wait until the definitions are reloaded.
    """
    state = project.graph.read()
    if pipeline.flow:
        windows = pipeline.find_due_steps(state.calendars[pipeline.name])
        runs = [DueRun(window, False, "") for window in windows]
    else:
        runs = find_due(state, pipeline.name, MAX_DAYS_PER_RUN)
    known = Window(loaded.calendars[pipeline.name].partitions.first, ALL_DAYS.last)
    return [
        DueRun(run.window & known, run.is_retry, run.state)
        for run in runs
        if run.window & known or not run.window
    ]


def define_schedule(loaded: Location, declared: Pipeline, job: Any) -> dg.ScheduleDefinition:
    """Return the schedule that reads the pipeline's sources and builds whatever is missing or stale."""
    options = declared.days.options if declared.days else None
    cron = (declared.flow and declared.flow.schedule) or (options.schedule if options else "0 3 * * *")

    @dg.schedule(
        # daylake has an `upkeep_schedule` of its own.
        name=f"{declared.job if declared.name == 'upkeep' else declared.name}_schedule",
        description="Reads the sources and builds whatever is missing or stale, however old.",
        job=job,
        cron_schedule=cron,
        execution_timezone=loaded.calendars[declared.name].timezone,
        default_status=dg.DefaultScheduleStatus[loaded.starts_running(declared)],
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        if is_running(context.instance, [declared.job], _name_tables(declared)):
            return dg.SkipReason("A run is under way.")
        project = loaded.lake.open()
        (pipeline,) = project.select([declared.name])
        _alert_on_gap(project, pipeline, context.log)
        project.graph.expire(table.name for table in project.graph.list_built(pipeline.name))
        windows = [run.window for run in _find_due(loaded, project, pipeline) if not run.is_retry]
        requests = [request_build(loaded, declared, window, retry_failed=False) for window in windows]
        if any(source.hides_changes or find_change(project.store, source) for source in pipeline.sources):
            # What has changed is known only after reading it, so that run finds its further days itself.
            calendar = loaded.calendars[pipeline.name]
            last = (calendar.data or calendar.partitions).last
            window = windows[-1] if windows else Window(last, last)
            return [*requests[:-1], request_build(loaded, declared, window, read_sources=True, catch_up=True)]
        if not requests and (exports := find_due_exports(project, pipeline, ask=True)):
            return [request_exports(loaded, declared, exports)]
        return requests or dg.SkipReason(
            UP_TO_DATE if pipeline.days or not pipeline.flow else "Nothing is new."
        )

    return schedule


def define_sensor(loaded: Location, declared: Pipeline, jobs: Sequence[Any]) -> dg.SensorDefinition:
    """Return the sensor that notices changed sources, SQL and settings, and requests the due runs."""

    @dg.sensor(
        name=f"{declared.name}_sensor",
        description="Notices changed sources, SQL and settings, and rebuilds the days that they affect.",
        jobs=jobs,
        minimum_interval_seconds=loaded.project.settings.sensor_seconds,
        default_status=dg.DefaultSensorStatus[loaded.starts_running(declared)],
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        if is_running(context.instance, [job.name for job in jobs], _name_tables(declared)):
            return dg.SensorResult(skip_reason="A run is under way.")
        project = loaded.lake.open()
        (pipeline,) = project.select([declared.name])
        work = _list_work(loaded, project, pipeline)
        states = {name: f"{state} {loaded.outline}" for name, (state, _) in work.items()}
        due, cursor = choose_due(states, context.cursor, time.time())
        if due:
            return dg.SensorResult(
                [
                    _add_cause(request, project, pipeline)
                    for name, (_, request) in work.items()
                    if name in due
                ],
                cursor=cursor,
            )
        latest = context.instance.get_runs(dg.RunsFilter(job_name=declared.job), limit=1) if work else []
        ending = "was cancelled" if latest and latest[0].status == dg.DagsterRunStatus.CANCELED else "failed"
        notes = [f"The last run {ending}. Waiting before trying again: {', '.join(work)}."] if work else []
        notes += [
            *list_problems(project, pipeline, {}),
            *filter(None, [_alert_on_gap(project, pipeline, context.log)]),
        ]
        return dg.SensorResult(skip_reason=" ".join(notes)[:2000] or UP_TO_DATE, cursor=cursor)

    return sensor


def _list_work(
    loaded: Location, project: Project, pipeline: Pipeline
) -> dict[str, tuple[str, dg.RunRequest]]:
    """Return each piece of outstanding work by name, with its state and the run that would do it."""
    declared = loaded.project.pipelines[pipeline.name]
    work = {
        f"{run.window}{' again' if run.is_retry else ''}": (
            run.state,
            request_build(loaded, declared, run.window, retry_failed=run.is_retry),
        )
        for run in _find_due(loaded, project, pipeline)
    }
    names = {export.name for export in declared.exports}
    exports = [export for export in find_due_exports(project, pipeline, ask=False) if export.name in names]
    if exports and all(name.endswith("again") for name in work):
        contents = [project.graph.read().ledger(export.table).content for export in exports]
        work["exports"] = (str(contents), request_exports(loaded, declared, exports))
    changes = [find_change(project.store, source) for source in pipeline.sources]
    if any(changes) and declared.sources:
        work["sources"] = (str(changes), request_discovery(pipeline))
    return work


def _alert_on_gap(project: Project, pipeline: Pipeline, log: Any) -> str | None:
    from daylake.services.alerts import Alert, send

    if gap := find_gap(project, pipeline, project.graph.read()):
        try:
            alert = Alert(f"{pipeline.name} is short of data", gap, f"/assets/{pipeline.name}")
            send(alert, project.settings.alerts, project.store)
        except DaylakeError as error:
            log.warning(str(error))
    return gap

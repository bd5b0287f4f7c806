"""A daily pipeline's schedule and sensor. Both ask the planner what is missing or stale."""

import hashlib
import time
from collections.abc import Iterator
from typing import Any

import dagster as dg

from daylake.daily import DailyPipeline
from daylake.days import DAY, Window
from daylake.errors import DaylakeError
from daylake.orchestration.discovery import FIRST_DAY
from daylake.orchestration.lake import CATCH_UP, ONLY_STALE
from daylake.orchestration.liveness import is_running
from daylake.orchestration.tags import range_tags
from daylake.pipeline import Pipeline
from daylake.retries import choose_due
from daylake.sql import render_transform

MOST_DAYS = 1_000
"""In one run of a catch-up."""
NEAR = 31 * DAY
"""No table reads new rows from further away than this, but for hotels and users."""


def schedule_status(pipeline: Pipeline) -> dg.DefaultScheduleStatus:
    return dg.DefaultScheduleStatus["RUNNING" if pipeline.starts_automated else "STOPPED"]


def sensor_status(pipeline: Pipeline) -> dg.DefaultSensorStatus:
    return dg.DefaultSensorStatus[schedule_status(pipeline).name]


def _bound(windows: list[Window]) -> Iterator[Window]:
    for window in windows:
        for first in list(window)[::MOST_DAYS]:
            yield window & Window(first, first + (MOST_DAYS - 1) * DAY)


def _request(pipeline: DailyPipeline, window: Window, *flags: str) -> dg.RunRequest:
    tags = range_tags(window.first, window.last) | dict.fromkeys([ONLY_STALE, *flags], "true")
    return dg.RunRequest(job_name=pipeline.job, tags=tags)


def define_schedule(pipeline: DailyPipeline, job: Any) -> dg.ScheduleDefinition:
    @dg.schedule(
        name=f"{pipeline.name}_schedule",
        description="Reads the sources and builds every day that is missing or stale, however old.",
        job=job,
        cron_schedule=pipeline.options.schedule,
        execution_timezone=pipeline.options.timezone,
        default_status=schedule_status(pipeline),
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        from daylake.intake import Intake

        if is_running(context.instance, [pipeline.job]):
            return dg.SkipReason("A run is under way.")
        _alert_on_gap(pipeline, context.log)
        intake, calendar = Intake(pipeline), pipeline.calendar()
        windows = list(_bound(pipeline.find_outstanding().clear))
        if intake.find_change() or any(source.hides_changes for source in intake.sources):
            # What has changed is known only after reading it, so that run finds its further days itself.
            last = (calendar.data or calendar.partitions).last
            latest = _request(pipeline, windows.pop() if windows else Window(last, last), CATCH_UP)
            return [*(_request(pipeline, window) for window in windows), latest]
        return [_request(pipeline, window) for window in windows] or dg.SkipReason("Every day is up to date.")

    return schedule


def define_sensor(pipeline: DailyPipeline, job: Any, discovery: dg.JobDefinition) -> dg.SensorDefinition:
    first_day = pipeline.calendar().partitions.first

    @dg.sensor(
        name=f"{pipeline.name}_sensor",
        description=(
            "Notices changed sources, SQL and settings, and rebuilds exactly the days that they affect."
        ),
        jobs=[job, discovery],
        minimum_interval_seconds=pipeline.settings.sensor_seconds,
        default_status=sensor_status(pipeline),
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        from daylake.intake import Intake

        if is_running(context.instance, [pipeline.job, discovery.name]):
            return dg.SensorResult(skip_reason="A run is under way.")
        change, outstanding = Intake(pipeline).find_change(), pipeline.find_outstanding()
        moved = pipeline.calendar().partitions.first != first_day
        windows = {} if moved else {str(w): w for w in _bound(outstanding.clear + outstanding.held_up)}
        work = _describe_states(pipeline, windows) | (
            {"sources": f"{change} {moved}"} if change or moved else {}
        )
        due, cursor = choose_due(work, context.cursor, time.time())
        requests = [_request(pipeline, window) for name, window in windows.items() if name in due]
        if "sources" in due:
            requests.append(dg.RunRequest(job_name=discovery.name, tags={FIRST_DAY: str(first_day)}))
        if requests:
            return dg.SensorResult(requests, cursor=cursor)
        gap = None if change else _alert_on_gap(pipeline, context.log)
        idle = (
            f"Waiting after a failure on: {', '.join(work)}." if work else gap or "Every day is up to date."
        )
        return dg.SensorResult(skip_reason=idle, cursor=cursor)

    return sensor


def _describe_states(pipeline: DailyPipeline, windows: dict[str, Window]) -> dict[str, str]:
    """For each window, text that changes when another attempt could end differently."""
    if not windows:
        return {}
    ledgers, parameters = pipeline.read_ledgers(), pipeline.parameters(pipeline.calendar())
    recipes = [render_transform(table, parameters) for table in pipeline.built]
    states = {}
    for name, window in windows.items():
        near = Window(window.first - NEAR, window.last + NEAR)
        contents = [ledgers[table].content_in(near) for table in pipeline.landed]
        states[name] = hashlib.sha256(repr([recipes, contents]).encode()).hexdigest()[:16]
    return states


def _alert_on_gap(pipeline: DailyPipeline, log: Any) -> str | None:
    from daylake.alerts import Alert, send

    if gap := pipeline.find_gap():
        try:
            alert = Alert(f"{pipeline.name} is short of data", gap, f"/assets/{pipeline.name}")
            send(alert, pipeline.settings.alerts, pipeline.settings.home)
        except DaylakeError as error:
            log.warning(str(error))
    return gap

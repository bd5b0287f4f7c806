"""Keeping Dagster in step with the lake: the days that it holds, and the definitions that it would give."""

import time
from dataclasses import replace

import dagster as dg
from sqlalchemy.exc import OperationalError

from daylake.errors import DaylakeError
from daylake.fanout.store import open_store
from daylake.orchestration import compat
from daylake.orchestration.fanout.holdings import FanOutHoldings
from daylake.orchestration.holdings import Holdings
from daylake.orchestration.instance import open_instance
from daylake.orchestration.liveness import close_dead_runs, is_running, list_under_way
from daylake.orchestration.location import Location
from daylake.orchestration.reconciler import Progress, reconcile
from daylake.orchestration.requests import list_job_names
from daylake.orchestration.retries import choose_due
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline


def follow_lake(instance: dg.DagsterInstance, location: Location) -> Progress:
    """Make one pass of the reconciler over all the project's assets."""
    project = location.project
    project.prepare()
    holdings = Holdings(location, project)
    passes = [reconcile(instance, project.store.root, list(holdings.list_subjects()))]
    for name, pipeline in project.pipelines.items():
        # Deleting a key would break a run whose range ends on it.
        if pipeline.fan_out and not list_under_way(instance, list_job_names(pipeline), _name_steps(pipeline)):
            fan = replace(pipeline.fan_out, key_prefix=location.prefix)
            with open_store(fan) as store:
                days = location.define_partitions(name)
                held = FanOutHoldings(fan, store, days, store.read_days(), lake=holdings.state)
                has_keys = held.follow_keys(instance) is not None
                passes.append(held.follow(instance) if has_keys else Progress(0, is_done=False))
    return Progress(sum(one.reported for one in passes), all(one.is_done for one in passes))


def _name_steps(pipeline: Pipeline) -> list[str]:
    return [f"{pipeline.name}.{name}" for name in pipeline.fan_out.step_names] if pipeline.fan_out else []


def catch_up(instance: dg.DagsterInstance, location: Location) -> None:
    """Close the runs that have died, and reconcile until Dagster shows all that the lake holds."""
    jobs = [name for one in location.project.pipelines.values() for name in list_job_names(one)]
    close_dead_runs(instance, jobs, location.project.graph.tables)
    while not follow_lake(instance, location).is_done:
        pass


def report_to_instance(project: Project) -> None:
    """Bring the project's instance in line with the lake."""
    try:
        with compat.hide_notices(), open_instance(project) as instance:
            catch_up(instance, Location(project))
    except OperationalError as error:
        raise DaylakeError(f"Dagster could not keep its records: {error.orig}") from error


@dg.op(description="Asks the code server to load the definitions again.")
def reload_daylake(context: dg.OpExecutionContext) -> None:
    """Ask the code server to load the definitions again, or else tell the user to."""
    if not compat.reload_location(context):
        context.log.info("daylake's assets or first days have changed. Reload the definitions to see them.")


def define_sync(loaded: Location, jobs: list[str]) -> dg.SensorDefinition:
    """Return the sensor that tells Dagster what the lake holds, and reloads outdated definitions."""

    @dg.job(
        description="Reloads the definitions. lake_sync runs it when a model or a first day changes.",
        executor_def=dg.in_process_executor,
    )
    def reload_definitions() -> None:
        reload_daylake()

    @dg.sensor(
        name="lake_sync",
        description="Tells this Dagster instance what the lake holds, and reloads outdated definitions.",
        job=reload_definitions,
        minimum_interval_seconds=loaded.project.settings.sensor_seconds,
        default_status=dg.DefaultSensorStatus[
            "STOPPED" if loaded.project.settings.automation == "off" else "RUNNING"
        ],
    )
    def sync(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        if (now := loaded.reopen()).project.compile_dbt(early=True):
            now = loaded.reopen()
        outdated = {"definitions": now.outline} if now.outline != loaded.outline else {}
        due, cursor = choose_due(outdated, context.cursor, time.time())
        if due:
            return dg.SensorResult([dg.RunRequest()], cursor=cursor)
        if is_running(context.instance, jobs, now.project.graph.tables):
            return dg.SensorResult(skip_reason="A run is under way, and reports its own days.", cursor=cursor)
        reported = follow_lake(context.instance, now).reported
        said = f"Reported {reported:,} built days." if reported else "Dagster knows every built day."
        return dg.SensorResult(skip_reason=said, cursor=cursor)

    return sync

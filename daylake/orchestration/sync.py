"""Keeping Dagster in step with the lake: the days that it holds, and the definitions that it would give."""

import time

import dagster as dg

from daylake.build.status import list_spare_days
from daylake.ingest.ingestion import read_ingested
from daylake.orchestration import compat, events
from daylake.orchestration.liveness import is_running
from daylake.orchestration.location import Location
from daylake.orchestration.retries import choose_due

MAX_EVENTS = 30_000
"""In one tick, which then takes a few seconds."""
FOUND = {"found": "in the lake, as an earlier run left it"}


def report_built(instance: dg.DagsterInstance, location: Location) -> int:
    """Report what Dagster does not know to be built, and return the number of events."""
    graph, reported = location.project.graph, 0
    state = graph.read()
    for table in filter(location.is_asset, graph.tables.values()):
        ledger, key = state.ledger(table.name), location.key(table.name)
        if not ledger.days or table.locate:
            continue
        if source := graph.sources.get(table.name):
            found = [events.announce_source(location, state, source, read_ingested(graph.store, source))]
        elif location.is_partitioned(table.name):
            known, partitions = (
                instance.get_materialized_partitions(key),
                state.calendars[table.schema].partitions,
            )
            days = sorted(
                day
                for day in ledger.days.keys() - list_spare_days(state, table)
                if day in partitions and str(day) not in known
            )
            found = events.announce_table(location, state, table, days[: MAX_EVENTS - reported], FOUND)
        else:
            found = events.announce_table(location, state, table, ledger.days, FOUND)
        if found and (found[0].partition or not events.is_announced(instance, found[0])):
            compat.report_without_run(instance, found)
            reported += len(found)
    return reported


@dg.op(description="Asks the code server to load the definitions again.")
def reload_daylake(context: dg.OpExecutionContext) -> None:
    if not compat.reload_location(context):
        context.log.info("daylake's assets or first days have changed. Reload the definitions to see them.")


def define_sync(loaded: Location, jobs: list[str]) -> dg.SensorDefinition:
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
        now = loaded.reopen()
        outdated = {"definitions": now.outline} if now.outline != loaded.outline else {}
        due, cursor = choose_due(outdated, context.cursor, time.time())
        if due:
            return dg.SensorResult([dg.RunRequest()], cursor=cursor)
        if is_running(context.instance, jobs):
            return dg.SensorResult(skip_reason="A run is under way, and reports its own days.", cursor=cursor)
        reported = report_built(context.instance, now)
        said = f"Reported {reported:,} built days." if reported else "Dagster knows every built day."
        return dg.SensorResult(skip_reason=said, cursor=cursor)

    return sync

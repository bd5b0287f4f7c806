"""Telling Dagster what the lake already holds, when its instance is new or belongs to other data."""

from collections.abc import Collection

import dagster as dg

from daylake.days import Window
from daylake.orchestration import bookkeeping
from daylake.orchestration.metadata import asset_key, describe_day, describe_table
from daylake.pipeline import Pipeline

MOST_EVENTS = 30_000
"""In one tick, which then takes a few seconds."""


def forget_sample(instance: dg.DagsterInstance, pipeline: Pipeline) -> None:
    """When a source is first set, the sample's materialized days must not pass for the user's."""
    name, now = f"daylake/{pipeline.name}", "sample" if pipeline.is_sample else "own"
    was = instance.daemon_cursor_storage.get_cursor_values({name}).get(name)
    if was == "sample" and now == "own":
        instance.wipe_assets([key for key in instance.all_asset_keys() if key.path[0] == pipeline.name])
    if was != now:
        instance.daemon_cursor_storage.set_cursor_values({name: now})


def report_built(instance: dg.DagsterInstance, pipeline: Pipeline, most: int) -> int:
    reported = 0
    for table, ledger in pipeline.list_built().items():
        key = asset_key(table)
        known = instance.get_materialized_partitions(key)
        days = sorted(day for day in ledger.days if str(day) not in known)[: most - reported]
        events = [
            dg.AssetMaterialization(key, "Found in the lake.", describe_day(ledger.days[day]), str(day))
            for day in days
        ]
        if days:
            details = describe_table(pipeline, table, ledger, Window(days[0], days[-1]))
            events[-1] = events[-1].with_metadata({**describe_day(ledger.days[days[-1]]), **details})
        bookkeeping.report_without_run(instance, events)
        reported += len(events)
    return reported


def define_sync(pipelines: Collection[Pipeline]) -> dg.SensorDefinition:
    @dg.sensor(
        name="lake_sync",
        description=(
            "Reports the days that are built but that this Dagster instance does not know. It starts no run."
        ),
        minimum_interval_seconds=60,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sync(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        if (
            context.instance.get_run_ids(dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED]), limit=1)
            and context.cursor
        ):
            return dg.SkipReason("A run is under way, and reports its own days.")
        reported = 0
        for pipeline in pipelines:
            forget_sample(context.instance, pipeline)
            reported += report_built(context.instance, pipeline, MOST_EVENTS - reported)
        context.update_cursor("started")
        return dg.SkipReason(
            f"Reported {reported:,} built days." if reported else "Dagster knows every built day."
        )

    return sync

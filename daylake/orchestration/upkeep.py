"""The nightly job that compacts files and removes old versions."""

from collections.abc import Collection

import dagster as dg

from daylake.orchestration.lake import explain_failures
from daylake.pipeline import Pipeline
from daylake.settings import Settings


def define_upkeep(pipelines: Collection[Pipeline], settings: Settings) -> dg.ScheduleDefinition:
    @dg.op
    def tidy_tables(context: dg.OpExecutionContext) -> None:
        with explain_failures():
            for pipeline in pipelines:
                context.log.info(pipeline.keep_up())

    @dg.job(description="Compacts small files, and removes old versions and abandoned staging.")
    def upkeep() -> None:
        tidy_tables()

    status = dg.DefaultScheduleStatus["STOPPED" if settings.automation == "off" else "RUNNING"]
    return dg.ScheduleDefinition(
        name="upkeep_schedule", job=upkeep, cron_schedule=settings.upkeep_schedule, default_status=status
    )

"""The nightly job that compacts files and removes old versions."""

import dagster as dg

from daylake.orchestration.failures import run_step
from daylake.orchestration.instance import prune_own_runs
from daylake.orchestration.lake import Lake
from daylake.settings import Settings


@dg.op
def tidy_daylake_tables(context: dg.OpExecutionContext, lake: Lake) -> None:
    """Compact the tables, and remove old versions and old runs."""
    from daylake.project.upkeep import keep_up

    with run_step():
        for line in [*keep_up(project := lake.open()), *prune_own_runs(context.instance, project)]:
            context.log.info(line)


def define_upkeep(settings: Settings) -> dg.ScheduleDefinition:
    """Return the schedule of the upkeep job."""

    @dg.job(
        description="Compacts small files, and removes old versions, old runs and abandoned staging.",
        executor_def=dg.in_process_executor,
    )
    def upkeep() -> None:
        tidy_daylake_tables()

    status = dg.DefaultScheduleStatus["STOPPED" if settings.automation == "off" else "RUNNING"]
    return dg.ScheduleDefinition(
        name="upkeep_schedule", job=upkeep, cron_schedule=settings.upkeep_schedule, default_status=status
    )

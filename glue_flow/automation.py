"""The hourly schedule."""

from typing import Any

import dagster as dg

from daylake.orchestration.automation import schedule_status
from daylake.orchestration.liveness import is_running
from glue_flow.pipeline import JOB, Glue


def define_schedule(glue: Glue, job: Any) -> dg.ScheduleDefinition:
    @dg.schedule(
        name="glue_schedule",
        description=(
            "Runs the flow unless it is running already or has nothing to do. Missed hours are not made up."
        ),
        job=job,
        cron_schedule=glue.options.schedule,
        default_status=schedule_status(glue),
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if is_running(context.instance, [JOB]):
            return dg.SkipReason("The last run is still under way.")
        return dg.RunRequest() if glue.has_work() else dg.SkipReason("No input file is new or changed.")

    return schedule

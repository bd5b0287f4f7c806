"""The job that reads a pipeline's sources and reloads the location if its first day moves."""

import dagster as dg
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin

from daylake.daily import DailyPipeline
from daylake.orchestration.lake import Lake, explain_failures

FIRST_DAY = "daylake/first_day"
"""The first partition of the definitions that asked for the run."""


def define_discovery(pipeline: DailyPipeline) -> dg.JobDefinition:
    @dg.op(name=f"read_{pipeline.name}_sources")
    def read_sources(context: dg.OpExecutionContext, lake: dg.ResourceParam[Lake]) -> None:
        with explain_failures():
            intake = lake.open(pipeline).intake
            intake.land(pipeline.built, None)
        partitions, origin = pipeline.calendar().partitions, context.run.remote_job_origin
        if context.run.tags.get(FIRST_DAY) != str(partitions.first):
            location = origin.repository_origin.code_location_origin if origin else None
            if isinstance(location, GrpcServerCodeLocationOrigin):
                location.reload_location(context.instance).cleanup()
            context.log.info(
                f"The partitions are {partitions}. If the UI shows others, reload the definitions."
            )
        if problems := intake.list_problems():
            raise dg.Failure("\n\n".join(problems), allow_retries=False)

    @dg.job(
        name=f"discover_{pipeline.name}",
        description=(
            "Reads what is new in the sources, and finds the first day. The sensor runs it when they change."
        ),
    )
    def discover() -> None:
        read_sources()

    return discover

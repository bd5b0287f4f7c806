"""Finding a pipeline's first day under bare Dagster, where nothing reads the source before loading."""

import dagster as dg
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin

from daylake.daily import DailyPipeline
from daylake.orchestration.lake import Lake, explain_failures


def define_discovery(pipeline: DailyPipeline) -> dg.JobDefinition:
    @dg.op(name=f"find_{pipeline.name}_days")
    def find_days(context: dg.OpExecutionContext, lake: dg.ResourceParam[Lake]) -> None:
        with explain_failures():
            landings = lake.open(pipeline).land(pipeline.built, None)
        context.log.info(f"The partitions of {pipeline.name} are {pipeline.calendar().partitions}.")
        origin = context.run.remote_job_origin
        location = origin.repository_origin.code_location_origin if origin else None
        if isinstance(location, GrpcServerCodeLocationOrigin):
            location.reload_location(context.instance).cleanup()
        else:
            context.log.info("Reload the definitions to see them.")
        if problems := [problem for landing in landings for problem in landing.problems]:
            raise dg.Failure("\n\n".join(problems), allow_retries=False)

    @dg.job(
        name=f"discover_{pipeline.name}",
        description="Run this after setting a source: it finds the first day and reloads the partitions.",
    )
    def discover() -> None:
        find_days()

    return discover

"""Policy for the whole code location, applied once at its root."""

from collections.abc import Iterable

import dagster as dg

from daylake.orchestration.lake import Lake
from daylake.pipeline import Pipeline


def define_location(pipelines: Iterable[Pipeline]) -> dg.Definitions:
    shared = dg.Definitions(
        resources={
            "lake": dg.ResourceDefinition(lambda _: Lake(), description="Builds and publishes tables.")
        },
        # The engine uses every core already, and a process per step would cost 1.5 s each.
        executor=dg.in_process_executor,
    )
    return dg.Definitions.merge(shared, *(pipeline.definitions() for pipeline in pipelines))

"""Policy for the whole code location, applied once at its root."""

from collections.abc import Collection

import dagster as dg

from daylake.orchestration.failures import define_failure_alert
from daylake.orchestration.lake import Lake
from daylake.orchestration.sync import define_sync
from daylake.orchestration.upkeep import define_upkeep
from daylake.pipeline import Pipeline


def define_location(pipelines: Collection[Pipeline]) -> dg.Definitions:
    settings = next(iter(pipelines)).settings
    shared = dg.Definitions(
        resources={
            "lake": dg.ResourceDefinition(lambda _: Lake(), description="Builds and publishes tables.")
        },
        sensors=[
            define_sync(pipelines),
            *([define_failure_alert(settings)] if settings.alerts.is_on else []),
        ],
        schedules=[define_upkeep(pipelines, settings)],
        # The engine uses every core already, and a process per step would cost 1.5 s each.
        executor=dg.in_process_executor,
    )
    return dg.Definitions.merge(shared, *(pipeline.definitions() for pipeline in pipelines))

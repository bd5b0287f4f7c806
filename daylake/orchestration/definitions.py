"""All that a daily pipeline puts into the code location besides its assets."""

from collections.abc import Sequence

import dagster as dg

from daylake.daily import DailyPipeline
from daylake.orchestration.automation import define_schedule, define_sensor
from daylake.orchestration.discovery import define_discovery
from daylake.orchestration.metadata import asset_key


def define_daily(
    pipeline: DailyPipeline,
    description: str,
    assets: Sequence[dg.AssetsDefinition],
    checks: Sequence[dg.AssetChecksDefinition],
) -> dg.Definitions:
    selection = dg.AssetSelection.assets(*map(asset_key, pipeline.built))
    job = dg.define_asset_job(pipeline.job, selection, description=description)
    discovery = define_discovery(pipeline)
    return dg.Definitions(
        assets,
        asset_checks=checks,
        jobs=[job, discovery],
        schedules=[define_schedule(pipeline, job)],
        sensors=[define_sensor(pipeline, job, discovery)],
    )

"""A fan-out's assets, jobs and sensor."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from daylake.fanout import FanOut
from daylake.orchestration import compat
from daylake.orchestration.fanout.days import define_closing, define_listing
from daylake.orchestration.fanout.sensor import define_sensor
from daylake.orchestration.fanout.steps import define_steps


@compat.hide_notices()
def define_fan_out(
    fan: FanOut,
    days: dg.DailyPartitionsDefinition,
    deps: Sequence[dg.AssetDep] = (),
    closing_metadata: dict[str, Any] | None = None,
    status: dg.DefaultSensorStatus = dg.DefaultSensorStatus.RUNNING,
) -> dg.Definitions:
    """Return a fan-out's assets, its sensor, and its jobs to list days, run steps and close days."""
    stages = {
        "list": (
            define_listing(fan, days, deps),
            "Lists each day's ids. Backfill this job; the sensor does the rest.",
        ),
        "steps": (
            define_steps(fan),
            "Runs the steps for ids. One id chosen alone is run again from the start.",
        ),
        "close": (
            define_closing(fan, days, closing_metadata or {}),
            "Gathers a day whose ids have all succeeded.",
        ),
    }
    jobs = [
        dg.define_asset_job(
            f"{fan.name}_{stage}", [assets], description=text, executor_def=dg.in_process_executor
        )
        for stage, (assets, text) in stages.items()
    ]
    return dg.Definitions(
        [assets for assets, _ in stages.values()], jobs=jobs, sensors=[define_sensor(fan, days, jobs, status)]
    )

"""The runs of a fan-out's three jobs."""

import dagster as dg

from daylake.fanout import FanOut
from daylake.orchestration.location import range_tags
from daylake.tables.days import Window


def request_listing(fan: FanOut, days: Window, afresh: bool = False) -> dg.RunRequest:
    config = {"ops": {"__".join(fan.key("ids")): {"config": {"afresh": afresh}}}}
    return dg.RunRequest(
        job_name=f"{fan.name}_list", run_config=config, tags=range_tags(days.first, days.last)
    )


def request_steps(fan: FanOut, first: str, last: str) -> dg.RunRequest:
    config = {"ops": {f"{fan.name}_run_steps": {"config": {"only_stale": True}}}}
    return dg.RunRequest(job_name=f"{fan.name}_steps", run_config=config, tags=range_tags(first, last))


def request_closing(fan: FanOut, days: Window) -> dg.RunRequest:
    return dg.RunRequest(job_name=f"{fan.name}_close", tags=range_tags(days.first, days.last))

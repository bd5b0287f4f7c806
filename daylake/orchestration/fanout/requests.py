"""The runs of a fan-out's three jobs."""

from collections.abc import Collection
from datetime import date

import dagster as dg

from daylake.fanout import FanOut
from daylake.fanout.store import Stage
from daylake.orchestration.location import range_tags
from daylake.tables.days import to_ranges


def request_days(fan: FanOut, stage: Stage, days: Collection[date]) -> dg.RunRequest:
    """Return the one run that lists or closes these days.

    A range that covered scattered days would turn those between them red if the run failed. So the run's
    partitions are the first consecutive days, and its configuration names them all.
    """
    first, *others = to_ranges(days)
    op = "__".join(fan.key("ids" if stage == "list" else fan.closing_name))
    config = {"ops": {op: {"config": {"days": sorted(map(str, days))}}}} if others else {}
    return dg.RunRequest(
        job_name=f"{fan.name}_{stage}", run_config=config, tags=range_tags(first.first, first.last)
    )


def request_steps(fan: FanOut, first: str, last: str) -> dg.RunRequest:
    """Return the run of the steps for the unfinished ids from the key `first` to the key `last`."""
    config = {"ops": {f"{fan.name}_run_steps": {"config": {"only_stale": True}}}}
    return dg.RunRequest(job_name=f"{fan.name}_steps", run_config=config, tags=range_tags(first, last))

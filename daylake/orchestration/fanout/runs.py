"""The three jobs one after another in this process, for `daylake run`."""

from collections.abc import Collection
from datetime import date

import dagster as dg

from daylake.fanout import FanOut
from daylake.fanout.store import open_store
from daylake.orchestration.execution import execute
from daylake.orchestration.fanout.keys import plan_keys
from daylake.orchestration.fanout.requests import request_closing, request_listing, request_steps
from daylake.orchestration.fanout.steps import partitions_name
from daylake.tables.days import to_ranges


def run_fan_out(
    fan: FanOut,
    definitions: dg.Definitions,
    instance: dg.DagsterInstance,
    to_list: Collection[date],
    afresh: bool = False,
) -> list[str]:
    """List these days, then finish every day that is not closed. Return what went wrong."""
    problems = []

    for window in to_ranges(to_list):
        problems += execute(definitions, instance, request_listing(fan, window, afresh))
    with open_store(fan, is_fresh=True) as store:
        working = {day for day, state in store.read_days().items() if state.unfinished}
        while True:
            plan = plan_keys(fan, store, instance, working)
            for key in plan.delete:
                instance.delete_dynamic_partition(partitions_name(fan), key)
            instance.add_dynamic_partitions(partitions_name(fan), plan.add)
            for first, last in plan.ranges:
                problems += execute(definitions, instance, request_steps(fan, first, last))
            working -= plan.days
            if not working or not (plan.days or plan.delete):
                break
        ready = [day for day, state in store.read_days().items() if not state.closed and not state.unfinished]
    for window in to_ranges(ready):
        problems += execute(definitions, instance, request_closing(fan, window))
    return problems + [
        f"{day} has more ids than the {fan.kept_keys:,} keys that are kept." for day in working
    ]

"""The three jobs one after another in this process, for `daylake run`."""

from collections.abc import Collection
from datetime import date

import dagster as dg

from daylake.days import stretches
from daylake.fanout import FanOut
from daylake.fanout.book import open_book
from daylake.orchestration.fanout.days import AFRESH
from daylake.orchestration.fanout.keys import plan_keys
from daylake.orchestration.fanout.steps import partitions_name
from daylake.orchestration.lake import ONLY_STALE
from daylake.orchestration.runs import execute
from daylake.orchestration.tags import range_tags


def run_fan_out(
    fan: FanOut,
    definitions: dg.Definitions,
    instance: dg.DagsterInstance,
    to_list: Collection[date],
    afresh: bool = False,
) -> list[str]:
    """List these days, then finish every day that is not closed. Return what went wrong."""
    problems = []

    def run(stage: str, first: object, last: object, *flags: str) -> None:
        tags = range_tags(first, last) | dict.fromkeys(flags, "true")
        problems.extend(execute(definitions.resolve_job_def(f"{fan.name}_{stage}"), instance, tags, {}))

    for window in stretches(to_list):
        run("list", window.first, window.last, *[AFRESH] * afresh)
    with open_book(fan) as book:
        working = {day for day, state in book.read_days().items() if state.unfinished}
        while True:
            plan = plan_keys(fan, book, instance, working)
            for key in plan.delete:
                instance.delete_dynamic_partition(partitions_name(fan), key)
            instance.add_dynamic_partitions(partitions_name(fan), plan.add)
            for first, last in plan.ranges:
                run("steps", first, last, ONLY_STALE)
            working -= plan.days
            if not working or not (plan.days or plan.delete):
                break
        ready = [day for day, state in book.read_days().items() if not state.closed and not state.unfinished]
    for window in stretches(ready):
        run("close", window.first, window.last)
    return problems + [
        f"{day} has more ids than the {fan.kept_keys:,} keys that are kept." for day in working
    ]

"""The sensor that takes each day from its listing through its ids to its closing."""

import json
import time
from collections.abc import Sequence
from typing import Any

import dagster as dg

from daylake.fanout import FanOut
from daylake.fanout.planning import choose_ranges
from daylake.fanout.store import open_store
from daylake.orchestration.fanout.holdings import FanOutHoldings
from daylake.orchestration.fanout.requests import request_days, request_steps
from daylake.orchestration.liveness import is_running
from daylake.orchestration.retries import choose_due


def define_sensor(
    fan: FanOut, days: dg.DailyPartitionsDefinition, jobs: Sequence[Any], status: dg.DefaultSensorStatus
) -> dg.SensorDefinition:
    """Return the sensor that requests a fan-out's runs.

    `jobs` are those that list days, run steps and close days, in that order.
    """
    listing, steps, closing = (job.name for job in jobs)

    @dg.sensor(
        name=f"{fan.name}_sensor",
        description="Runs the steps for the ids that are missing, failed or stale, then closes their day.",
        jobs=jobs,
        minimum_interval_seconds=5,
        default_status=status,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        # Deleting a key would break a run whose range ends on it.
        if is_running(context.instance, [listing, steps, closing]):
            return dg.SensorResult(skip_reason="A run of this fan-out is under way.")
        with open_store(fan) as store:
            states, versions = store.read_days(), fan.watch() if fan.watch else {}
            work = {
                f"list {day}": version
                for day, version in versions.items()
                if (day not in states or states[day].version != version) and days.has_partition_key(str(day))
            }
            for day, state in states.items():
                if not state.closed and f"list {day}" not in work:
                    stage = "steps" if state.unfinished else "close"
                    progress = f"{fan.code} {store.code}" if state.unfinished else state.revision
                    work[f"{stage} {day}"] = f"{state.listed_at} {progress}"
            due, cursor = choose_due(work, context.cursor, time.time())
            working = {day for day in states if f"steps {day}" in due}
            held = FanOutHoldings(fan, store, days, states, working)
            if (keys := held.follow_keys(context.instance)) is not None:
                held.follow(context.instance)
        started = working.intersection(held.kept if keys is not None else ())
        wanted = {
            key for key, one in held.entries.items() if one.day in started and one.done < len(fan.steps)
        }
        # A day whose keys do not fit yet has not had its turn.
        postponed = {f"steps {day}" for day in working - started}
        cursor = json.dumps(
            {name: tried for name, tried in json.loads(cursor).items() if name not in postponed}
        )
        requests = [request_steps(fan, *ends) for ends in choose_ranges(keys or [], wanted)]
        if to_list := [day for day in versions if f"list {day}" in due]:
            requests.append(request_days(fan, "list", to_list))
        if to_close := [day for day in states if f"close {day}" in due]:
            requests.append(request_days(fan, "close", to_close))
        idle = (
            f"Waiting after a failure: {', '.join(sorted(work)[:5])}."
            if work
            else "Every listed day is closed."
        )
        return dg.SensorResult(requests, None if requests else idle, cursor)

    return sensor

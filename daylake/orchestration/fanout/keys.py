"""Keeping Dagster's partition keys in step with the lists, within the retention."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date

import dagster as dg

from daylake.fanout import FanOut
from daylake.fanout.planning import choose_kept_days, choose_ranges
from daylake.fanout.store import FanOutStore
from daylake.orchestration.fanout.steps import partitions_name

MAX_DELETIONS = 2_000
"""Dagster deletes keys one by one, and a sensor's tick must stay short."""


@dataclass(frozen=True)
class KeyPlan:
    add: list[str]
    delete: list[str]
    ranges: list[tuple[str, str]]
    days: set[date]
    """The working days whose ids the ranges cover."""


def plan_keys(
    fan: FanOut, store: FanOutStore, instance: dg.DagsterInstance, working: Collection[date]
) -> KeyPlan:
    """What to change so that the unfinished ids of the `working` days can run, or as many as fit."""
    kept = choose_kept_days(store.read_days().values(), working, fan.kept_keys)
    entries = {entry.key: entry for entry in store.read_entries("day", kept)}
    existing = instance.get_dynamic_partitions(partitions_name(fan))
    extra = [key for key in existing if key not in entries]
    if len(extra) > MAX_DELETIONS:
        return KeyPlan([], extra[:MAX_DELETIONS], [], set())
    known = set(existing)
    add = [key for key in entries if key not in known]
    wanted = {key for key, entry in entries.items() if entry.day in working and entry.done < len(fan.steps)}
    ranges = choose_ranges([key for key in existing if key in entries] + add, wanted)
    return KeyPlan(add, extra, ranges, set(kept) & set(working))

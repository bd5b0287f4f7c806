"""What a fan-out's store holds, for the reconciler: its partition keys, listed days, ids and closed days."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property, partial
from typing import Any

import dagster as dg

from daylake.fanout import FanOut, values
from daylake.fanout.planning import choose_kept_days
from daylake.fanout.running import explain_stale
from daylake.fanout.store import DayState, Entry, FanOutStore, Stage
from daylake.orchestration.compat import Materialization, Plain
from daylake.orchestration.metadata import convert_metadata, recall_metadata
from daylake.orchestration.reconciler import DATA_VERSION, LOCK, Holding, Progress, Subject, digest, reconcile
from daylake.storage.locks import lock
from daylake.transform.graph import LakeState

MAX_DELETIONS = 2_000
"""Dagster deletes keys one by one, and a sensor's tick must stay short."""
PREVIEW_MB = 500


def partitions_name(fan: FanOut) -> str:
    """Return the name of the dynamic partitions that hold the fan-out's ids."""
    return "_".join(fan.key("ids"))


def version_day(stage: Stage, state: DayState) -> str:
    """Return the data version of a day's listing or closing."""
    return digest(state.listed_at) if stage == "list" else digest(state.version, state.revision)


def announce_id(fan: FanOut, store: FanOutStore, entry: Entry, step: int) -> Materialization:
    """Return the event of one id's step. That of the last step shows the result."""
    key, tags = dg.AssetKey(fan.key(fan.step_names[step])), {DATA_VERSION: _version_id(store, entry)}
    if step == len(fan.steps) - 1 and (shown := _describe(fan, entry, store.read_value(entry.key, step))):
        return dg.AssetMaterialization(key, None, shown, entry.key, tags)
    return Plain(key, entry.key, {}, tags)


def _version_id(store: FanOutStore, entry: Entry) -> str:
    return f"{entry.listed_at:x}{store.code[:6]}"


def _describe(fan: FanOut, entry: Entry, stored: bytes) -> dict[str, Any] | None:
    if fan.describe:
        return convert_metadata(fan.describe(entry.day, values.load(stored)), PREVIEW_MB)
    is_plain = stored != b"null" and stored[:1].isascii()
    return {"result": stored[:500].decode(errors="ignore")} if is_plain else None


@dataclass
class FanOutHoldings:
    """A fan-out's store at one moment."""

    fan: FanOut
    store: FanOutStore
    days: dg.DailyPartitionsDefinition
    states: Mapping[date, DayState]
    working: Collection[date] = ()
    """The days whose ids have the first claim on the keys that are kept."""
    lake: LakeState | None = None
    """With it, a closed day shows the previews that its closing gave."""

    @cached_property
    def kept(self) -> list[date]:
        """The days whose ids are partitions."""
        return choose_kept_days(self.states.values(), self.working, self.fan.kept_keys)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        """The ids of the kept days, by partition key."""
        return {entry.key: entry for entry in self.store.read_entries("day", self.kept)}

    def follow_keys(self, instance: dg.DagsterInstance) -> list[str] | None:
        """Return Dagster's keys once they are the kept ids, or None if more must be deleted first."""
        name = partitions_name(self.fan)
        with lock(self.fan.home, LOCK):
            existing = dict.fromkeys(instance.get_dynamic_partitions(name))
            extra = [key for key in existing if key not in self.entries]
            for key in extra[:MAX_DELETIONS]:
                instance.delete_dynamic_partition(name, key)
            if len(extra) > MAX_DELETIONS:
                return None
            if new := [key for key in self.entries if key not in existing]:
                instance.add_dynamic_partitions(name, new)
        return [key for key in existing if key in self.entries] + new

    def follow(self, instance: dg.DagsterInstance) -> Progress:
        """Make one pass of the reconciler over the fan-out's assets. The keys must be in place."""
        return reconcile(instance, self.fan.home, list(self._list_subjects()))

    def _list_subjects(self) -> Iterator[Subject]:
        fan, outcomes = self.fan, [self.store.read_outcomes(stage) for stage in ("list", "close")]
        mark = digest(self.states, self.kept, self.store.code, outcomes, self.days.get_last_partition_key())
        readers = {
            "ids": partial(self._read_days, "list", "ids"),
            **{name: partial(self._read_ids, step) for step, name in enumerate(fan.step_names)},
            fan.closing_name: partial(self._read_days, "close", fan.closing_name),
        }
        return (Subject(dg.AssetKey(fan.key(name)), lambda: mark, read) for name, read in readers.items())

    def _read_ids(self, step: int) -> Holding:
        entries, cause = self.entries, explain_stale(self.fan)
        failed = {key: entry.error for key, entry in entries.items() if entry.error and entry.done <= step}
        return Holding(
            {key: _version_id(self.store, entry) for key, entry in entries.items() if entry.done > step},
            lambda keys: [announce_id(self.fan, self.store, entries[key], step) for key in keys],
            dg.DynamicPartitionsDefinition(name=partitions_name(self.fan)),
            failed | {key: cause for key, entry in entries.items() if self.states[entry.day].stale},
        )

    def _read_days(self, stage: Stage, name: str) -> Holding:
        key, outcomes = dg.AssetKey(self.fan.key(name)), self.store.read_outcomes(stage)
        done = {day: state for day, state in self.states.items() if stage == "list" or state.closed}
        failed = {day: outcome.error for day, outcome in outcomes.items() if outcome.error}
        if stage == "close":
            failed = {day: cause for day, cause in failed.items() if day not in done}
            for day, state in self.states.items():
                if state.stale:
                    failed[day] = explain_stale(self.fan)
                    del done[day]
                elif state.failed and not state.closed:
                    failed[day] = f"{state.failed:,} of the {state.ids:,} ids of {day} failed."

        def announce(day: date) -> Materialization:
            kept = {"ids": done[day].ids, **(outcomes[day].metadata if day in outcomes else {})}
            tags = {DATA_VERSION: version_day(stage, done[day])}
            return dg.AssetMaterialization(
                key, None, recall_metadata(kept, self.lake, PREVIEW_MB), str(day), tags
            )

        is_partition = self.days.has_partition_key
        return Holding(
            {str(day): version_day(stage, state) for day, state in done.items() if is_partition(str(day))},
            lambda names: [announce(date.fromisoformat(one)) for one in names],
            self.days,
            {str(day): cause for day, cause in failed.items() if is_partition(str(day))},
        )

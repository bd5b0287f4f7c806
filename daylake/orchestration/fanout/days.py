"""The two daily assets of a fan-out: the listing and the closing."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import Any

import dagster as dg

from daylake.errors import DaylakeError
from daylake.fanout import FanOut, values
from daylake.fanout.store import DayState, FanOutStore, open_store
from daylake.orchestration import compat
from daylake.orchestration.failures import run_step
from daylake.orchestration.metadata import convert_metadata

# Days and ids cannot be mapped onto each other. Mapping to nothing draws the edge, and keeps Dagster
# from reading every key's history at each run.
UNMAPPED = dg.SpecificPartitionsPartitionMapping([])
PREVIEW_MB = 500

Results = Iterator[dg.MaterializeResult[None]]


class ListingConfig(dg.Config):
    afresh: bool = False
    """Make all the listed ids due again."""


def _report_days(context: dg.AssetExecutionContext, metadata: Mapping[str, Mapping[str, Any]]) -> Results:
    events = [
        dg.AssetMaterialization(
            context.asset_key, partition=day, metadata=convert_metadata(values, PREVIEW_MB)
        )
        for day, values in metadata.items()
    ]
    compat.report(context, events)
    yield from compat.release(context, context.asset_key)


def define_listing(
    fan: FanOut, days: dg.DailyPartitionsDefinition, deps: Sequence[dg.AssetDep]
) -> dg.AssetsDefinition:
    @dg.asset(
        key=fan.key("ids"),
        description=inspect.getdoc(fan.list_ids) or "The day's ids. The sensor runs the steps for them.",
        deps=deps,
        group_name=fan.name,
        kinds={"python"},
        partitions_def=days,
        output_required=False,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def listing(context: dg.AssetExecutionContext, config: ListingConfig) -> Results:
        versions, metadata = fan.watch() if fan.watch else {}, {}
        with run_step(), open_store(fan) as store:
            for day in map(date.fromisoformat, context.partition_keys):
                listed = values.dump_listing(fan.list_ids(day))
                if len(listed) > fan.kept_keys:
                    raise DaylakeError(f"{day} has {len(listed):,} ids, and the limit is {fan.kept_keys:,}.")
                store.record_listing(day, listed, versions.get(day, ""), config.afresh)
                metadata[str(day)] = {"ids": len(listed)}
        yield from _report_days(context, metadata)

    return listing


def define_closing(
    fan: FanOut, days: dg.DailyPartitionsDefinition, metadata: dict[str, Any]
) -> dg.AssetsDefinition:
    @dg.asset(
        key=fan.key(fan.closing_name),
        description=(fan.close and inspect.getdoc(fan.close)) or "Succeeds when every id of the day has.",
        deps=[dg.AssetDep(fan.key(fan.step_names[-1]), partition_mapping=UNMAPPED)],
        group_name=fan.name,
        kinds={"python"},
        metadata=metadata,
        partitions_def=days,
        output_required=False,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def closing(context: dg.AssetExecutionContext) -> Results:
        with run_step(), open_store(fan) as store:
            states = store.read_days()
            if unlisted := [key for key in context.partition_keys if date.fromisoformat(key) not in states]:
                raise DaylakeError(f"{unlisted[0]} has not been listed. Materialize {fan.name}/ids first.")
            closed = {
                key: _close(fan, store, states[date.fromisoformat(key)]) for key in context.partition_keys
            }
        yield from _report_days(context, closed)

    return closing


def _close(fan: FanOut, store: FanOutStore, state: DayState) -> dict[str, Any]:
    entries, last = list(store.read_entries("day", [state.day])), len(fan.steps) - 1
    if left := [f"{entry.id} ({entry.error or 'not run yet'})" for entry in entries if entry.done <= last]:
        raise DaylakeError(
            f"{len(left):,} of the {len(entries):,} ids of {state.day} have not succeeded: "
            + "; ".join(left[:10])
        )
    more = None
    if fan.close:
        more = fan.close(
            state.day, {entry.id: values.load(store.read_value(entry.key, last)) for entry in entries}
        )
    store.record_closing(state)
    return {"ids": len(entries), **(more or {})}

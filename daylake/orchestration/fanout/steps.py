"""The steps of a fan-out: an asset for each, over dynamic partitions, run as one batch."""

import inspect
import time
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from daylake.fanout import FanOut
from daylake.fanout.running import Ran, explain_failures, run_steps
from daylake.fanout.store import Entry, FanOutStore, open_store
from daylake.orchestration import compat
from daylake.orchestration.failures import fail
from daylake.orchestration.fanout.days import UNMAPPED
from daylake.orchestration.fanout.holdings import announce_id, partitions_name
from daylake.storage.locks import lock


class StepsConfig(dg.Config):
    """The options of a run of a fan-out's steps."""

    only_stale: bool = False
    """Leave the ids that are done as they are."""


def define_steps(fan: FanOut) -> dg.AssetsDefinition:
    """Return the assets of a fan-out's steps, which one op runs for a batch of ids."""
    keys = [dg.AssetKey(fan.key(name)) for name in fan.step_names]
    first = dg.AssetDep(fan.key("ids"), partition_mapping=UNMAPPED)
    # Without `skippable`, Dagster would mark every id as materialized, the failed ones too.
    specs = [
        dg.AssetSpec(
            key,
            deps=[keys[at - 1] if at else first],
            description=inspect.getdoc(step),
            skippable=True,
            kinds={"python"},
        )
        for at, (key, step) in enumerate(zip(keys, fan.steps, strict=True))
    ]

    @dg.multi_asset(
        name=f"{fan.name}_run_steps",
        specs=specs,
        group_name=fan.name,
        can_subset=True,
        partitions_def=dg.DynamicPartitionsDefinition(name=partitions_name(fan)),
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def steps(context: dg.AssetExecutionContext, config: StepsConfig) -> Iterator[dg.MaterializeResult[None]]:
        chosen = [at for at, key in enumerate(keys) if key in context.selected_asset_keys]
        wanted = context.partition_keys
        # One batch at a time, so that `workers` bounds the whole fan-out.
        with lock(fan.home, f"{fan.name}.steps"), open_store(fan, is_fresh=True) as store:
            for key in () if config.only_stale or _is_resumed(context) else wanted:
                store.reopen(key, chosen[0])
            entries = list(store.read_entries("key", wanted))
            if not entries:
                raise dg.Failure(
                    f"These ids are no longer listed. Materialize {fan.name}/ids.", allow_retries=False
                )
            failures = _run(context, fan, store, entries, chosen)
        if errors := explain_failures(fan, failures, len(entries)):
            raise fail(errors)
        yield from ()

    return steps


def _is_resumed(context: dg.AssetExecutionContext) -> bool:
    """Return whether the run re-executes one that began its ids and did not succeed."""
    if not (parent := context.run.parent_run_id):
        return False
    reports = [dg.DagsterEventType.ASSET_MATERIALIZATION, dg.DagsterEventType.ASSET_OBSERVATION]
    run = context.instance.get_run_by_id(parent)
    has_begun = context.instance.get_records_for_run(parent, of_type=set(reports), limit=1).records
    return bool(run and not run.is_success and has_begun)


def _run(
    context: dg.AssetExecutionContext,
    fan: FanOut,
    store: FanOutStore,
    entries: Sequence[Entry],
    chosen: Sequence[int],
) -> list[Ran]:
    start, stop = min(chosen), max(chosen) + 1
    failures, events, reported = [], list[compat.AssetEvent](), time.monotonic()

    def note(entry: Entry, done: int) -> None:
        events.extend(announce_id(fan, store, entry, at) for at in chosen if at < done)

    try:
        for ran in run_steps(fan, store, entries, range(start, stop)):
            note(ran.entry, ran.done)
            if ran.cause:
                failures.append(ran)
                trace = dg.MetadataValue.md(f"````text\n{ran.trace}\n````")
                details: dict[str, Any] = {"failed": ran.cause, "traceback": trace}
                key = dg.AssetKey(fan.key(fan.step_names[ran.done]))
                events.append(dg.AssetObservation(key, f"❌ Failed: {ran.cause}", details, ran.entry.key))
            if time.monotonic() - reported > 2:
                compat.report(context, events)
                events.clear()
                reported = time.monotonic()
    finally:
        # Dagster takes every id of a failed run for failed, unless the run reports it.
        for entry in entries if failures else ():
            if entry.done >= stop:
                note(entry, stop)
        compat.report(context, events)
    return failures

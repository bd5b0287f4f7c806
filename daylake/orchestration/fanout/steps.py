"""The steps of a fan-out: an asset for each, over dynamic partitions, run as one batch."""

import inspect
import logging
import time
from collections.abc import Iterator, Sequence

import dagster as dg

from daylake.fanout import FanOut
from daylake.fanout.book import Book, Entry, open_book
from daylake.home import lock
from daylake.orchestration import bookkeeping
from daylake.orchestration.fanout.days import UNMAPPED
from daylake.orchestration.lake import ONLY_STALE

NAMED_FAILURES = 20

log = logging.getLogger(__name__)


def partitions_name(fan: FanOut) -> str:
    return f"{fan.name}_ids"


def define_steps(fan: FanOut) -> dg.AssetsDefinition:
    keys = [dg.AssetKey([fan.name, name]) for name in fan.step_names]
    first = dg.AssetDep([fan.name, "ids"], partition_mapping=UNMAPPED)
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
    def steps(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None]]:
        chosen = [at for at, key in enumerate(keys) if key in context.selected_asset_keys]
        wanted = context.partition_keys
        # One batch at a time, so that `workers` bounds the whole fan-out.
        with lock(fan.home, f"{fan.name}.steps"), open_book(fan) as book:
            if len(wanted) == 1 and ONLY_STALE not in context.run.tags:
                book.reopen(wanted[0], chosen[0])
            entries = list(book.read_entries("key", wanted))
            if not entries:
                raise dg.Failure(
                    f"These ids are no longer listed. Materialize {fan.name}/ids.", allow_retries=False
                )
            failures = _run(context, fan, book, entries, {at: keys[at] for at in chosen})
        if failures:
            more = "; the logs have the rest" if len(failures) > NAMED_FAILURES else ""
            named = "; ".join(sorted(failures)[:NAMED_FAILURES])
            raise dg.Failure(
                f"{len(failures):,} of {len(entries):,} ids failed: {named}{more}", allow_retries=False
            )
        yield from ()

    return steps


def _run(
    context: dg.AssetExecutionContext,
    fan: FanOut,
    book: Book,
    entries: Sequence[Entry],
    chosen: dict[int, dg.AssetKey],
) -> list[str]:
    from daylake.fanout.workers import run_ids

    start, stop = min(chosen), max(chosen) + 1
    failures, events, reported = [], list[dg.AssetMaterialization | dg.AssetObservation](), time.monotonic()

    def note(entry: Entry, done: int) -> None:
        events.extend(
            dg.AssetMaterialization(key, partition=entry.key) for at, key in chosen.items() if at < done
        )

    for entry in entries:
        if entry.done >= stop:
            note(entry, stop)
        elif entry.done < start:
            failures.append(f"{entry.id} on {entry.day} needs the step {fan.step_names[entry.done]} first")
    due = [entry for entry in entries if start <= entry.done < stop]
    try:
        for count, (entry, fault) in enumerate(run_ids(fan, book, due, stop), 1):
            done = next((now.done for now in book.read_entries("key", [entry.key])), 0)
            note(entry, done)
            if fault and done < stop:
                error = f"{fan.step_names[done]}: {fault.cause[:300]}"
                book.record_error(entry, error)
                failures.append(f"{entry.id} on {entry.day} at {error}")
                details = {"failed": fault.cause, "traceback": fault.trace}
                key = dg.AssetKey([fan.name, fan.step_names[done]])
                events.append(dg.AssetObservation(key, fault.cause, details, entry.key))
            if time.monotonic() - reported > 2:
                bookkeeping.report(context, events)
                events.clear()
                log.info("%s: %s of %s ids have run", fan.name, f"{count:,}", f"{len(due):,}")
                reported = time.monotonic()
    finally:
        bookkeeping.report(context, events)
    return failures

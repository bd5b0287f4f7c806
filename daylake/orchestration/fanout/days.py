"""The two daily assets of a fan-out: the listing and the closing."""

import inspect
from collections.abc import Sequence
from datetime import date
from typing import Any

import dagster as dg

from daylake.errors import DaylakeError
from daylake.fanout import FanOut, values
from daylake.fanout.book import Book, DayState, open_book
from daylake.orchestration import bookkeeping
from daylake.orchestration.lake import explain_failures

AFRESH = "daylake/afresh"
"""A listing with this tag makes all its ids due again."""

# Days and ids cannot be mapped onto each other. Mapping to nothing draws the edge, and keeps Dagster
# from reading every key's history at each run.
UNMAPPED = dg.SpecificPartitionsPartitionMapping([])


def define_listing(
    fan: FanOut, days: dg.DailyPartitionsDefinition, deps: Sequence[dg.AssetDep]
) -> dg.AssetsDefinition:
    @dg.asset(
        key=[fan.name, "ids"],
        description=inspect.getdoc(fan.list_ids) or "The day's ids. The sensor runs the steps for them.",
        deps=deps,
        group_name=fan.name,
        kinds={"python"},
        partitions_def=days,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def listing(context: dg.AssetExecutionContext) -> None:
        versions, metadata = fan.watch() if fan.watch else {}, {}
        with explain_failures(), open_book(fan) as book:
            for day in map(date.fromisoformat, context.partition_keys):
                listed = values.dump_listing(fan.list_ids(day))
                if len(listed) > fan.kept_keys:
                    raise DaylakeError(f"{day} has {len(listed):,} ids, and the limit is {fan.kept_keys:,}.")
                book.record_listing(day, listed, versions.get(day, ""), AFRESH in context.run.tags)
                metadata[str(day)] = {"ids": len(listed)}
        bookkeeping.add_partition_metadata(context, metadata)

    return listing


def define_closing(
    fan: FanOut, days: dg.DailyPartitionsDefinition, metadata: dict[str, Any]
) -> dg.AssetsDefinition:
    @dg.asset(
        key=[fan.name, fan.closing_name],
        description=(fan.close and inspect.getdoc(fan.close)) or "Succeeds when every id of the day has.",
        deps=[dg.AssetDep([fan.name, fan.step_names[-1]], partition_mapping=UNMAPPED)],
        group_name=fan.name,
        kinds={"python"},
        metadata=metadata,
        partitions_def=days,
        backfill_policy=dg.BackfillPolicy.single_run(),
    )
    def closing(context: dg.AssetExecutionContext) -> None:
        with explain_failures(), open_book(fan) as book:
            states = book.read_days()
            if unlisted := [key for key in context.partition_keys if date.fromisoformat(key) not in states]:
                raise DaylakeError(f"{unlisted[0]} has not been listed. Materialize {fan.name}/ids first.")
            closed = {
                key: _close(fan, book, states[date.fromisoformat(key)]) for key in context.partition_keys
            }
        bookkeeping.add_partition_metadata(context, closed)

    return closing


def _close(fan: FanOut, book: Book, state: DayState) -> dict[str, Any]:
    entries, last = list(book.read_entries("day", [state.day])), len(fan.steps) - 1
    if left := [f"{entry.id} ({entry.error or 'not run yet'})" for entry in entries if entry.done <= last]:
        raise DaylakeError(
            f"{len(left):,} of the {len(entries):,} ids of {state.day} have not succeeded: "
            + "; ".join(left[:10])
        )
    more = None
    if fan.close:
        more = fan.close(
            state.day, {entry.id: values.load(book.read_value(entry.key, last)) for entry in entries}
        )
    book.record_closing(state)
    return {"ids": len(entries), **(more or {})}

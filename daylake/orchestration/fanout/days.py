"""The two daily assets of a fan-out: the listing and the closing."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from datetime import date
from functools import partial
from typing import Any

import dagster as dg

from daylake.fanout import FanOut
from daylake.fanout.progress import read_days
from daylake.fanout.running import DayResults, close_days, list_days
from daylake.fanout.store import Stage
from daylake.orchestration import compat
from daylake.orchestration.failures import fail, run_step
from daylake.orchestration.fanout.holdings import PREVIEW_MB, version_day
from daylake.orchestration.metadata import convert_metadata
from daylake.orchestration.reconciler import DATA_VERSION

# Days and ids cannot be mapped onto each other. Mapping to nothing draws the edge, and keeps Dagster
# from reading every key's history at each run.
UNMAPPED = dg.SpecificPartitionsPartitionMapping([])

Results = Iterator[dg.MaterializeResult[None]]


class DaysConfig(dg.Config):
    """The options that runs which list days and runs which close them share."""

    days: list[str] | None = None
    """Work on these days, such as `2024-01-31`, in place of the run's partitions."""


class ListingConfig(DaysConfig):
    """The options of a run that lists days."""

    afresh: bool = False
    """Make all the listed ids due again."""


class ClosingConfig(DaysConfig):
    """The options of a run that closes days."""

    keep_results: bool = False
    """Accept the results that earlier code gave, and run nothing."""


def _report_days(
    context: dg.AssetExecutionContext,
    config: DaysConfig,
    fan: FanOut,
    stage: Stage,
    work: Callable[[list[date]], DayResults],
) -> Results:
    with run_step():
        results, errors = work([*map(date.fromisoformat, config.days or context.partition_keys)])
        events, states = [], read_days(fan)
        for day, shown in results.items():
            metadata, tags = (
                convert_metadata(shown, PREVIEW_MB),
                {DATA_VERSION: version_day(stage, states[day])},
            )
            events.append(dg.AssetMaterialization(context.asset_key, None, metadata, str(day), tags))
    compat.report(context, events)
    if errors:
        raise fail(errors)
    yield from compat.release(context, context.asset_key)


def define_listing(
    fan: FanOut, days: dg.DailyPartitionsDefinition, deps: Sequence[dg.AssetDep]
) -> dg.AssetsDefinition:
    """Return the daily asset that lists each day's ids."""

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
        yield from _report_days(
            context, config, fan, "list", lambda chosen: list_days(fan, chosen, config.afresh)
        )

    return listing


def define_closing(
    fan: FanOut, days: dg.DailyPartitionsDefinition, metadata: dict[str, Any]
) -> dg.AssetsDefinition:
    """Return the daily asset that closes a day once all its ids have succeeded."""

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
    def closing(context: dg.AssetExecutionContext, config: ClosingConfig) -> Results:
        yield from _report_days(
            context, config, fan, "close", partial(close_days, fan, keep_results=config.keep_results)
        )

    return closing

"""Dagster declarations for a daily pipeline's assets: their partitions, dependencies and metadata."""

from collections.abc import Callable

import dagster as dg

from daylake.daily import DailyPipeline
from daylake.days import DAY, AllEarlier, Nearby, Reach
from daylake.freshness import GRACE
from daylake.orchestration.lake import Lake, Results
from daylake.orchestration.metadata import asset_key, describe_columns
from daylake.tables import Table


def define_partitions(pipeline: DailyPipeline) -> dg.DailyPartitionsDefinition:
    days = pipeline.calendar().partitions
    ends = pipeline.is_sample or pipeline.options.end
    return dg.DailyPartitionsDefinition(
        start_date=str(days.first),
        end_date=str((pipeline.options.end or days.last) + DAY) if ends else None,
        timezone=pipeline.options.timezone,
    )


def _map_partitions(reach: Reach) -> dg.PartitionMapping | None:
    if isinstance(reach, Nearby) and (reach.before or reach.after):
        return dg.TimeWindowPartitionMapping(-reach.before, reach.after, True)
    if isinstance(reach, AllEarlier):
        # Dagster clips an offset at the first partition.
        return dg.TimeWindowPartitionMapping(-36_500, reach.after, True)
    return None


def _expect_freshness(pipeline: DailyPipeline) -> dg.FreshnessPolicy | None:
    """A day is built when its data arrives, so a long pause in building is a pause in the data."""
    if pipeline.is_sample or pipeline.options.end:
        return None
    return dg.FreshnessPolicy.time_window(fail_window=(pipeline.options.quiet_days + 1) * DAY + GRACE)


def daily_asset(
    pipeline: DailyPipeline, table: Table, partitions: dg.DailyPartitionsDefinition
) -> Callable[[Callable[..., Results]], dg.AssetsDefinition]:
    """`@dg.asset`, with the arguments that follow from the table's declaration."""
    key = asset_key(table)
    label = "**Sample data.** " if pipeline.is_sample else ""
    query = f"\n\n```sql\n{table.sql.read_text('utf-8')}```" if table.sql else ""
    return dg.asset(
        key=key,
        description=label + table.description + query,
        group_name=pipeline.name,
        kinds={pipeline.settings.engine, "deltalake"},
        tags={"data": "sample"} if pipeline.is_sample else {},
        metadata=describe_columns(table),
        partitions_def=partitions,
        freshness_policy=_expect_freshness(pipeline) if table is pipeline.built[-1] else None,
        backfill_policy=dg.BackfillPolicy.single_run(),
        deps=[
            dg.AssetDep(asset_key(source.table), partition_mapping=_map_partitions(source.reach))
            for source in table.inputs
            if source.table.sql
        ],
    )


def define_plain_assets(pipeline: DailyPipeline) -> list[dg.AssetsDefinition]:
    """An asset for each of the pipeline's tables, where none needs anything of its own."""
    days = define_partitions(pipeline)

    def define(table: Table) -> dg.AssetsDefinition:
        @daily_asset(pipeline, table, days)
        def build(context: dg.AssetExecutionContext, lake: dg.ResourceParam[Lake]) -> Results:
            yield from lake.materialize(context, pipeline, table)

        return build

    return [define(table) for table in pipeline.built]

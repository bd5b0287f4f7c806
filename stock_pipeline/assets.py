"""Bronze, silver and gold."""

from typing import Any

import dagster as dg

from daylake.orchestration.assets import daily_asset, define_partitions
from daylake.orchestration.lake import Lake, Results, explain_failures
from daylake.tables import Table
from stock_pipeline.existing_jobs import ExistingJobs
from stock_pipeline.pipeline import Stocks
from stock_pipeline.tables import BRONZE, GOLD, SILVER


def define_assets(stocks: Stocks) -> list[dg.AssetsDefinition]:
    days = define_partitions(stocks)

    @daily_asset(stocks, BRONZE, days)
    def bronze(context: dg.AssetExecutionContext, lake: dg.ResourceParam[Lake]) -> Results:
        yield from lake.materialize(context, stocks, BRONZE)

    @daily_asset(stocks, SILVER, days)
    def silver(context: dg.AssetExecutionContext, lake: dg.ResourceParam[Lake]) -> Results:
        yield from lake.materialize(context, stocks, SILVER)

    @daily_asset(stocks, GOLD, days)
    def gold(context: dg.AssetExecutionContext, lake: dg.ResourceParam[Lake]) -> Results:
        yield from lake.materialize(context, stocks, GOLD, lambda _: _describe_chart(stocks))

    return [bronze, silver, gold]


def define_job_assets(stocks: Stocks) -> list[dg.AssetsDefinition]:
    """In place of the above, when the user's own Databricks jobs do the work."""
    days = define_partitions(stocks)

    def define(table: Table) -> dg.AssetsDefinition:
        @daily_asset(stocks, table, days)
        def run_job(context: dg.AssetExecutionContext) -> Results:
            with explain_failures():
                yield dg.MaterializeResult(metadata=ExistingJobs(stocks).run(context, table))

        return run_job.map_asset_specs(
            lambda spec: spec.replace_attributes(
                description=table.description, kinds={"databricks"}, metadata={}
            )
        )

    return [define(table) for table in stocks.built]


def _describe_chart(stocks: Stocks) -> dict[str, Any]:
    from stock_pipeline.chart import draw_highest_opens

    chart = draw_highest_opens(stocks.rows(GOLD), stocks.settings.memory_mb)
    return {"chart": dg.MetadataValue.md(chart)} if chart else {}

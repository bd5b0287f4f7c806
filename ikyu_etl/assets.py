"""The eleven assets. Each stands for one task of the article's DAG."""

import dagster as dg

from daylake.orchestration.assets import daily_asset, define_partitions
from daylake.orchestration.lake import Lake, Results
from daylake.tables import Table
from ikyu_etl.pipeline import Ikyu
from ikyu_etl.tables import DWH


def define_assets(ikyu: Ikyu) -> list[dg.AssetsDefinition]:
    days = define_partitions(ikyu)

    def define(table: Table) -> dg.AssetsDefinition:
        @daily_asset(ikyu, table, days)
        def build(context: dg.AssetExecutionContext, lake: dg.ResourceParam[Lake]) -> Results:
            yield from lake.materialize(context, ikyu, table)

        return build

    @daily_asset(ikyu, DWH, days)
    def dwh(context: dg.AssetExecutionContext, lake: dg.ResourceParam[Lake]) -> Results:
        from daylake.exports import export

        yield from lake.materialize(
            context,
            ikyu,
            DWH,
            lambda built: {
                f"loaded into {destination.name}": export(ikyu.store, DWH, destination, built.days)
                for destination in ikyu.destinations()
            },
        )

    return [*(define(table) for table in ikyu.built if table is not DWH), dwh]

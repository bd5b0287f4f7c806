"""The eleven assets. Each stands for one task of the article's DAG."""

import dagster as dg

from daylake.orchestration.assets import daily_asset, define_partitions
from daylake.orchestration.lake import Lake, Results
from daylake.tables import Table
from ikyu_etl.pipeline import Ikyu


def define_assets(ikyu: Ikyu) -> list[dg.AssetsDefinition]:
    days = define_partitions(ikyu)

    def define(table: Table) -> dg.AssetsDefinition:
        @daily_asset(ikyu, table, days)
        def build(context: dg.AssetExecutionContext, lake: dg.ResourceParam[Lake]) -> Results:
            yield from lake.materialize(context, ikyu, table)

        return build

    return [define(table) for table in ikyu.built]

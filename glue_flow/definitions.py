"""The Glue flow's part of the code location."""

import dagster as dg

from glue_flow.assets import define_assets, define_source_check
from glue_flow.automation import define_schedule
from glue_flow.pipeline import JOB, Glue


def define(glue: Glue) -> dg.Definitions:
    assets = define_assets(glue)
    job = dg.define_asset_job(
        JOB,
        dg.AssetSelection.groups("glue"),
        description="Converts CSV to Parquet, then crawls it into a catalog.",
    )
    checks = [] if glue.options.is_own_job else [define_source_check(glue, assets[-1])]
    return dg.Definitions(assets, asset_checks=checks, jobs=[job], schedules=[define_schedule(glue, job)])

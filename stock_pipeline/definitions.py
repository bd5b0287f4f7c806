"""The stock pipeline's part of the code location."""

import dagster as dg

from daylake.orchestration.assets import define_job
from daylake.orchestration.checks import define_checks
from daylake.orchestration.discovery import define_discovery
from stock_pipeline.assets import define_assets, define_job_assets
from stock_pipeline.pipeline import Stocks


def define(stocks: Stocks) -> dg.Definitions:
    job = define_job(stocks, "Loads daily prices, cleans them, and finds each month's highest open.")
    if stocks.options.databricks_jobs:
        return dg.Definitions(define_job_assets(stocks), jobs=[job])
    return dg.Definitions(
        assets=define_assets(stocks),
        asset_checks=[define_checks(stocks)],
        jobs=[job] if stocks.is_sample else [job, define_discovery(stocks)],
    )

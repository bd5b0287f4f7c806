"""The stock pipeline's part of the code location."""

import dagster as dg

from daylake.orchestration.checks import define_checks
from daylake.orchestration.definitions import define_daily
from stock_pipeline.assets import define_assets, define_job_assets
from stock_pipeline.pipeline import Stocks

DESCRIPTION = "Loads daily prices, cleans them, and finds each month's highest open."


def define(stocks: Stocks) -> dg.Definitions:
    if stocks.options.databricks_jobs:
        return define_daily(stocks, DESCRIPTION, define_job_assets(stocks), [])
    return define_daily(stocks, DESCRIPTION, define_assets(stocks), [define_checks(stocks)])

"""The stock pipeline's declarations."""

from collections.abc import Mapping
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from daylake import Days, Pipeline, Plugin, Setup, Source
from daylake.tables import Window
from stock_pipeline import sample
from stock_pipeline.existing_jobs import ExistingJobs
from stock_pipeline.settings import StockSettings
from stock_pipeline.sources import glance
from stock_pipeline.tables import LANDED, REJECTED

if TYPE_CHECKING:
    from stock_pipeline.landing import PriceLanding

JOB = "monthly_highest_stock_price"
DESCRIPTION = "Loads daily prices, cleans them, and finds each month's highest open."


def declare(setup: Setup) -> Pipeline:
    """Return the stock pipeline, which reads price files or else runs the user's three Databricks jobs."""
    options = setup.section("stocks", StockSettings)
    if options.databricks_jobs and options.start:
        days = Days(options, Window(options.start, date.max))
        return Pipeline("stocks", JOB, DESCRIPTION, False, days=days, flow=ExistingJobs(setup, options))
    return Pipeline(
        "stocks",
        JOB,
        DESCRIPTION,
        setup.is_free,
        models=Path(__file__).with_name("models"),
        sources=[
            Source(
                LANDED,
                REJECTED,
                partial(_open_prices, setup, options),
                hides_changes=options.is_url,
                glance=partial(glance, setup, options),
                published="stocks.bronze",
                count=_count_rows,
            )
        ],
        days=Days(options, sample.DAYS if setup.is_sample else None),
        result="stocks.gold",
        watched=LANDED.name,
    )


def _open_prices(setup: Setup, options: StockSettings) -> "PriceLanding":
    from stock_pipeline.landing import PriceLanding

    return PriceLanding(setup, options)


def _count_rows(rows: int, notes: Mapping[str, Any]) -> tuple[int, int]:
    standings = notes.get("standings", {})
    standing = standings.get("kept", 0) + standings.get("disputed", 0)
    return standing, standings.get("duplicate", 0) + notes.get("duplicates", 0)


def _has_source(settings: Any) -> bool:
    return bool(settings.stocks.source or settings.stocks.databricks_jobs)


PLUGIN = Plugin("stocks", StockSettings, _has_source, declare, position=10)

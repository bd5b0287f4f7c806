"""The stock pipeline's declarations."""

from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from daylake import Days, Pipeline, Plugin, Setup, Source
from daylake.ingest import Reader
from daylake.tables import Window
from daylake.transform import LakeState, Status, describe_rows
from stock_pipeline import existing_jobs, sample
from stock_pipeline.settings import StockSettings
from stock_pipeline.tables import LANDED, REJECTED

JOB = "monthly_highest_stock_price"
DESCRIPTION = "Loads daily prices, cleans them, and finds each month's highest open."


def declare(setup: Setup) -> Pipeline:
    options = setup.section("stocks", StockSettings)
    if options.databricks_jobs and options.start:
        jobs = existing_jobs.ExistingJobs(setup, options)
        days = Days(options, Window(options.start, date.max))
        return Pipeline(
            "stocks", JOB, DESCRIPTION, False, days=days, flow=jobs.declare_flow(), report=jobs.report
        )
    return Pipeline(
        "stocks",
        JOB,
        DESCRIPTION,
        setup.is_free,
        models=Path(__file__).with_name("models"),
        sources=[
            Source(LANDED, REJECTED, partial(_open_prices, setup, options), hides_changes=options.is_url)
        ],
        days=Days(options, sample.DAYS if setup.is_sample else None),
        result="stocks.gold",
        watched=LANDED.name,
        report=_account_for_rows,
        illustrate=partial(_illustrate, setup.settings.memory_mb),
    )


def _open_prices(setup: Setup, options: StockSettings) -> Reader:
    from stock_pipeline.landing import PriceLanding

    return PriceLanding(setup, options)


def _account_for_rows(state: LakeState) -> Status:
    published, rejected = (state.ledger(name).rows for name in ("stocks.bronze", REJECTED.name))
    standings = state.ledger(LANDED.name).notes.get("standings", {})
    waiting = standings.get("kept", 0) + standings.get("disputed", 0) - published
    duplicates = standings.get("duplicate", 0) + state.ledger(LANDED.name).notes.get("duplicates", 0)
    return Status(remarks=[describe_rows(published, waiting, rejected, duplicates)])


def _illustrate(memory_mb: int, state: LakeState, table: str) -> dict[str, Any]:
    if table != "stocks.gold":
        return {}
    from stock_pipeline.chart import draw_highest_opens

    chart = draw_highest_opens(state.files(table), memory_mb)
    return {"chart": chart} if chart else {}


def _has_source(settings: Any) -> bool:
    return bool(settings.stocks.source or settings.stocks.databricks_jobs)


PLUGIN = Plugin("stocks", StockSettings, _has_source, declare, position=10)

"""The stock pipeline, as daylake finds it."""

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING

from daylake.daily import DailyPipeline, describe_rows
from daylake.days import DAY, Window
from daylake.pipeline import Status
from daylake.planner import Ledgers, Outstanding
from daylake.sources import Source
from stock_pipeline import sample
from stock_pipeline.existing_jobs import ExistingJobs
from stock_pipeline.settings import StockSettings
from stock_pipeline.tables import BRONZE, GOLD, LANDED, REJECTED, SILVER

if TYPE_CHECKING:
    import dagster as dg


class Stocks(DailyPipeline):
    name = "stocks"
    section = StockSettings
    position = 10
    job = "monthly_highest_stock_price"
    built = (BRONZE, SILVER, GOLD)
    result = GOLD
    rejected = REJECTED
    sample_days = sample.DAYS

    @property
    def options(self) -> StockSettings:
        return self.project.section(self.name, StockSettings)

    @property
    def is_sample(self) -> bool:
        return not (self.options.source or self.options.databricks_jobs)

    @property
    def is_embedded(self) -> bool:
        return super().is_embedded and not self.options.databricks_jobs

    def known_span(self) -> Window | None:
        start = self.options.start
        return Window(start, date.max) if start and self.options.databricks_jobs else super().known_span()

    def open_sources(self) -> Sequence[Source]:
        from stock_pipeline.origins import Offer, offer_downloads, offer_files
        from stock_pipeline.sources import PriceSource

        if self.options.databricks_jobs:
            return []

        def find() -> Offer:
            if self.options.is_url:
                return offer_downloads(self.options, self.root / "downloads")
            if self.options.source:
                return offer_files(self.options.source, self.settings.home)
            sample.write_prices(self.root / "sources" / "stocks")
            return offer_files(self.root / "sources" / "stocks", self.settings.home)

        # Exchanges to the east are already on tomorrow's date.
        return [PriceSource(self.store, self.settings, self.options, self.now.date() + DAY, find)]

    def definitions(self) -> "dg.Definitions":
        from stock_pipeline.definitions import define

        return define(self)

    def find_outstanding(self, missing: bool = True) -> Outstanding:
        return (
            ExistingJobs(self).find_outstanding()
            if self.options.databricks_jobs
            else super().find_outstanding(missing)
        )

    def status(self, look: bool = False) -> Status:
        return ExistingJobs(self).status() if self.options.databricks_jobs else super().status(look)

    def explain(self) -> list[str]:
        if not self.options.databricks_jobs:
            return super().explain()
        return [f"the Databricks jobs: {window}: never run" for window in self.find_outstanding().clear]

    def account(self, ledgers: Ledgers, rejected: int) -> Sequence[str]:
        landed, published = ledgers[LANDED], ledgers[BRONZE].rows
        standings = landed.notes.get("standings", {})
        waiting = standings.get("kept", 0) + standings.get("disputed", 0) - published
        return [describe_rows(published, waiting, rejected, standings.get("duplicate", 0))]

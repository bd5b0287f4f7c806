"""The ikyu pipeline, as daylake finds it."""

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING

from daylake.daily import DailyPipeline, Source, describe_rows
from daylake.planner import Calendar, Ledgers
from daylake.sql import Parameters
from ikyu_etl import sample
from ikyu_etl.landed import LANDED_EVENTS, REJECTED
from ikyu_etl.settings import IkyuSettings
from ikyu_etl.tables import ACCESS_LOG, BOOKINGS, BUILT, DWH, HOTELS, USERS

if TYPE_CHECKING:
    import dagster as dg

    from daylake.exports import Destination


class Ikyu(DailyPipeline):
    name = "ikyu"
    section = IkyuSettings
    position = 20
    job = "ikyu_etl"
    built = BUILT
    result = DWH
    rejected = REJECTED
    sample_days = sample.DAYS

    @property
    def options(self) -> IkyuSettings:
        return self.project.section(self.name, IkyuSettings)

    @property
    def is_sample(self) -> bool:
        return not self.options.database

    def open_sources(self) -> Sequence[Source]:
        from ikyu_etl.sources import open_sources

        return open_sources(self.store, self.settings, self.options, self.is_sample)

    def parameters(self, calendar: Calendar) -> Parameters:
        return {
            "first_day": calendar.partitions.first,
            "gap_micros": self.options.session_gap_seconds * 1_000_000,
            "hotel_pattern": self.options.hotel_pattern,
        }

    def destinations(self) -> Sequence["Destination"]:
        """Where the DWH is loaded besides the lake."""
        if not self.options.warehouse:
            return []
        from daylake.warehouse import SqlWarehouse

        name = self.options.warehouse_table + ("_sample" if self.is_sample else "")
        url = self.options.warehouse.get_secret_value()
        return [SqlWarehouse(url, "ikyu.warehouse", name, DWH, self.settings.memory_mb)]

    def find_unexported(self) -> set[date]:
        from daylake.exports import find_behind

        ledger = self.store.snapshot(DWH).ledger
        return {
            day
            for destination in self.destinations()
            if ledger.days
            for day in find_behind(destination, ledger)
        }

    def definitions(self) -> "dg.Definitions":
        from ikyu_etl.definitions import define

        return define(self)

    def account(self, ledgers: Ledgers, rejected: int) -> Sequence[str]:
        loaded = (HOTELS, BOOKINGS, USERS, ACCESS_LOG)
        published = sum(ledgers[table].rows for table in loaded)
        landed = sum(ledgers[table.inputs[0].table].rows for table in loaded)
        copies: dict[str, list[int]] = {}
        for _, log, lines in ledgers[LANDED_EVENTS].notes.get("files", {}).values():
            copies.setdefault(log, []).append(lines)
        duplicates = sum(sum(lines) - max(lines) for lines in copies.values())
        return [describe_rows(published, landed - published, rejected, duplicates)]

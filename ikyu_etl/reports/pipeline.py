"""The reports pipeline, as daylake finds it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from daylake.days import Window, describe
from daylake.fanout import FanOut
from daylake.fanout.book import DayState, find_book, open_book
from daylake.ledger import Ledger
from daylake.pipeline import Pipeline, Status, TableStatus
from daylake.settings import Section
from daylake.tables import Table
from ikyu_etl.pipeline import Ikyu
from ikyu_etl.reports import listing, steps
from ikyu_etl.reports.tables import HOTEL_DAILY

if TYPE_CHECKING:
    import dagster as dg
    import pandas as pd


class ReportSettings(Section):
    days: int = Field(7, ge=1)
    """How many of the latest days with data are reported when no range is given."""
    workers: int = Field(2, ge=1, le=64)
    """How many hotels are worked on at once."""


class Reports(Pipeline):
    name = "reports"
    section = ReportSettings
    position = 30
    needs = ("ikyu",)
    result = HOTEL_DAILY

    @cached_property
    def ikyu(self) -> Ikyu:
        return Ikyu(self.project)

    @property
    def options(self) -> ReportSettings:
        return self.project.section(self.name, ReportSettings)

    @property
    def is_sample(self) -> bool:
        return self.ikyu.is_sample

    @property
    def tables(self) -> Sequence[Table]:
        return [HOTEL_DAILY]

    @cached_property
    def fan(self) -> FanOut:
        templates = sorted(Path(__file__).with_name("templates").iterdir())
        return FanOut(
            self.name,
            self._list_hotels,
            [steps.activity, steps.figures, steps.page],
            close=self._gather,
            watch=lambda: self._find_versions(self._read_days()),
            closing_name="hotel_daily",
            version="".join(path.read_text("utf-8") for path in templates),
            workers=self.options.workers,
            root=self.root,
        )

    def _list_hotels(self, day: date) -> "pd.DataFrame":
        """The hotels that were viewed or booked on the day, each with its activity."""
        return listing.read_activity(self.ikyu, day)

    def _gather(self, day: date, results: Mapping[str, Any]) -> Mapping[str, Any]:
        """Each hotel's figures for the day, and an index of the reports. It needs every hotel's page."""
        from daylake.orchestration.metadata import describe_preview
        from ikyu_etl.reports.closing import gather

        gather(self.store, self.settings.memory_mb, self.fan.folder(day), day, results)
        preview = describe_preview(self.rows(HOTEL_DAILY, Window(day, day)), self.settings.memory_mb)
        return {"index": self.fan.folder(day) / "index.html", "preview": preview}

    def _read_days(self) -> Mapping[date, DayState]:
        if not find_book(self.fan).exists():
            return {}
        with open_book(self.fan) as book:
            return book.read_days()

    def _find_versions(self, listed: Iterable[date]) -> Mapping[date, str]:
        return listing.find_versions(self.ikyu, self.options.days, listed)

    def _find_unlisted(self, states: Mapping[date, DayState]) -> set[date]:
        versions = self._find_versions(states)
        return {day for day in versions if day not in states or states[day].version != versions[day]}

    def definitions(self) -> "dg.Definitions":
        from ikyu_etl.reports.definitions import define

        return define(self)

    def run(self, window: Window | None) -> list[str]:
        if window is None:
            return self._run(self._find_unlisted(self._read_days()))
        return self._run(list(self.ikyu.clip(window)), afresh=True)

    def follow(self) -> list[str]:
        states = self._read_days()
        return self._run(self._find_unlisted(states) & set(states)) if states else []

    def _run(self, to_list: Collection[date], afresh: bool = False) -> list[str]:
        if not to_list and all(state.closed for state in self._read_days().values()):
            return []
        from daylake.orchestration.fanout.runs import run_fan_out
        from daylake.orchestration.runs import open_instance

        with open_instance(self) as instance:
            return run_fan_out(self.fan, self.definitions(), instance, to_list, afresh)

    def list_built(self) -> Mapping[Table, Ledger]:
        return {HOTEL_DAILY: self.store.snapshot(HOTEL_DAILY).ledger}

    def explain(self) -> list[str]:
        states = self._read_days()
        unlisted = self._find_unlisted(states)
        reasons = {
            "never reported": unlisted - set(states),
            "its input rows changed": unlisted & set(states),
            "some hotels are not done": {day for day, state in states.items() if not state.closed} - unlisted,
        }
        return [
            f"{HOTEL_DAILY.name}: {describe(days, 8)}: {reason}" for reason, days in reasons.items() if days
        ]

    def status(self, look: bool = False) -> Status:
        states, ledger = self._read_days(), self.store.snapshot(HOTEL_DAILY).ledger
        due = self._find_unlisted(states) | {day for day, state in states.items() if not state.closed}
        stale = due & set(ledger.days)
        table = TableStatus(HOTEL_DAILY.name, ledger.rows, len(ledger.days), len(due - stale), len(stale))
        latest = (
            [f"The latest index is {self.fan.folder(max(ledger.days)) / 'index.html'}"] if ledger.days else []
        )
        return Status([table], latest)

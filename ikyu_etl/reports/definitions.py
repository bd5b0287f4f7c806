"""The reports' declarations."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote
from zlib import crc32

from daylake import Pipeline, Plugin, Setup
from daylake.fanout import FanOut
from daylake.tables import Window
from ikyu_etl import definitions as ikyu
from ikyu_etl.reports import closing, listing, steps
from ikyu_etl.reports.closing import HOTEL_DAILY
from ikyu_etl.reports.settings import ReportSettings

if TYPE_CHECKING:
    import pandas as pd


def declare(setup: Setup) -> Pipeline:
    options, store = setup.section("reports", ReportSettings), setup.store
    look: dict[str, Any] = {
        "currency": options.currency or ("¥" if setup.is_sample else ""),
        "is_sample": setup.is_sample,
    }
    is_served = not options.url and not store.is_remote
    url = f"http://127.0.0.1:{options.port}" if is_served else (options.url or "").rstrip("/")
    # If another home's server has the port, this tells it that a link is not for its reports.
    query = f"home={crc32(bytes(store.root.resolve())):08x}" if is_served else ""

    def list_hotels(day: date) -> "pd.DataFrame":
        """The hotels that were viewed or booked on the day, each with its activity."""
        # The UI learns a link when the page is written, so the address counts as an input.
        return listing.read_activity(setup.read(), day, setup.settings.memory_mb).assign(**look, url=url)

    def describe(day: date, hotel: Mapping[str, Any]) -> Mapping[str, Any]:
        figures = {name.replace("_", " "): hotel[name] for name in ("page_views", "bookings", "revenue")}
        return {**link(day, hotel["file"]), **figures}

    def link(day: date, file: str) -> dict[str, str]:
        return {"report": f"{url}/{day}/{quote(file)}?{query}".rstrip("?")} if url else {}

    def describe_day(day: date) -> Mapping[str, Any]:
        rows = setup.read().files(HOTEL_DAILY, [Window(day, day)])
        return {**link(day, "index.html"), "index": fan.locate(day, "index.html"), "preview": rows}

    fan: FanOut = FanOut(
        "reports",
        list_hotels,
        [steps.activity, steps.figures, steps.page],
        close=closing.define_closing(setup, look, describe_day),
        # The steps have no side effects, so new code may redo every day unasked.
        watch=lambda: listing.find_versions(
            setup.read(), repr([look, url, fan.code]), options.days, fan.list_days()
        ),
        closing_name="hotel_daily",
        version="".join(
            path.read_text("utf-8") for path in sorted(Path(__file__).with_name("templates").iterdir())
        ),
        workers=options.workers,
        describe=describe,
        root=store.root,
        storage=store.url if store.is_remote else None,
    )
    description = "A page for each hotel that was viewed or booked on a day."
    return Pipeline(
        "reports",
        "reports_list",
        description,
        setup.is_free,
        Path(__file__).with_name("models"),
        fan_out=fan,
        result=HOTEL_DAILY,
        index_page="index.html",
        pages=(store.root / "reports", options.port, query) if is_served else None,
    )


PLUGIN = Plugin("reports", ReportSettings, ikyu.has_source, declare, position=30)

"""Gathering a day's hotels into `reports.hotel_daily` and an index page."""

import re
from collections.abc import Callable, Mapping
from datetime import date
from decimal import Decimal
from typing import Any

from daylake import Setup

HOTEL_DAILY = "reports.hotel_daily"


def define_closing(
    setup: Setup, look: Mapping[str, Any], describe: Callable[[date], Mapping[str, Any]]
) -> Callable[[date, Mapping[str, Any]], Mapping[str, Any]]:
    """Return the fan-out's `close`. Its file counts as the reports' code, so it imports little."""

    def gather(day: date, results: Mapping[str, Any]) -> Mapping[str, Any]:
        """Each hotel's figures for the day, and an index of the reports. It needs every hotel's page."""
        setup.close_day(HOTEL_DAILY, day)
        _write_indexes(setup, day, results, look)
        return describe(day)

    return gather


def _write_indexes(setup: Setup, day: date, results: Mapping[str, Any], look: Mapping[str, Any]) -> None:
    from ikyu_etl.reports.pages import link_earlier, write_page

    store, state = setup.store, setup.read()
    days = sorted(state.ledger(HOTEL_DAILY).days, reverse=True)
    folder = store.root / "reports" / str(day)
    hotels = [found | {"hotel_id": id, "revenue": Decimal(found["revenue"])} for id, found in results.items()]
    hotels.sort(key=lambda hotel: (-hotel["revenue"], -(hotel["page_views"] or 0), hotel["hotel_id"]))
    write_page(
        folder / "index.html",
        "index.html",
        day=day,
        hotels=hotels,
        has_log=day in state.ledger("ikyu.warehouse_access_log").filled,
        earlier=next((one for one in days if one < day), None),
        **look,
    )
    if later := min((one for one in days if one > day), default=None):
        name = f"reports/{later}/index.html"
        if index := store.folder.read(name):
            store.folder.write(name, link_earlier(index, day))
    write_page(folder.parent / "index.html", "days.html", days=days, **look)
    if store.is_remote:
        store.folder.write("reports/index.html", (folder.parent / "index.html").read_bytes())
    current = {hotel["file"] for hotel in hotels}
    pages = [name for name in store.folder.scan(f"reports/{day}") if re.search(r"-[0-9a-f]{16}\.html$", name)]
    store.folder.delete([name for name in pages if name.rpartition("/")[2] not in current])

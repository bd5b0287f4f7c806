"""The three steps for one hotel. They run in worker processes, so they import little."""

from datetime import date
from statistics import fmean
from typing import Any

from daylake.fanout import Item

Record = dict[str, Any]
MEASURES = ("page_views", "bookings", "revenue")


def activity(item: Item) -> Record:
    """Collects the hotel's day, and the recent weeks before it."""
    # With nullable types, counts stay whole and what is unknown becomes None.
    rows = item.data.convert_dtypes().to_dict("list")
    return {
        "name": rows["name"][0] or ("No hotel named" if item.id == "(none)" else item.id),
        "look": {name: rows[name][0] for name in ("currency", "is_sample")},
        "days": [str(day)[:10] for day in rows["day"]],
        "sessions": rows["sessions"][-1],
        **{measure: rows[measure] for measure in MEASURES},
    }


def figures(item: Item) -> Record:
    """Computes the day's figures, and their trend against the same weekday of the last four weeks."""
    data = item.data
    alike = [
        at
        for at, day in enumerate(data["days"][:-1])
        if date.fromisoformat(day).weekday() == item.day.weekday()
    ]
    trends, weeks = {}, {}
    for measure in MEASURES:
        today = data[measure][-1]
        known = [float(data[measure][at]) for at in alike if data[measure][at] is not None]
        usual = fmean(known) if known else 0
        trends[measure] = float(today) / usual - 1 if usual and today is not None else None
        weeks[measure] = len(known)
    return {
        "hotel_name": data["name"],
        **{measure: data[measure][-1] for measure in MEASURES},
        "sessions": data["sessions"],
        "conversion": data["bookings"][-1] / data["sessions"] if data["sessions"] else None,
        "trends": trends,
        "look": data["look"],
        "weeks": weeks,
        "history": {measure: dict(zip(data["days"], data[measure], strict=True)) for measure in MEASURES[:2]},
    }


def page(item: Item) -> Record:
    """Publishes the hotel's report as one self-contained HTML file."""
    from ikyu_etl.reports.pages import draw_bars, write_page

    record, path = dict(item.data), item.path(".html")
    charts = [
        draw_bars(
            measure.replace("_", " ").capitalize(), {date.fromisoformat(day): n for day, n in points.items()}
        )
        for measure, points in record.pop("history").items()
    ]
    write_page(
        path, "hotel.html", day=item.day, id=item.id, hotel=record, charts=charts, **record.pop("look")
    )
    return record | {"file": path.name}

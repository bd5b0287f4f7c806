"""Noticing that data has not arrived, or that far less of it has."""

from collections.abc import Mapping
from datetime import date, timedelta
from statistics import median

from daylake.tables.days import DAY, Window

GRACE = timedelta(hours=8)
"""A day's data is due this long after the day ends."""
COLLAPSE = 0.25
"""The share of the usual volume below which a day has collapsed."""


def describe_gap(name: str, rows: Mapping[date, int], due: date, quiet_days: int) -> str | None:
    """Return a message if the rows up to the day `due` have stopped or collapsed, and otherwise None.

    Up to `quiet_days` days in a row may have no rows or very few, as when a market is closed. One more is a
    fault.
    """
    recent = Window(due - quiet_days * DAY, due)
    earlier = sorted(day for day in rows if day < recent.first)
    best = max(rows.get(day, 0) for day in recent)
    if earlier and not best:
        return f"No rows of {name} have arrived for the days after {earlier[-1]}."
    usual = [rows[day] for day in earlier[-28:]]
    if len(usual) >= 5 and best < COLLAPSE * median(usual):
        return (
            f"The volume of {name} has collapsed: {best:,} rows a day on "
            f"{recent}, where {median(usual):,.0f} is usual."
        )
    return None

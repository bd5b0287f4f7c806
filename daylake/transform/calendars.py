"""A schema's days: its partitions, and how far its data goes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from daylake.settings import DailySection
from daylake.tables.days import DAY, NO_DAYS, Window, enclose


@dataclass(frozen=True)
class Calendar:
    """A schema's daily partitions, and the part of them that has data."""

    partitions: Window
    data: Window
    """The partitions up to the last day that any source has rows for."""
    timezone: str = "UTC"
    end: date | None = None
    """The last partition there will ever be, if there is one."""


def lay_out(options: DailySection, span: Window | None, today: date, fixed: Window | None = None) -> Calendar:
    """Return a pipeline's calendar, from its settings and the days that its data covers.

    `span` runs from the first to the last day of the sources' rows. A sample gives `fixed` days instead.
    """
    span, end = fixed or span, min(options.end or date.max, fixed.last if fixed else date.max)
    last = min(end, today - DAY)
    partitions = Window(min(options.start or (span.first if span else last), last), last)
    data = partitions & Window(date.min, span.last) if span else NO_DAYS
    return Calendar(partitions, data, options.timezone, None if end == date.max else end)


def join_calendars(calendars: Sequence[Calendar]) -> Calendar:
    """Return the calendar of a schema that reads from schemas with these calendars.

    It takes the time zone of the first.
    """
    known = [calendar for calendar in calendars if calendar.data] or calendars[:1]
    ends = [calendar.end for calendar in calendars if calendar.end]
    return Calendar(
        enclose(calendar.partitions for calendar in known) or NO_DAYS,
        enclose(calendar.data for calendar in known) or NO_DAYS,
        calendars[0].timezone,
        max(ends) if len(ends) == len(calendars) else None,
    )

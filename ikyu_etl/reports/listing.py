"""Which days to report, and reading a day's data once for all its hotels."""

from collections.abc import Iterable
from datetime import date
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from daylake import DaylakeError
from daylake.tables import DAY, Window, literal, render
from daylake.transform import LakeState
from ikyu_etl.reports.tables import HOTEL_DAILY, RECENT_DAYS
from ikyu_etl.tables import HOTEL_BOOKINGS, SESSIONS, WAREHOUSE_ACCESS_LOG

if TYPE_CHECKING:
    import pandas as pd

QUERY = Path(__file__).with_name("sql") / "activity.sql"
ACTIVITY = (WAREHOUSE_ACCESS_LOG.name, HOTEL_BOOKINGS.name)


def _find_lacking(state: LakeState, day: date) -> tuple[str, date] | None:
    """The trend does without earlier days that were never built, but the day's own figures cannot."""
    first_day = state.calendars["ikyu"].partitions.first
    needed = [*((source.table, day) for source in HOTEL_DAILY.inputs), (SESSIONS.name, day - DAY)]
    return next(
        ((name, one) for name, one in needed if one >= first_day and one not in state.ledger(name).days), None
    )


def find_versions(state: LakeState, settings: str, latest: int, listed: Iterable[date]) -> dict[date, str]:
    """The latest days with data and those listed before, each with a fingerprint of what it reads."""
    first_day, recipe = state.calendars["ikyu"].partitions.first, [QUERY.read_text("utf-8"), settings]
    filled = sorted({day for name in ACTIVITY for day in state.ledger(name).filled})
    versions = {}
    for day in {*filled[-latest:], *listed}:
        if not _find_lacking(state, day):
            contents = [
                state.ledger(i.table).content_in(i.window(day, first_day)) for i in HOTEL_DAILY.inputs
            ]
            versions[day] = blake2b(repr([recipe, contents]).encode(), digest_size=8).hexdigest()
    return versions


def read_activity(state: LakeState, hotel_pattern: str, day: date, memory_mb: int) -> "pd.DataFrame":
    from daylake.engines import connect, to_frame

    if lacking := _find_lacking(state, day):
        raise DaylakeError(f"The reports of {day} need {lacking[0]} for {lacking[1]}, which was never built.")
    first_day = state.calendars["ikyu"].partitions.first
    recent = Window(day - RECENT_DAYS * DAY, day)
    known = [one for one in recent if all(one in state.ledger(name).days for name in ACTIVITY)]
    files = {i.table: state.files(i.table, [i.window(day, first_day)]) for i in HOTEL_DAILY.inputs}
    with connect(files, memory_mb) as connection:
        connection.execute(
            f"create table days as select unnest([{', '.join(map(literal, known))}]::date[]) as day"
        )
        query = render(QUERY.read_text("utf-8"), {"day": day, "hotel_pattern": hotel_pattern})
        return to_frame(connection.sql(query))

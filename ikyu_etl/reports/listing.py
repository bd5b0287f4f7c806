"""Which days to report, and reading a day's data once for all its hotels."""

from collections.abc import Iterable
from datetime import date, timedelta
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from daylake import DaylakeError
from daylake.tables import Window
from daylake.transform import LakeState
from ikyu_etl.reports.closing import HOTEL_DAILY

if TYPE_CHECKING:
    import pandas as pd

QUERY = Path(__file__).with_name("sql") / "activity.sql"
ACTIVITY = ("ikyu.warehouse_access_log", "ikyu.hotel_bookings")
RECENT_DAYS = 28
DAYS = """
    create table days as
    select day, day in ?::date[] as has_log, day in ?::date[] as has_bookings
    from unnest(?::date[]) as days(day)
"""


def _find_windows(state: LakeState, day: date) -> dict[str, Window]:
    """Return the days that the model reads for this one, and of the activity the recent weeks too."""
    first_day = state.calendars["ikyu"].partitions.first
    windows = {one.table: one.window(day, first_day) for one in state.graph.find(HOTEL_DAILY).inputs}
    return windows | dict.fromkeys(ACTIVITY, Window(day - timedelta(RECENT_DAYS), day))


def _find_lacking(state: LakeState, day: date) -> tuple[str, date] | None:
    """The trend does without earlier days that were never built, but the day's own figures cannot."""
    first_day = state.calendars["ikyu"].partitions.first
    needed = [*((name, day) for name in _find_windows(state, day)), ("ikyu.sessions", day - timedelta(1))]
    dated = [(name, one) for name, one in needed if one >= first_day and name.startswith("ikyu.")]
    return next(((name, one) for name, one in dated if one not in state.ledger(name).days), None)


def find_versions(state: LakeState, settings: str, latest: int, listed: Iterable[date]) -> dict[date, str]:
    """Return the latest days with data and those listed before, each with a fingerprint of what it reads."""
    if HOTEL_DAILY not in state.graph.tables:
        return {}
    recipe = [QUERY.read_text("utf-8"), state.graph.find(HOTEL_DAILY).sql, settings]
    filled = sorted({day for name in ACTIVITY for day in state.ledger(name).filled})
    versions = {}
    for day in {*filled[-latest:], *listed}:
        if not _find_lacking(state, day):
            contents = [
                state.ledger(name).content_in(days) for name, days in _find_windows(state, day).items()
            ]
            versions[day] = blake2b(repr([recipe, contents]).encode(), digest_size=8).hexdigest()
    return versions


def read_activity(state: LakeState, day: date, memory_mb: int) -> "pd.DataFrame":
    """Return the model's figures of the recent weeks, for each hotel that has any on this day."""
    from daylake.engines import DuckDBEngine

    if lacking := _find_lacking(state, day):
        raise DaylakeError(f"The reports of {day} need {lacking[0]} for {lacking[1]}, which was never built.")
    windows = _find_windows(state, day)
    log, bookings = map(state.ledger, ACTIVITY)
    recent = [one for one in windows[ACTIVITY[0]] if one >= state.calendars["ikyu"].partitions.first]
    files = {name: state.files(name, [days]) for name, days in windows.items()}
    with DuckDBEngine.connect(files, memory_mb) as connection:
        connection.execute(DAYS, [log.filled, list(bookings.days), recent])
        connection.execute(f"create table figures as {state.graph.find(HOTEL_DAILY).sql}")
        rows = connection.sql(QUERY.read_text("utf-8"), params={"day": day}).to_arrow_table()
    # By way of Arrow, money stays exact.
    frame: pd.DataFrame = rows.to_pandas(date_as_object=False)
    return frame

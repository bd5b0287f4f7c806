"""Which days to report, and reading a day's data once for all its hotels."""

from collections.abc import Iterable, Mapping
from datetime import date
from hashlib import blake2b
from pathlib import Path
from typing import TYPE_CHECKING

from daylake.days import SAME_DAY, AllEarlier, Nearby
from daylake.errors import DaylakeError
from daylake.ledger import Ledger
from daylake.sql import literal, render
from daylake.tables import Input, Table
from ikyu_etl.pipeline import Ikyu
from ikyu_etl.tables import HOTEL_BOOKINGS, HOTELS, SESSIONS, WAREHOUSE_ACCESS_LOG

if TYPE_CHECKING:
    import pandas as pd

RECENT = Nearby(before=28)
INPUTS = (
    Input(WAREHOUSE_ACCESS_LOG, RECENT),
    Input(HOTEL_BOOKINGS, RECENT),
    Input(SESSIONS, Nearby(before=1)),
    Input(HOTELS, AllEarlier()),
)
QUERY = Path(__file__).with_name("sql") / "activity.sql"


def _find_lacking(day: date, first_day: date, ledgers: Mapping[Table, Ledger]) -> tuple[Table, date] | None:
    """The trend does without earlier days that were never built, but the day's own figures cannot."""
    for source in INPUTS:
        for needed in (source.reach if source.table is SESSIONS else SAME_DAY).of(day, first_day):
            if needed >= first_day and needed not in ledgers[source.table].days:
                return source.table, needed
    return None


def find_versions(ikyu: Ikyu, latest: int, listed: Iterable[date]) -> dict[date, str]:
    """The latest days with data and those listed before, each with a fingerprint of what it reads."""
    ledgers = {source.table: ikyu.store.snapshot(source.table).ledger for source in INPUTS}
    first_day = ikyu.calendar().partitions.first
    recipe = [QUERY.read_text("utf-8"), ikyu.options.hotel_pattern]
    filled = sorted({*ledgers[WAREHOUSE_ACCESS_LOG].filled, *ledgers[HOTEL_BOOKINGS].filled})
    versions = {}
    for day in {*filled[-latest:], *listed}:
        if not _find_lacking(day, first_day, ledgers):
            contents = [
                ledgers[source.table].content_in(source.reach.of(day, first_day)) for source in INPUTS
            ]
            versions[day] = blake2b(repr([recipe, contents]).encode(), digest_size=8).hexdigest()
    return versions


def read_activity(ikyu: Ikyu, day: date) -> "pd.DataFrame":
    from daylake.query import connect, to_frame

    first_day = ikyu.calendar().partitions.first
    snapshots = {source.table: ikyu.store.snapshot(source.table) for source in INPUTS}
    ledgers = {table: snapshot.ledger for table, snapshot in snapshots.items()}
    if lacking := _find_lacking(day, first_day, ledgers):
        raise DaylakeError(
            f"The reports of {day} need {lacking[0].name} for {lacking[1]}, which was never built."
        )
    known = [d for d in RECENT.of(day, first_day) if all(d in ledgers[i.table].days for i in INPUTS[:2])]
    rows = {i.table.name: snapshots[i.table].rows([i.reach.of(day, first_day)]) for i in INPUTS}
    with connect(rows, ikyu.settings.memory_mb) as connection:
        connection.execute(f"create table days as select unnest([{', '.join(map(literal, known))}]) as day")
        return to_frame(
            connection.sql(render(QUERY, {"day": day, "hotel_pattern": ikyu.options.hotel_pattern}))
        )

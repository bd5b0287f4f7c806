"""The table that closes a day of reports."""

from daylake import Column, Input, Table
from ikyu_etl.landed import MONEY
from ikyu_etl.tables import HOTEL_BOOKINGS, HOTELS, SESSIONS, WAREHOUSE_ACCESS_LOG

RECENT_DAYS = 28

HOTEL_DAILY = Table(
    "reports.hotel_daily",
    "Each hotel's day: views by the event's day, confirmed bookings by the day booked.",
    (
        Column("day", "date", "The day reported.", required=True),
        Column("hotel_id", "string", "The hotel; `(none)` for bookings that name none.", required=True),
        Column("page_views", "long", "Views of the hotel's pages.", required=True),
        Column("sessions", "long", "The sessions that those views belong to.", required=True),
        Column("bookings", "long", "Confirmed bookings.", required=True),
        Column("revenue", MONEY, "Their total price.", required=True),
        Column("hotel_name", "string", "Null for a hotel that is not in the database."),
    ),
    day="day",
    key=("day", "hotel_id"),
    files_by="month",
    inputs=(
        Input(WAREHOUSE_ACCESS_LOG.name, before=RECENT_DAYS),
        Input(HOTEL_BOOKINGS.name, before=RECENT_DAYS),
        Input(SESSIONS.name, before=1),
        Input(HOTELS.name, before=None),
    ),
)

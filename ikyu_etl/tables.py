"""The ikyu tables that are assets.

No build checks their windows, which would cost a full rebuild. The test suite runs that check instead.
"""

import re
from pathlib import Path

from daylake import Audit, Column, Input, Table
from ikyu_etl.landed import LANDED_BOOKINGS, LANDED_EVENTS, LANDED_HOTELS, LANDED_USERS, MONEY, USER_KEY


def read_sql(name: str) -> str:
    """`{{ other }}` in a file stands for the query of that name."""
    sql = Path(__file__).with_name("sql").joinpath(f"{name}.sql").read_text("utf-8")
    return re.sub(r"\{\{ (\w+) \}\}", lambda found: f"\n{read_sql(found[1])}", sql)


HOTELS = Table(
    "ikyu.hotels",
    "Each hotel as it is now, filed under the day it was created.",
    LANDED_HOTELS.columns,
    day="day",
    key=("hotel_id",),
    files_by="month",
    sql=read_sql("hotels"),
    inputs=(Input(LANDED_HOTELS.name, backlog=True, checked=False),),
)

BOOKINGS = Table(
    "ikyu.bookings",
    "Each booking as it is now, filed under the day it was booked.",
    LANDED_BOOKINGS.columns,
    day="day",
    key=("booking_id",),
    files_by="month",
    sql=read_sql("bookings"),
    inputs=(Input(LANDED_BOOKINGS.name, checked=False),),
)

USERS = Table(
    "ikyu.users",
    "Each user as a hashed key, filed under the day of sign-up. Name, e-mail and phone are never read.",
    LANDED_USERS.columns,
    day="day",
    key=("user_key",),
    files_by="month",
    sql=read_sql("users"),
    inputs=(Input(LANDED_USERS.name, backlog=True, checked=False),),
)

ACCESS_LOG = Table(
    "ikyu.access_log",
    "One row for each request, with ids and addresses hashed and its text masked.",
    LANDED_EVENTS.columns[:-1],
    day="day",
    sql=read_sql("access_log"),
    inputs=(Input(LANDED_EVENTS.name, checked=False),),
    tallies=LANDED_EVENTS.tallies,
)

HOTEL_ATTRIBUTES = (
    Column("hotel_name", "string", "The hotel's name."),
    Column("hotel_area", "string", "Where the hotel is."),
)

HOTEL_BOOKINGS = Table(
    "ikyu.hotel_bookings",
    "Each booking with its hotel.",
    (
        *BOOKINGS.columns[:-2],
        *HOTEL_ATTRIBUTES,
        Column("hotel_is_known", "boolean", "Whether the hotel existed on the day booked.", required=True),
        *BOOKINGS.pick("source_status"),
    ),
    day="day",
    key=("booking_id",),
    files_by="month",
    sql=read_sql("hotel_bookings"),
    inputs=(Input(BOOKINGS.name, checked=False), Input(HOTELS.name, before=None, checked=False)),
    audits=(
        Audit(
            "all_bookings",
            "Each day has its bookings and their prices.",
            read_sql("audits/hotel_bookings"),
        ),
        Audit(
            "known_hotels",
            "Every booking's hotel is in the hotels table. Bookings that fail keep their revenue.",
            "select day from staged where not hotel_is_known",
            blocking=False,
        ),
    ),
)

USER_ATTRIBUTES = (
    Column(
        "age_band", "string", "Such as `30-39`, as of the user's day in `masked_users`.", personal="coarsened"
    ),
    *USERS.pick("gender", "prefecture"),
)

MASKED_USERS = Table(
    "ikyu.masked_users",
    "Each user with the date of birth coarsened to an age band.",
    (*USERS.pick("day", "user_key"), *USER_ATTRIBUTES),
    day="day",
    key=("user_key",),
    files_by="month",
    sql=read_sql("masked_users"),
    inputs=(Input(USERS.name, checked=False),),
)

WAREHOUSE_ACCESS_LOG = Table(
    "ikyu.warehouse_access_log",
    "The access log in the warehouse, where sessions are computed.",
    ACCESS_LOG.columns,
    day="day",
    sql=read_sql("warehouse_access_log"),
    inputs=(Input(ACCESS_LOG.name, checked=False),),
)

PAGE_VIEWS = Column("page_views", "long", "The session's successful requests for pages.", required=True)
VISIT = (
    Column("started_at", "timestamp", "The first page view."),
    Column("ended_at", "timestamp", "The last page view."),
    Column("duration_seconds", "long", "From the first page view to the last."),
    Column("landing_page", "string", "The first page.", personal="sensitive"),
    Column("exit_page", "string", "The last page.", personal="sensitive"),
    Column("referrer_source", "string", "`campaign`, `search`, `social`, `referral` or `direct`."),
    *ACCESS_LOG.pick("referrer_host", "device"),
    Column("is_bot", "boolean", "Whether the user agent is a robot's."),
    Column("hotels_viewed", "long", "How many different hotels' pages were viewed."),
    Column(
        "channel",
        "string",
        "`direct`, `organic_search`, `paid_search`, `email`, `social`, `referral` or `other`.",
    ),
    *(
        Column(f"utm_{name}", "string", f"The landing page's `utm_{name}`.", personal="sensitive")
        for name in ("source", "medium", "campaign")
    ),
)

SESSIONS = Table(
    "ikyu.sessions",
    "One visitor's page views with no gap longer than the setting. A session runs through one midnight.",
    (
        Column("day", "date", "The day the session starts.", required=True),
        Column("session_id", "string", "The visitor's key and the start.", required=True, personal="hashed"),
        *ACCESS_LOG.pick("visitor_key", "user_key"),
        PAGE_VIEWS,
        *VISIT,
        Column("next_day_page_views", "long", "Those of the page views that came after midnight."),
    ),
    day="day",
    key=("session_id",),
    key_fixes_day=True,
    sql=read_sql("sessions"),
    inputs=(Input(WAREHOUSE_ACCESS_LOG.name, before=2, after=1, checked=False),),
    audits=(
        Audit("all_page_views", "The sessions hold each day's page views.", read_sql("audits/sessions")),
    ),
    totals=("page_views",),
)

SESSION_USERS = Table(
    "ikyu.session_users",
    "Each session with its user's masked attributes.",
    (*SESSIONS.columns[:-1], *USER_ATTRIBUTES),
    day="day",
    key=("session_id",),
    key_fixes_day=True,
    sql=read_sql("session_users"),
    # A visitor can sign up after midnight, in a session of the day before.
    inputs=(
        Input(SESSIONS.name, checked=False),
        Input(MASKED_USERS.name, before=None, after=1, checked=False),
    ),
    audits=(
        Audit("all_page_views", "Each day has its sessions' page views.", read_sql("audits/session_users")),
    ),
)

SESSION_FACTS = Table(
    "ikyu.session_facts",
    "A row for each confirmed booking, and for each person's session that has none. A session's page views "
    "stand on its first booking's row.",
    (
        Column(
            "day", "date", "The day the session starts, or the day booked if there is none.", required=True
        ),
        Column("session_id", "string", "Null for a booking with no session.", personal="hashed"),
        USER_KEY,
        PAGE_VIEWS,
        Column("bookings", "long", "1 on a booking's row, else 0.", required=True),
        Column("revenue", MONEY, "Its price.", required=True),
        Column("converted", "boolean", "Whether the session has a booking. Null on all but its first row."),
        Column("booking_id", "string", "The confirmed booking."),
        Column("hotel_id", "string", "That booking's hotel."),
        *HOTEL_ATTRIBUTES,
        *USER_ATTRIBUTES,
        *VISIT,
    ),
    day="day",
    sql=read_sql("session_facts"),
    inputs=(
        Input(SESSION_USERS.name, before=2, after=2, checked=False),
        Input(HOTEL_BOOKINGS.name, before=2, after=2, checked=False),
    ),
    audits=(
        Audit(
            "totals_match_inputs",
            "Each day's revenue, bookings and page views equal those of the input rows attributed to it.",
            read_sql("audits/session_facts"),
        ),
    ),
)

DWH = Table(
    "ikyu.dwh",
    "The table for analysts: sessions and bookings with hotel and masked user attributes.",
    SESSION_FACTS.columns,
    day="day",
    sql=read_sql("dwh"),
    inputs=(Input(SESSION_FACTS.name, checked=False),),
    audits=(
        Audit(
            "totals_match_inputs",
            "Each day's revenue, bookings and page views equal those of the session facts.",
            read_sql("audits/dwh"),
        ),
    ),
    totals=("page_views", "bookings", "revenue"),
)

DAILY = Table(
    "ikyu.daily",
    "Each day's traffic and sales by channel, without robots.",
    (
        Column(
            "day", "date", "The day the sessions start, or the day booked if there is none.", required=True
        ),
        Column("channel", "string", "As in the sessions. Null for bookings with no session."),
        Column("sessions", "long", "Sessions.", required=True),
        Column("visitors", "long", "Different visitors. One may count in several channels.", required=True),
        Column("page_views", "long", "Page views.", required=True),
        Column("conversion_rate", "double", "The share of the sessions that have a confirmed booking."),
        Column("bookings", "long", "Confirmed bookings.", required=True),
        Column(
            "cancellations", "long", "Bookings that were made then, and are cancelled now.", required=True
        ),
        Column("revenue", MONEY, "The price of the confirmed bookings.", required=True),
    ),
    day="day",
    files_by="month",
    sql=read_sql("daily"),
    inputs=(Input(DWH.name, checked=False), *SESSION_FACTS.inputs),
)

BUILT = (
    *(HOTELS, BOOKINGS, USERS, ACCESS_LOG, HOTEL_BOOKINGS, MASKED_USERS, WAREHOUSE_ACCESS_LOG),
    *(SESSIONS, SESSION_USERS, SESSION_FACTS, DWH, DAILY),
)

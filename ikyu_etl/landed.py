"""The tables that the readers write: typed and masked source rows, whatever their day."""

from daylake import Column, Table

MONEY = "decimal(18,4)"

USER_KEY = Column("user_key", "string", "A keyed hash of the user's id.", personal="hashed")

LANDED_HOTELS = Table(
    "ikyu.landed_hotels",
    "The hotels in the database.",
    (
        Column("day", "date", "The day it was created; the first day for older ones.", required=True),
        Column("hotel_id", "string", "The hotel's id.", required=True),
        Column("name", "string", "The hotel's name."),
        Column("area", "string", "Where it is."),
        Column("created_at", "timestamp", "When the source row was created."),
        Column("updated_at", "timestamp", "When the source row last changed."),
    ),
    day="day",
    key=("hotel_id",),
    files_by="month",
)

LANDED_USERS = Table(
    "ikyu.landed_users",
    "The users in the database, without name, e-mail or phone.",
    (
        *LANDED_HOTELS.pick("day"),
        Column("user_key", "string", USER_KEY.description, required=True, personal="hashed"),
        Column("birth_date", "date", "The date of birth.", personal="sensitive"),
        Column("gender", "string", "As the source has it.", personal="coarsened"),
        Column("prefecture", "string", "Where the user lives.", personal="coarsened"),
        *LANDED_HOTELS.pick("created_at", "updated_at"),
    ),
    day="day",
    key=("user_key",),
    files_by="month",
)

LANDED_BOOKINGS = Table(
    "ikyu.landed_bookings",
    "The bookings in the database.",
    (
        Column("day", "date", "The day booked.", required=True),
        Column("booking_id", "string", "The booking's id.", required=True),
        Column("hotel_id", "string", "The hotel booked."),
        USER_KEY,
        Column("booked_at", "timestamp", "When it was booked.", required=True),
        Column("checkin_date", "date", "The first night."),
        Column("checkout_date", "date", "The day of leaving."),
        Column("guests", "long", "How many stay."),
        Column("total_price", MONEY, "The price of the whole stay.", required=True),
        Column("status", "string", "`confirmed`, which earns, `cancelled` or `pending`.", required=True),
        *LANDED_HOTELS.pick("updated_at"),
        Column("source_status", "string", "The status as the source has it now."),
    ),
    day="day",
    key=("booking_id",),
    files_by="month",
)

LOG = Column("log", "string", "Identifies the log, whatever its file is called now.", required=True)

LANDED_EVENTS = Table(
    "ikyu.landed_events",
    "The accepted lines of every access log.",
    (
        Column("day", "date", "The day of the event's own time.", required=True),
        Column("time", "timestamp", "When it was requested.", required=True),
        Column(
            "visitor_key", "string", "A keyed hash of the visitor's id. Null once erased.", personal="hashed"
        ),
        USER_KEY,
        Column("address_key", "string", "A keyed hash of the IP address.", personal="hashed"),
        Column("page", "string", "The URL's path, masked.", personal="sensitive"),
        Column("query", "string", "The allowed parameters of the URL's query.", personal="sensitive"),
        Column("referrer_host", "string", "The host that linked to the page.", personal="sensitive"),
        Column("user_agent", "string", "The browser or robot.", personal="sensitive"),
        Column("status", "long", "The HTTP status."),
        LOG,
        Column("line", "long", "The line in that log, counted from 1.", required=True),
        Column("tiebreak", "long", "Its last 12 bits order events of one instant and line in several logs."),
        Column("method", "string", "Such as `GET`, if the log has it."),
        Column("host", "string", "The host that was asked, if the log has it.", personal="sensitive"),
        Column("kind", "string", "`page`, `file`, `redirect`, `error`, `other`, or `erased`.", required=True),
        Column(
            "is_bot",
            "boolean",
            "Whether the user agent is a robot's, monitor's or feed reader's.",
            required=True,
        ),
        Column("device", "string", "`mobile`, `tablet`, `desktop`, `bot` or `unknown`."),
        Column("event_key", "string", "A keyed hash of the event's id, if the log has one."),
    ),
    day="day",
    tallies={
        "page views": "kind = 'page' and not is_bot",
        "files": "kind = 'file' and not is_bot",
        "errors": "kind = 'error' and not is_bot",
        "by robots": "is_bot",
        "pages by robots": "kind = 'page' and is_bot",
    },
)


REJECTED = Table.of_rejects("ikyu", LOG)

"""A hotel site's sources as plain records, and the tables that they must give, in plain Python."""

import hmac
import json
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import sqlalchemy as sa

BROWSER = (
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Safari/537.36"
)
KEY = "a key for the tests only"
SESSIONS = "select day, visitor_key, user_key, started_at, ended_at, page_views from ikyu.sessions"
DWH = """
    select dwh.day, visitor_key, dwh.started_at, dwh.user_key, dwh.page_views, bookings, revenue, hotel_id
    from ikyu.dwh left join ikyu.sessions using (session_id)
"""
TOTALS = "select sum(page_views), sum(bookings), sum(revenue) from ikyu.dwh"

TABLES = sa.MetaData()
_STAMPS = [("created_at", sa.DateTime), ("updated_at", sa.DateTime)]
for _name, _columns in {
    "hotels": [("hotel_id", sa.Text), ("name", sa.Text), ("area", sa.Text), *_STAMPS],
    "users": [
        *((n, sa.Text) for n in ("user_id", "name", "email", "phone", "gender", "prefecture")),
        ("birth_date", sa.Date),
        *_STAMPS,
    ],
    "bookings": [
        *((n, sa.Text) for n in ("booking_id", "hotel_id", "user_id", "status", "booked_at")),
        *[("checkin_date", sa.Date), ("checkout_date", sa.Date), ("guests", sa.Integer)],
        *[("total_price", sa.Numeric(12, 2)), ("updated_at", sa.DateTime)],
    ],
}.items():
    sa.Table(_name, TABLES, *(sa.Column(*column) for column in _columns))


class Event(NamedTuple):
    time: datetime
    visitor: str
    user: str | None = None
    path: str = "/"

    def line(self, **more):
        fields = {
            "time": self.time.isoformat(),
            "visitor_id": self.visitor,
            "user_id": self.user,
            "path": self.path,
        }
        return json.dumps(fields | more, ensure_ascii=False) + "\n"


class Booking(NamedTuple):
    booking_id: str
    user_id: str | None
    booked_at: datetime
    total_price: int = 100
    hotel_id: str = "h1"
    status: str = "confirmed"


def at(text):
    """A time in Tokyo in 2021."""
    return datetime.fromisoformat(f"2021-{text}+09:00")


def write_database(
    url, bookings=(), hotels=({"hotel_id": "h1", "name": "月見荘"},), users=({"user_id": "u1"},)
):
    engine = sa.create_engine(url, poolclass=sa.NullPool)
    booked = [booking._asdict() | {"booked_at": booking.booked_at.isoformat()} for booking in bookings]
    with engine.begin() as connection:
        TABLES.drop_all(connection)
        TABLES.create_all(connection)
        for name, rows in {"hotels": hotels, "users": users, "bookings": booked}.items():
            for row in rows:
                connection.execute(TABLES.tables[name].insert(), row)
        if engine.name == "postgresql":
            connection.exec_driver_sql(
                "alter table bookings alter booked_at type timestamptz using booked_at::timestamptz"
            )


def use_site(lake, events=(), bookings=(), **rows):
    lake.set(ikyu__database="sqlite:///site.db", ikyu__logs="logs", ikyu__masking_key=KEY)
    lake.write("logs/access.log", "".join(event.line() for event in events))
    write_database("sqlite:///site.db", bookings, **rows)


def key(kind, value):
    return value and hmac.new(KEY.encode(), f"{kind}:{value}".encode(), "sha256").hexdigest()[:32]


def instant(time):
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def in_order(rows):
    return sorted(rows, key=repr)


def reference(events, bookings, zone, gap=timedelta(minutes=30)):
    """The rows of the queries `SESSIONS` and `DWH`."""

    def day(time):
        return time.astimezone(zone).date()

    groups, last = defaultdict(list), None
    views = [e for e in events if not e.path.endswith((".css", ".png"))]
    for event in sorted(views, key=lambda event: (event.visitor, event.time)):
        if not last or last.visitor != event.visitor or event.time - last.time > gap:
            began = event.time
        groups[
            event.visitor, began, day(event.time) if (day(event.time) - day(began)).days > 1 else None
        ].append(event)
        last = event
    sessions = []
    for group in groups.values():
        logins = sorted((event.time, key("user", event.user)) for event in group if event.user)
        user = logins[0][1] if logins else None
        sessions.append((key("visitor", group[0].visitor), user, group[0].time, group[-1].time, len(group)))

    owned, dwh = defaultdict(list), []
    for b in sorted(
        (b for b in bookings if b.status == "confirmed"), key=lambda b: (b.booked_at, b.booking_id)
    ):
        around = [
            s
            for s in sessions
            if s[1] and s[1] == key("user", b.user_id) and s[2] <= b.booked_at <= s[3] + gap
        ]
        if around:
            owned[max(sorted(around), key=lambda session: session[2])].append(b)
        else:
            dwh.append(
                (
                    str(day(b.booked_at)),
                    None,
                    None,
                    key("user", b.user_id),
                    0,
                    1,
                    float(b.total_price),
                    b.hotel_id,
                )
            )
    for session in sessions:
        (visitor, user, start, _, views), own = session, owned[session]
        for place, booking in enumerate(own or [None]):
            sold = (1, float(booking.total_price), booking.hotel_id) if booking else (0, 0.0, None)
            dwh.append((str(day(start)), visitor, instant(start), user, 0 if place else views, *sold))
    return in_order((str(day(s)), v, u, instant(s), instant(e), n) for v, u, s, e, n in sessions), in_order(
        dwh
    )


def read_tables(lake):
    return in_order(lake.rows(SESSIONS)), in_order(lake.rows(DWH))

"""What each of the three extracts must return, and how its rows are typed and judged."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from daylake import Column, DaylakeError, Table
from ikyu_etl.landed import LANDED_BOOKINGS, LANDED_HOTELS, LANDED_USERS, MONEY
from ikyu_etl.settings import Queries

# Hotels and users with no time of creation are older than any first day.
_CREATED = "coalesce(created_at_day, date '1900-01-01')"
_BAD_CREATION = {"created_at is not a time": "created_at_text is not null and created_at is null"}


def _read_date(name: str) -> str:
    """Return the SQL that reads a date as written, or else from a number of seconds or a Julian day."""
    return f"coalesce(try_cast({name}_text as date), {name}_day)"


@dataclass(frozen=True)
class Extract:
    """One query of the database, and how its rows become those of a landed table."""

    name: str
    landed: Table
    columns: tuple[str, ...]
    """All that is read. Other columns of a query are dropped as they arrive."""
    times: tuple[str, ...]
    typed: Mapping[str, str]
    """SQL for each landed column that is not just the text of its name."""
    faults: Mapping[str, str]
    """The reasons to reject a row, each with its condition."""
    label: str = "''"
    """SQL for the words that tell which row was rejected."""

    def load_query(self, queries: Queries) -> str:
        """Return the user's own query, or else one for the table of this name."""
        given: str | None = getattr(queries, self.name)
        if not given or not given.lower().endswith(".sql"):
            return given or f"select {', '.join(self.columns)} from {self.name}"
        path = Path(given).expanduser()
        if not path.is_file():
            raise DaylakeError(f"The setting ikyu.queries.{self.name} is {given}, but there is no such file.")
        return path.read_text("utf-8-sig")


EXTRACTS = (
    Extract(
        "hotels",
        LANDED_HOTELS,
        ("hotel_id", "name", "area", "created_at", "updated_at"),
        ("created_at", "updated_at"),
        {"day": _CREATED},
        {"has no hotel_id": "hotel_id is null", **_BAD_CREATION},
        "coalesce('hotel ' || hotel_id || ': ', '')",
    ),
    Extract(
        "bookings",
        LANDED_BOOKINGS,
        (
            *("booking_id", "hotel_id", "user_id", "booked_at", "checkin_date", "checkout_date"),
            *("guests", "total_price", "status", "updated_at"),
        ),
        ("booked_at", "updated_at", "checkin_date", "checkout_date"),
        {
            "day": "booked_at_day",
            "checkin_date": _read_date("checkin_date"),
            "checkout_date": _read_date("checkout_date"),
            "guests": "try_cast(guests as bigint)",
            "total_price": f"try_cast(total_price as {MONEY})",
        },
        {
            "has no booking_id": "booking_id is null",
            "booked_at is not a time": "booked_at is null",
            "booked_at is before 2000": "booked_at_is_early",
            "booked_at is in the future": "booked_at_is_future",
            "total_price is not a number": "total_price is null",
            "has no status": "source_status is null",
        },
        "coalesce('booking ' || booking_id || ': ', '')",
    ),
    Extract(
        "users",
        LANDED_USERS,
        ("user_id", "birth_date", "gender", "prefecture", "created_at", "updated_at"),
        ("created_at", "updated_at", "birth_date"),
        {"day": _CREATED, "birth_date": _read_date("birth_date")},
        {"has no user_id": "user_key is null", **_BAD_CREATION},
    ),
)


def list_extracts(queries: Queries) -> list[Extract]:
    """Return the three extracts. The bookings also get the further columns that the user's query names."""
    hotels, bookings, users = EXTRACTS
    if more := _find_further_columns(bookings, queries):
        columns = [Column(name, "string", "As your extract gives it.", personal="sensitive") for name in more]
        landed = replace(bookings.landed, columns=(*bookings.landed.columns, *columns))
        bookings = replace(bookings, landed=landed, columns=(*bookings.columns, *more))
    return [hotels, bookings, users]


def _find_further_columns(bookings: Extract, queries: Queries) -> list[str]:
    """Return the columns that the user's query of bookings names, beyond the standard ones.

    A `*` names none, so that it cannot bring a name or a phone number along.
    """
    if not queries.bookings:
        return []
    import sqlglot

    taken = {*bookings.columns, *bookings.landed.column_names, "period", "reason"}
    for dialect in ("postgres", "mysql", "tsql"):
        with suppress(sqlglot.errors.SqlglotError, DaylakeError):
            query = sqlglot.parse_one(bookings.load_query(queries), dialect=dialect)
            names = map(str.lower, query.named_selects if isinstance(query, sqlglot.exp.Query) else ())
            return [name for name in dict.fromkeys(names) if name.isidentifier() and name not in taken]
    return []

"""Checks that look across tables: the DWH against its sources, and bookings against users."""

from decimal import Decimal
from functools import partial
from typing import Any

from daylake import Check, Verdict
from daylake.tables import TableFiles
from daylake.transform import LakeState
from ikyu_etl.landed import LANDED_BOOKINGS, LANDED_EVENTS, LANDED_USERS

BOOKINGS, SESSIONS, DWH = "ikyu.bookings", "ikyu.sessions", "ikyu.dwh"


def declare_checks(memory_mb: int) -> list[Check]:
    """Return the checks, which run on published rows after each build."""
    return [
        Check(
            BOOKINGS,
            "known_users",
            "Every booking's user is in the users table. Bookings that fail keep their revenue.",
            partial(_check_users, memory_mb),
        ),
        Check(
            DWH,
            "reconciles_with_sources",
            "Over all days, revenue and bookings equal the source's confirmed bookings, "
            "and the sessions' page views equal the logs'.",
            partial(_check_totals, memory_mb),
            fails_run=True,
            compares_tables=True,
        ),
    ]


def _fetch(memory_mb: int, sql: str, *inputs: TableFiles) -> list[Any]:
    from daylake.engines import DuckDBEngine

    with DuckDBEngine.connect({files.table.name: files for files in inputs}, memory_mb) as connection:
        return connection.execute(sql).fetchall()


def _check_users(memory_mb: int, state: LakeState) -> Verdict:
    sql = """
        select day, count(*) from ikyu.bookings anti join ikyu.landed_users using (user_key)
        where user_key is not null group by day
    """
    found = dict(_fetch(memory_mb, sql, state.files(BOOKINGS), state.files(LANDED_USERS.name)))
    return Verdict.of_findings(BOOKINGS, "known_users", found)


def _check_totals(memory_mb: int, state: LakeState) -> Verdict:
    days, dwh = state.calendars["ikyu"].partitions, state.ledger(DWH)
    sql = """
        select count(*), coalesce(sum(total_price), 0) from ikyu.landed_bookings where status = 'confirmed'
    """
    ((bookings, revenue),) = _fetch(memory_mb, sql, state.files(LANDED_BOOKINGS.name, [days]))
    if not all(map(state.is_readable, (LANDED_EVENTS.name, SESSIONS))):
        return Verdict(True, "The tables are yet to be built with today's columns.")
    views = sum(
        state.ledger(LANDED_EVENTS.name).total(name, days) for name in ("page views", "pages by robots")
    )
    pairs = {
        "page_views": (state.ledger(SESSIONS).total("page_views", days), Decimal(views)),
        "bookings": (dwh.total("bookings", days), Decimal(bookings)),
        "revenue": (dwh.total("revenue", days), Decimal(revenue)),
    }
    figures = {
        name: f"{ours:,} in the {'sessions' if name == 'page_views' else 'DWH'}, {theirs:,} in the sources"
        for name, (ours, theirs) in pairs.items()
    }
    description = "; ".join(f"{name}: {text}" for name, text in figures.items())
    if all(ours == theirs for ours, theirs in pairs.values()):
        return Verdict(True, description, figures)
    return Verdict(False, f"ikyu.dwh does not add up. {description}.", figures)

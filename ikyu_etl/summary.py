"""What the command and the UI say of the site: where each row went, the kinds of request, and charts."""

from typing import Any

from daylake.tables import ALL_DAYS
from daylake.transform import LakeState, describe_rows
from ikyu_etl.landed import LANDED, LANDED_EVENTS, REJECTED
from ikyu_etl.logs.notes import read_notes

ACCESS_LOG = "ikyu.access_log"
CHART_DAYS = 365


def account_for_rows(state: LakeState) -> str:
    loaded = ("ikyu.hotels", "ikyu.bookings", "ikyu.users", ACCESS_LOG)
    published = sum(state.ledger(name).rows for name in loaded if name in state.graph.tables)
    landed = sum(state.ledger(table.name).rows for table in LANDED)
    notes, copies = read_notes(state.ledger(LANDED_EVENTS.name).notes), dict[str, list[int]]()
    for name, file in notes.files.items():
        lines = max(0, notes.tracked[name].rows - notes.logs[file.log].forgotten)
        copies.setdefault(file.log, []).append(lines)
    duplicates = sum(sum(counts) - max(counts) for counts in copies.values())
    duplicates += sum(log.repeats for log in notes.logs.values())
    return describe_rows(published, landed - published, state.ledger(REJECTED.name).rows, duplicates)


def describe_requests(state: LakeState) -> list[str]:
    if not state.ledger(ACCESS_LOG).rows or state.snapshot(ACCESS_LOG).is_reshaped:
        return []
    ledger = state.ledger(ACCESS_LOG)
    counts = {
        name: int(ledger.total(name, ALL_DAYS)) for name in ("page views", "files", "errors", "by robots")
    }
    counts["others"] = ledger.rows - sum(counts.values())
    return [f"{ledger.rows:,} requests = {' + '.join(f'{count:,} {name}' for name, count in counts.items())}"]


def draw_days(state: LakeState, memory_mb: int) -> dict[str, Any]:
    from daylake.engines import connect
    from daylake.transform import Chart

    query = f"""
        select coalesce(channel, 'no session'), day, sessions, revenue::double from daily
        where day > (select max(day) from daily) - {CHART_DAYS} order by all
    """
    with connect({"daily": state.files("ikyu.daily")}, memory_mb) as connection:
        rows = connection.sql(query).fetchall()
    charts = {}
    for at, name in enumerate(("sessions", "revenue") if rows else ()):
        lines: dict[str, dict[Any, float]] = {}
        for channel, day, *figures in rows:
            lines.setdefault(channel, {})[day] = figures[at]
        shown = {channel: points for channel, points in lines.items() if any(points.values())}
        if shown:
            charts[f"chart of {name}"] = Chart(f"{name.capitalize()} by channel", shown)
    return charts

"""Checks that look across tables: the DWH against its sources, and bookings against users."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Any

import dagster as dg

from daylake.audits import read_findings, write_question
from daylake.orchestration.checks import describe_findings
from daylake.orchestration.metadata import asset_key
from daylake.sql import within
from daylake.tables import Audit, Table
from ikyu_etl.landed import LANDED_BOOKINGS, LANDED_EVENTS, LANDED_USERS
from ikyu_etl.pipeline import Ikyu
from ikyu_etl.tables import BOOKINGS, DWH

KNOWN_USERS = Audit(
    "known_users",
    "Every booking's user is in the users table. Bookings that fail keep their revenue.",
    "select day from ikyu.bookings anti join ikyu.landed_users using (user_key) where user_key is not null",
    blocking=False,
)


def define_cross_checks(ikyu: Ikyu) -> dg.AssetChecksDefinition:
    users = dg.AssetCheckSpec(
        KNOWN_USERS.name, asset=asset_key(BOOKINGS), description=KNOWN_USERS.description
    )
    totals = dg.AssetCheckSpec(
        "reconciles_with_sources",
        asset=asset_key(DWH),
        description="Over all days, revenue and bookings equal the source's confirmed bookings, "
        "and page views equal the accepted log lines.",
    )

    @dg.multi_asset_check(name="ikyu_cross_checks", specs=[users, totals], can_subset=True)
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        if users.key in context.selected_asset_check_keys:
            yield _check_users(ikyu)
        if totals.key in context.selected_asset_check_keys:
            yield (result := _check_totals(ikyu, totals))
            if not result.passed and result.severity == dg.AssetCheckSeverity.ERROR:
                raise dg.Failure(result.description, allow_retries=False)

    return checks


def _fetch(ikyu: Ikyu, sql: str, *tables: Table) -> list[tuple[Any, ...]]:
    from daylake.query import connect

    with connect({table.name: ikyu.rows(table) for table in tables}, ikyu.settings.memory_mb) as connection:
        return connection.execute(sql).fetchall()


def _check_users(ikyu: Ikyu) -> dg.AssetCheckResult:
    question = write_question(KNOWN_USERS, {})
    return describe_findings(
        BOOKINGS, KNOWN_USERS, read_findings(_fetch(ikyu, question, BOOKINGS, LANDED_USERS), None)
    )


def _check_totals(ikyu: Ikyu, spec: dg.AssetCheckSpec) -> dg.AssetCheckResult:
    calendar = ikyu.calendar()
    days, dwh = calendar.partitions, ikyu.store.snapshot(DWH).ledger
    sql = f"""
        select count(*), coalesce(sum(total_price), 0) from ikyu.landed_bookings
        where status = 'confirmed' and {within("day", [days])}
    """
    ((bookings, revenue),) = _fetch(ikyu, sql, LANDED_BOOKINGS)
    views = ikyu.store.snapshot(LANDED_EVENTS).ledger.rows_in(days)
    expected = {"page_views": views, "bookings": bookings, "revenue": revenue}
    pairs = {name: (dwh.total(name, days), Decimal(total)) for name, total in expected.items()}
    figures = {
        name: f"{ours:,} in the DWH, {theirs:,} in the sources" for name, (ours, theirs) in pairs.items()
    }
    passed = all(ours == theirs for ours, theirs in pairs.values())
    found = None if passed else ikyu.find_outstanding()
    outstanding = found.clear + found.held_up if found else []
    if outstanding:
        description = f"Days are still missing or stale, from {outstanding[0].first}."
    else:
        description = "; ".join(f"{name}: {text}" for name, text in figures.items())
    return dg.AssetCheckResult(
        passed=passed,
        asset_key=spec.asset_key,
        check_name=spec.name,
        severity=dg.AssetCheckSeverity.WARN if outstanding else dg.AssetCheckSeverity.ERROR,
        description=description if passed or outstanding else f"ikyu.dwh does not add up. {description}.",
        metadata=figures,
    )

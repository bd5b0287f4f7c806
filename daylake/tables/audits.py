"""Audits: those that every declaration implies, their queries, and judging the results."""

from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import date
from typing import Any

from daylake.errors import AuditError
from daylake.tables.days import UNDATED, describe
from daylake.tables.declarations import Audit, Parameters, Table
from daylake.tables.sql import identifier, literal, render

Findings = Mapping[date, int]
"""How many bad rows an audit found on each day. Those that have no day are under `UNDATED`."""
Results = Mapping[str, Sequence[Sequence[Any]]]
"""By name, the rows that each query gave. The first column is a date."""


WINDOW_CHECK, FRESHNESS_CHECK = "declared_windows", "data_is_fresh"


def list_audits(table: Table) -> list[Audit]:
    """Return all of a table's audits: those that its required columns and key imply, then its own."""
    implied = []
    if required := [column.name for column in table.columns if column.required]:
        empty = " or ".join(f"{identifier(name)} is null" for name in required)
        query = f"select {table.day_sql} from staged where {empty}"
        implied.append(Audit("required_values", f"Every row has {', '.join(required)}.", query))
    if table.key:
        implied.append(_audit_key(table))
    return [*implied, *table.audits]


def _audit_key(table: Table) -> Audit:
    key, description = (
        ", ".join(map(identifier, table.key)),
        f"No two rows have the same {', '.join(table.key)}.",
    )
    if not table.moves_rows:
        query = f"select min({table.day_sql}) from staged group by {key} having count(*) > 1"
        return Audit("unique_key", description, query)
    name = ".".join(map(identifier, table.name.split(".")))
    same = " and ".join(f"a.{part} is not distinct from b.{part}" for part in map(identifier, table.key))
    query = f"""
        select {table.day_sql} from {name} as a
        join (select {key} from {name} group by {key} having count(*) > 1) as b on {same}
    """
    return Audit("unique_key", description, query, whole=True)


def require_working_audits(table: Table) -> None:
    """Raise if a blocking audit cannot run, since what cannot be checked has not passed."""
    for audit in table.audits:
        if audit.fault:
            message = f"{table.name} was not published: its audit {audit.name} is broken. {audit.fault}"
            raise AuditError(audit.name, message, ())


def write_audit_query(audit: Audit, parameters: Parameters) -> str:
    """Return a query that counts the audit's bad rows for each day."""
    bad_rows = f"({render(audit.sql, parameters)}) as bad (bad_day)"
    return f"select coalesce(bad_day, {literal(UNDATED)}), count(*) from {bad_rows} group by 1"


def read_findings(result: Sequence[Sequence[Any]], days: Container[date] | None = None) -> Findings:
    """Return the counts of bad rows by day, from the result of an audit's query.

    If `days` is given, other days are left out. Bad rows that have no day always count.
    """
    return {day: int(rows) for day, rows in result if days is None or day in days or day == UNDATED}


def judge(
    table: Table, audits: Iterable[Audit], results: Results, days: Container[date] | None
) -> dict[str, Findings]:
    """Raise on the first blocking audit that found a bad row on `days`. Return the others' findings."""
    warnings = {}
    for audit in audits:
        found = read_findings(results[audit.name], days)
        if found and audit.blocking:
            raise AuditError(
                audit.name,
                f"{table.name} was not published: the audit {audit.name} found {describe_findings(found)}. "
                f"It requires: {audit.description}",
                found,
            )
        if found:
            warnings[audit.name] = found
    return warnings


def describe_findings(found: Findings) -> str:
    """Return the findings in words, such as `3 bad rows on 2024-01-05`."""
    days = describe(set(found) - {UNDATED})
    return f"{sum(found.values()):,} bad rows" + (f" on {days}" if days else "")

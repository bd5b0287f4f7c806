"""Audits of staged rows: those that every declaration implies, and running them."""

from collections.abc import Container, Mapping
from datetime import date

from daylake.days import describe
from daylake.engines import Engine
from daylake.errors import AuditError
from daylake.sql import Parameters, identifier, render
from daylake.tables import Audit, Table

Findings = Mapping[date, int]
"""How many bad rows an audit found on each day."""


def list_audits(table: Table) -> list[Audit]:
    implied = []
    if required := [column.name for column in table.columns if column.required]:
        empty = " or ".join(f"{identifier(name)} is null" for name in required)
        implied.append(
            Audit(
                "required_values",
                f"Every row has {', '.join(required)}.",
                f"select {table.day_sql} from staged where {empty}",
            )
        )
    if table.key:
        key = ", ".join(map(identifier, table.key))
        implied.append(
            Audit(
                "unique_key",
                f"No two rows have the same {', '.join(table.key)}.",
                f"select min({table.day_sql}) from staged group by {key} having count(*) > 1",
            )
        )
    return [*implied, *table.audits]


def run_audit(engine: Engine, audit: Audit, days: Container[date] | None, parameters: Parameters) -> Findings:
    query = f"select bad_day, count(*) from ({render(audit.sql, parameters)}) as bad (bad_day) group by 1"
    return {day: rows for day, rows in engine.fetch(query) if days is None or day in days}


def enforce_audits(
    engine: Engine, table: Table, days: Container[date] | None, parameters: Parameters
) -> dict[date, dict[str, int]]:
    """Raise on the first blocking audit that finds a bad row. Return the others' findings by day."""
    warnings: dict[date, dict[str, int]] = {}
    for audit in list_audits(table):
        found = run_audit(engine, audit, days, parameters)
        if found and audit.blocking:
            raise AuditError(
                audit.name,
                f"{table.name} was not published: the audit {audit.name} found {sum(found.values()):,} "
                f"bad rows on {describe(found)}. It requires: {audit.description}",
            )
        for day, rows in found.items():
            warnings.setdefault(day, {})[audit.name] = rows
    return warnings

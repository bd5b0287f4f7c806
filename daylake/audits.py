"""Audits of staged rows: those that every declaration implies, their queries, and judging the answers."""

from collections.abc import Container, Mapping, Sequence
from datetime import date
from typing import Any

from daylake.days import describe
from daylake.engines import Answers
from daylake.errors import AuditError
from daylake.sql import Parameters, identifier, render
from daylake.tables import Audit, Table

Findings = Mapping[date, int]
"""How many bad rows an audit found on each day."""


def list_audits(table: Table) -> list[Audit]:
    implied = []
    if required := [column.name for column in table.columns if column.required]:
        empty = " or ".join(f"{identifier(name)} is null" for name in required)
        query = f"select {table.day_sql} from staged where {empty}"
        implied.append(Audit("required_values", f"Every row has {', '.join(required)}.", query))
    if table.key:
        key = ", ".join(map(identifier, table.key))
        query = f"select min({table.day_sql}) from staged group by {key} having count(*) > 1"
        implied.append(Audit("unique_key", f"No two rows have the same {', '.join(table.key)}.", query))
    return [*implied, *table.audits]


def write_question(audit: Audit, parameters: Parameters) -> str:
    return f"select bad_day, count(*) from ({render(audit.sql, parameters)}) as bad (bad_day) group by 1"


def read_findings(answer: Sequence[Sequence[Any]], days: Container[date] | None) -> Findings:
    return {day: int(rows) for day, rows in answer if days is None or day in days}


def judge(table: Table, answers: Answers, days: Container[date] | None) -> dict[date, dict[str, int]]:
    """Raise on the first blocking audit that found a bad row. Return the others' findings by day."""
    warnings: dict[date, dict[str, int]] = {}
    for audit in list_audits(table):
        found = read_findings(answers[audit.name], days)
        if found and audit.blocking:
            raise AuditError(
                audit.name,
                f"{table.name} was not published: the audit {audit.name} found {sum(found.values()):,} "
                f"bad rows on {describe(found)}. It requires: {audit.description}",
                set(found),
            )
        for day, rows in found.items():
            warnings.setdefault(day, {})[audit.name] = rows
    return warnings

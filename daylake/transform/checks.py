"""The checks that the UI shows for a table: its audits, and comparisons across tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from daylake.tables.audits import (
    WINDOW_CHECK,
    Findings,
    describe_findings,
    list_audits,
    read_findings,
    write_audit_query,
)
from daylake.tables.days import UNDATED, describe
from daylake.tables.declarations import Audit, Table, schema_of
from daylake.tables.sql import list_parameters
from daylake.transform.due import assess
from daylake.transform.graph import LakeState


@dataclass(frozen=True)
class Verdict:
    """Whether a check has passed, with words and figures for the UI."""

    passed: bool
    description: str | None = None
    figures: Mapping[str, str | int] = field(default_factory=dict)

    @classmethod
    def of_findings(cls, table: str, audit: str, found: Findings) -> "Verdict":
        """Return the verdict of an audit that found this many bad rows on each day."""
        figures: dict[str, str | int] = {
            "bad rows": sum(found.values()),
            "bad days": describe(set(found) - {UNDATED}, limit=50) or "none",
        }
        return cls(
            not found, f"{table} fails {audit}: {describe_findings(found)}." if found else None, figures
        )


@dataclass(frozen=True)
class Check:
    """A check of published rows, which runs after the table's schema is built."""

    table: str
    name: str
    description: str
    measure: Callable[[LakeState], Verdict]
    fails_run: bool = False
    compares_tables: bool = False
    """Whether it can pass only while none of the schema's days is missing or stale."""

    def judge(self, state: LakeState) -> Verdict:
        """Return the check's verdict on the lake as it is."""
        verdict = self.measure(state)
        if verdict.passed or not self.compares_tables:
            return verdict
        if pending := set().union(*(one.pending for one in assess(state, schema_of(self.table)).values())):
            text = f"The totals cannot agree yet: days are missing or stale, from {min(pending)}."
            return Verdict(True, text, verdict.figures)
        return verdict


def list_checks(table: Table) -> list[Audit]:
    """Return the table's audits, and the check of its declared windows if it needs one.

    That check has no query, since only a build can make it.
    """
    windows = Audit(WINDOW_CHECK, "No day's rows change when more or fewer days of the inputs are read.", "")
    return [*list_audits(table), *([windows] if table.checks_windows else [])]


def recall_audits(state: LakeState, table: Table) -> dict[str, Verdict]:
    """Return each check's verdict as the builds recorded it, without running any query.

    A blocking audit fails for as long as it keeps days from being published.
    """
    ledger, failed = state.ledger(table.name), state.failed(table.name)
    return {
        audit.name: Verdict(
            False, failed.cause, {"bad days": describe(failed.days - {UNDATED}, limit=50) or "all"}
        )
        if failed.days and failed.audit == audit.name
        else Verdict.of_findings(table.name, audit.name, ledger.find_warnings(audit.name))
        for audit in list_checks(table)
    }


def rerun_audit(state: LakeState, table: Table, audit: Audit, memory_mb: int) -> Verdict:
    """Run an audit on all the table's published rows, and return its verdict.

    A check that has no query gets the verdict that the builds recorded.
    """
    import duckdb

    from daylake.engines.duckdb import DuckDBEngine
    from daylake.transform.privacy import explain_safely

    if audit.fault:
        return Verdict(False, audit.fault)
    if not audit.sql:
        return recall_audits(state, table)[audit.name]
    read = [table.name, *(source.table for source in table.inputs)]
    files = {name: state.files(name) for name in read} | {"staged": state.files(table.name)}
    parameters = list_parameters(state.calendars[table.schema].partitions.first)
    try:
        with DuckDBEngine.connect(files, memory_mb, table.timezone) as connection:
            result = connection.execute(write_audit_query(audit, parameters)).fetchall()
    except duckdb.Error as error:
        return Verdict(False, f"The audit could not run: {explain_safely(error, state.graph, table)}")
    return Verdict.of_findings(table.name, audit.name, read_findings(result, state.ledger(table.name).days))

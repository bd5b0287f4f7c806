"""How far a schema's tables are built, and why any days are due."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date

from daylake.ingest.ingestion import read_ingested
from daylake.tables.days import describe
from daylake.tables.declarations import Table
from daylake.transform import planner
from daylake.transform.due import Staleness, assess
from daylake.transform.graph import Graph, LakeState

SAME_RUN_SECONDS = 600


@dataclass(frozen=True)
class TableStatus:
    """A table's number of rows, and how many of its days are built, missing, stale and failed.

    A table with no day column counts as one day.
    """

    table: str
    rows: int | None
    built: int | None = None
    missing: int | None = None
    stale: int | None = None
    failed: int | None = None


@dataclass(frozen=True)
class Status:
    """A report on some tables: the figures of each, with remarks, problems and overdue data."""

    tables: Sequence[TableStatus] = ()
    remarks: Sequence[str] = ()
    problems: Sequence[str] = ()
    """What is refused, failed or broken."""
    overdue: Sequence[str] = ()

    @property
    def faults(self) -> list[str]:
        """The messages that a monitor should get: problems, tables that are behind, and overdue data."""
        behind = [
            f"{one.table} has {one.missing} days missing and {one.stale} stale."
            for one in self.tables
            if one.missing or one.stale
        ]
        return [*self.problems, *behind, *self.overdue]

    def __add__(self, other: "Status") -> "Status":
        return Status(
            *(
                [*ours, *theirs]
                for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
            )
        )


def list_spare_days(state: LakeState, table: Table) -> set[date]:
    """Return the days outside the data that a model is built for in case they have rows, but have none."""
    if not table.day:
        return set()
    data, filled = state.calendars[table.schema].data, state.ledger(table.name).filled
    return {day for day in planner.list_expected(state, table) if day not in data}.difference(filled)


def read_status(state: LakeState, schema: str) -> Status:
    """Return the status of the schema's built tables, with a problem for each that has failed days."""
    found, tables, problems = assess(state, schema), [], []
    for table in state.graph.list_built(schema):
        one, ledger, spare = found[table.name], state.ledger(table.name), list_spare_days(state, table)
        counts = (_count(days, spare) for days in (one.missing, one.stale | one.downstream, one.failed))
        tables.append(TableStatus(table.name, ledger.rows, len(ledger.days.keys() - spare), *counts))
        if one.failed:
            days = f" on {describe(one.failed - spare or one.failed)}" if table.day else ""
            problems.append(f"{table.name} failed{days}. {state.failed(table.name).cause}".strip())
    return Status(tables, problems=problems)


def _count(days: frozenset[date], spare: set[date]) -> int:
    return len(days - spare or days)


def explain_due(state: LakeState, schema: str) -> list[str]:
    """Return lines that say which days of the schema's tables are due, one for each table and reason."""
    found = assess(state, schema)
    return [
        f"{table.name}: "
        f"{describe(days - list_spare_days(state, table) or days, 8) if table.day else 'all'}: {reason}"
        for table in state.graph.list_built(schema)
        for reason, days in _sort_by_reason(table, found[table.name]).items()
        if days
    ]


def _sort_by_reason(table: Table, one: Staleness) -> Mapping[str, frozenset[date]]:
    changed = "its rows can change by themselves" if table.recomputed else "its input rows changed"
    return {
        "never built": one.missing,
        "its SQL or a setting changed": one.redefined,
        changed: one.stale - one.redefined,
        "it reads days that will be rebuilt": one.downstream,
    }


def describe_last_change(graph: Graph, tables: Iterable[str]) -> str:
    """Return, in words, what was new in the most recently changed of the sources behind these tables."""
    sources = [
        graph.sources[table.name] for table in graph.find_upstream(tables) if table.name in graph.sources
    ]
    found = [read_ingested(graph.store, source) for source in sources]
    latest = max((one.changed_at for one in found), default=0)
    return "; ".join(one.cause for one in found if one.cause and one.changed_at > latest - SAME_RUN_SECONDS)

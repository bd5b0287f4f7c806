"""`daylake diff`: a run in a temporary environment, and a comparison of its tables with production's."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from daylake.project.applying import apply
from daylake.project.environments import enter
from daylake.project.events import Built, Checked, Event
from daylake.project.loading import Project
from daylake.project.plans import Selection, plan
from daylake.storage.environments import DIFF
from daylake.storage.snapshots import open_snapshot
from daylake.tables.audits import list_audits
from daylake.transform.differences import Difference, compare


@dataclass(frozen=True)
class TableDiff:
    """What the next run would do to one table."""

    table: str
    difference: Difference
    passed: Sequence[str] = ()
    """The names of the audits that found nothing."""
    warnings: Sequence[str] = ()
    errors: Sequence[str] = ()


@dataclass(frozen=True)
class Diff:
    """What the next run would do."""

    tables: Sequence[TableDiff]
    same: Sequence[str] = ()
    """The tables that were built again, and have the rows that they had."""
    errors: Sequence[str] = ()
    """Those that belong to none of the tables."""
    remarks: Sequence[str] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        """Whether there is any error, of a table or of the run as a whole."""
        return bool(self.errors or any(table.errors for table in self.tables))


def diff(project: Project, names: Sequence[str]) -> Diff:
    """Build the named tables and their readers in the project's environment, and compare them."""
    store, production = project.store, project.store.base
    assert production
    with enter(project, afresh=project.settings.env == DIFF):
        project.compile_dbt(early=True)
        planned = plan(project, Selection(tuple(names)))
        events, tables, same = list(apply(project, planned)), [], []
        state = project.graph.read()
        for name, table in project.graph.tables.items():
            own = [event for event in events if event.name == name]
            is_built = store.holds(name) or any(event.errors for event in own)
            if name in planned.tables and name not in project.graph.sources and is_built:
                before, after = open_snapshot(production, table), state.snapshot(name)
                found = _add_verdicts(
                    TableDiff(name, compare(before, after, project.settings.memory_mb)), own
                )
                failed = {
                    event.check for event in own if isinstance(event, Checked) and not event.verdict.passed
                }
                passed = (
                    [] if found.errors else [one.name for one in list_audits(table) if one.name not in failed]
                )
                if found.difference.days or found.difference.columns or found.errors or found.warnings:
                    tables.append(replace(found, passed=passed))
                else:
                    same.append(name)
    shown = {table.table for table in tables}
    errors = [str(error) for event in events if event.name not in shown for error in event.errors]
    waiting = [event.name for event in events if isinstance(event, Built) and event.is_waiting]
    uncalled = [name for name in planned.sources if project.graph.sources[name].kind == "python"]
    remarks = [f"{', '.join(waiting)} would wait for an input."] if waiting else []
    remarks += [
        f"The function of {name.replace('.landed_', '.', 1)} was not called, so its new rows are left out."
        for name in uncalled
        if production.has_table(name)
    ]
    return Diff(tables, same, list(dict.fromkeys(errors)), remarks)


def _add_verdicts(found: TableDiff, events: Sequence[Event]) -> TableDiff:
    checks = [event for event in events if isinstance(event, Checked) and not event.errors]
    warnings = [check.verdict.description or check.check for check in checks if not check.verdict.passed]
    return replace(
        found, warnings=warnings, errors=[str(error) for event in events for error in event.errors]
    )

"""A table's versions, and going back to one."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from daylake.errors import DaylakeError
from daylake.ingest.state import Ingested, Span
from daylake.project.loading import Project
from daylake.project.reading import open_table
from daylake.storage.snapshots import APPLICATION, Snapshot
from daylake.tables.declarations import Table

MAX_VERSIONS = 100


class Version(NamedTuple):
    version: int
    time: datetime
    rows: int
    days_changed: str
    cause: str


def _open_versioned(project: Project, name: str) -> Snapshot:
    snapshot = open_table(project, name)
    if snapshot.table.locate:
        raise DaylakeError(f"{name} is not a Delta table, so it has no versions.")
    return snapshot


def list_versions(project: Project, name: str) -> Iterator[Version]:
    """The latest first."""
    delta = _open_versioned(project, name).delta
    for entry in delta.history(MAX_VERSIONS) if delta else ():
        if summary := entry.get(APPLICATION):
            at = datetime.fromtimestamp(entry["timestamp"] / 1000, UTC)
            yield Version(entry["version"], at, summary["rows"], summary["days"], summary.get("cause", ""))


def roll_back(project: Project, name: str, version: int) -> None:
    """Put a landed table back to a version. A derived table is refused, since the next run would undo it."""
    from daylake.storage import maintenance

    snapshot = _open_versioned(project, name)
    table = project.graph.tables.get(snapshot.table.name, snapshot.table)
    if table.is_built or table.inputs or snapshot.stored.inputs or table.name in project.broken:
        raise DaylakeError(_explain_derived(project, table if table.inputs else snapshot.stored))
    # What is noted of a source describes the version that is about to go.
    for kind in (Ingested, Span):
        project.store.delete_state(kind, table.name)
    maintenance.roll_back(project.store, table, version)


def _explain_derived(project: Project, table: Table) -> str:
    graph = project.graph
    above = graph.find_upstream(one.table for one in table.inputs if one.table in graph.tables)
    landed = " or ".join(one.name for one in above if one.name in graph.sources)
    advice = f"Roll back {landed} instead, or undo" if landed else "Undo"
    return (
        f"{table.name} is derived, so the next run would undo a rollback. "
        f"{advice} the change to its input, model or settings. `--as-of` reads its old rows."
    )

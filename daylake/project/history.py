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
    """One version of a table, with when and why it was committed."""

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
    """Yield the table's versions, the latest first, from its last `MAX_VERSIONS` commits."""
    delta = _open_versioned(project, name).delta
    for entry in delta.history(MAX_VERSIONS) if delta else ():
        if summary := entry.get(APPLICATION):
            at = datetime.fromtimestamp(entry["timestamp"] / 1000, UTC)
            yield Version(entry["version"], at, summary["rows"], summary["days"], summary.get("cause", ""))


def roll_back(project: Project, name: str, version: int) -> None:
    """Put a landed table back to a version. Any other is refused, since it follows from the landed ones."""
    from daylake.storage import maintenance

    snapshot = _open_versioned(project, name)
    if (table := snapshot.table).name not in project.graph.sources:
        raise DaylakeError(
            _explain_not_landed(project, project.graph.tables.get(table.name, snapshot.stored))
        )
    # What is noted of a source describes the version that is about to go.
    for kind in (Ingested, Span):
        project.store.delete_state(kind, table.name)
    maintenance.roll_back(project.store, table, version)


def _explain_not_landed(project: Project, table: Table) -> str:
    graph = project.graph
    above = {
        one.name for one in graph.find_upstream({one.table for one in table.inputs} & graph.tables.keys())
    }
    landed = [name for name, one in graph.sources.items() if name in above or one.rejected.name == table.name]
    advice = f"Roll back {' or '.join(landed)} instead, or undo" if landed else "Undo"
    return (
        f"{table.name} cannot be rolled back: it is no source's landed table, so runs decide its rows. "
        f"{advice} the change that made it wrong. `daylake query --as-of` reads its old rows."
    )

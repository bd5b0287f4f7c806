"""Running in an environment, which follows production and holds only what differs from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import ClassVar

from daylake.ingest.state import Ingested, Publishing, Span
from daylake.project.loading import Project
from daylake.storage import environments
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store, locate_table
from daylake.tables.declarations import Table
from daylake.transform import planner
from daylake.transform.graph import Failed


@dataclass(frozen=True)
class Followed:
    """A record of the commits of one schema's landed tables in production that an environment builds on."""

    KIND: ClassVar[str] = "followed"
    commits: dict[str, str | None]


@contextmanager
def enter(project: Project, afresh: bool = False) -> Iterator[None]:
    """Hold the project's environment, if it has one, and drop the tables that production now has too."""
    store = project.store
    if not store.base or project.is_entered:
        yield
        return
    project.prepare()
    with environments.hold(store):
        if afresh:
            environments.discard(store, store.root)
        environments.note_use(store)
        _follow_sources(project, store.base)
        _follow_tables(project, store.base)
        project.is_entered = True
        try:
            yield
        finally:
            project.is_entered = False


def _follow_sources(project: Project, production: Store) -> None:
    """Drop the environment's landed tables of each schema in which production has landed more.

    The environment then lands again, on top of production's rows, whatever it still lacks.
    """
    store = project.store
    for name, pipeline in list(project.pipelines.items()):
        landed = {
            one.table.name: open_snapshot(production, one.table).ledger_name for one in pipeline.sources
        }
        if landed and store.read_state(Followed, name) != Followed(landed):
            tables = {*landed, *(one.rejected.name for one in pipeline.sources)}
            if own := [table for table in tables if store.holds(table)]:
                for table in tables:
                    _drop(store, table)
                project.follow_columns(own)
            store.write_state(name, Followed(landed))


def _follow_tables(project: Project, production: Store) -> None:
    store, graph = project.store, project.graph
    for name in store.list_own_tables():
        is_declared = name in graph.tables or name.replace(".landed_", ".", 1) in project.broken
        if not is_declared or not store.holds(name):
            _drop(store, name)
    for table in graph.tables.values():
        if table.is_built and store.holds(table.name) and _is_matched(project, production, table):
            _drop(store, table.name)


def _is_matched(project: Project, production: Store, table: Table) -> bool:
    """Return whether production has each of the table's days, as the environment would build it."""
    state, theirs = project.graph.read(), open_snapshot(production, table)
    days = theirs.ledger.days
    if theirs.is_reshaped or not state.ledger(table.name).days.keys() <= days.keys():
        return False
    return all(days[day].inputs == now for day, now in planner.fingerprint(state, table, days).items())


def _drop(store: Store, name: str) -> None:
    for kind in (Ingested, Publishing, Span, Failed):
        store.delete_state(kind, name)
    environments.discard(store, store.root / locate_table(name))


def describe_environments(production: Store) -> dict[str, str]:
    """Return, by name, a sentence on each of the user's environments."""
    found = {}
    for name, store in environments.list_environments(production).items():
        if name not in (environments.DIFF, environments.CHECK):
            left = max(0, round(store.keep_days - environments.count_idle_days(store)))
            tables = ", ".join(store.list_own_tables()) or "nothing of its own"
            found[name] = f"The environment {name} holds {tables}. Unused, it expires in {left} days."
    return found

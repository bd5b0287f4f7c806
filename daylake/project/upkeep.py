"""The nightly upkeep of every stored table."""

from collections import Counter

from daylake.errors import ConflictError
from daylake.project.leftovers import remove_leftovers
from daylake.project.loading import Project
from daylake.storage import environments, maintenance
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from daylake.tables.declarations import Table


def list_stored(project: Project) -> list[Table]:
    """Return the stored tables as they were written.

    Those of deleted models, and of pipelines with no source, are included.
    """
    declared = project.graph.tables
    found = (
        open_snapshot(project.store, declared.get(name) or Table(name, "", ()))
        for name in project.store.list_tables()
    )
    return [
        snapshot.stored for snapshot in found if snapshot.table.name in declared or snapshot.ledger.declared
    ]


def keep_up(project: Project) -> list[str]:
    """Compact files and remove what is old. Return what was done."""
    if project.store.base:
        return ["Production's upkeep looks after its environments."]
    project.prepare()
    expired = _keep_up_environments(project.store)
    hours, compacted, removed = project.settings.keep_days * 24, Counter[str](), Counter[str]()
    for pipeline in project.pipelines.values():
        for part in [*pipeline.sources, pipeline.flow]:
            if part and part.tidy:
                part.tidy()
    stored = list_stored(project)
    leftovers = remove_leftovers(project, stored)
    for table in (table for table in stored if table.name not in leftovers):
        compacted[table.schema] += _compact(project, table)
        removed[table.schema] += maintenance.vacuum(project.store, table, hours)
    maintenance.sweep(project.store, hours)
    return (
        [
            f"{schema}: compacted {periods:,} days or months, and removed {removed[schema]:,} old files."
            for schema, periods in compacted.items()
        ]
        + [f"Removed {name}, which was left over from a renamed or deleted model." for name in leftovers]
        + expired
    )


def _keep_up_environments(production: Store) -> list[str]:
    """Remove the environments that have expired, and the old versions of the others' tables."""
    days = production.keep_days
    removed = environments.remove_environments(production, days)
    for environment in environments.list_environments(production).values():
        with environments.hold(environment):
            for name in filter(environment.holds, environment.list_own_tables()):
                maintenance.vacuum(environment, Table(name, "", ()), days * 24)
    return [f"Removed the environment {name}, which was not used for {days} days." for name in removed]


def _compact(project: Project, table: Table) -> int:
    """Compact the table, and return the number of periods rewritten. Rows and ledger stay as they are."""
    from daylake.storage.commits import compact

    with open_transaction(project.store, table) as transaction:
        if periods := maintenance.find_crowded_periods(transaction.base):
            try:
                compact(transaction.base, periods)
            except ConflictError:
                # The next night does it.
                return 0
    return len(periods)

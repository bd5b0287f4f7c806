"""`daylake check`: loading and binding every model, audit and test, without publishing anything."""

from daylake.ingest.ingestion import find_change
from daylake.project.applying import apply
from daylake.project.environments import enter
from daylake.project.loading import Project
from daylake.project.plans import Plan, Selection, plan
from daylake.project.unit_tests import bind_tests
from daylake.storage import environments


def check(project: Project) -> list[str]:
    """Return a message for each broken model, audit, test or source.

    The project must be in a temporary environment. SQL can be bound only to known columns. So the sources
    that are new or changed are read there, and a pandas table that has readers and has never run is computed
    there.
    """
    store, production = project.store, project.store.base
    assert production
    with enter(project, afresh=True):
        try:
            unread = [
                name
                for name, source in project.graph.sources.items()
                if source.finds_columns
                and (not production.has_table(name) or find_change(production, source))
            ]
            events = list(apply(project, Plan(tuple(unread))))
            project.compile_dbt()
            tried: set[str] = set()
            while unknown := _list_unknown(project) - tried:
                tried |= unknown
                planned = plan(project, Selection(tuple(unknown)))
                needed = {name: goal for name, goal in planned.tables.items() if goal.days != "stale"}
                events += apply(project, Plan(planned.sources, tables=needed))
            problems = [str(error) for event in events for error in event.errors]
            problems += [*map(str, project.broken.values()), *bind_tests(project)]
            if unbound := [name for name, one in project.graph.tables.items() if one.sql and not one.columns]:
                problems.append(
                    f"{', '.join(unbound)} could not be checked, since an input has no columns yet."
                )
            return list(dict.fromkeys(problems))
        finally:
            environments.discard(store, store.root)


def _list_unknown(project: Project) -> set[str]:
    """Return the tables whose columns show only once they, or what their macros read, are built."""
    tables = [*project.graph.tables.values(), *project.views.values()]
    read = {source.table for table in tables if table.sql for source in table.inputs}
    return {
        table.name
        for table in tables
        if not table.columns
        and table.is_built
        and all(project.graph.tables[source.table].columns for source in table.inputs)
        and (table.sql or table.name in read or table.audits)
    }

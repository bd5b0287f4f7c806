"""Reading a project's sources into their landed tables, and taking rows out of those again."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from daylake.errors import DaylakeError
from daylake.ingest.ingestion import forget, ingest_all
from daylake.ingest.sources import Request, Source, Unwanted, name_some
from daylake.ingest.state import Ingested, Scrub
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline
from daylake.storage.environments import remove_environments
from daylake.transform.due import assess


def ingest_sources(
    project: Project,
    sources: Sequence[Source],
    deleting: Collection[str] = (),
    is_quick: bool = False,
    reconciles: bool = False,
    forced: Collection[str] = (),
) -> dict[str, Ingested]:
    """Read these sources into their landed tables, and return how each reading ended."""
    requests, production = {}, project.store.base
    for source in sources:
        name = source.table.name
        # A function may give a row only once, and then production must be the one to get it.
        is_trial = bool(production and production.has_table(name))
        requests[source] = Request(name in deleting, is_quick, reconciles, name in forced, is_trial)
    found = ingest_all(project.store, requests, project.settings.memory_mb)
    project.follow_columns(found)
    finish_scrubs(project)
    return found


def forget_rows(project: Project, pipeline: Pipeline, unwanted: Unwanted) -> None:
    """Take the rows of one file or ticker out of a pipeline. Raise if it has none."""
    project.prepare()
    unwanted = replace(unwanted, file=unwanted.file and _find_file(project, pipeline, unwanted.file))
    found = [
        forget(project.store, source, unwanted, project.settings.memory_mb) for source in pipeline.sources
    ]
    if not any(found) and not (pipeline.flow and unwanted.file and pipeline.flow.forget(unwanted.file)):
        what = f"the file {unwanted.file}" if unwanted.file else f"the ticker {unwanted.ticker}"
        raise DaylakeError(f"{pipeline.name} has no rows of {what}.")


def _find_file(project: Project, pipeline: Pipeline, given: str) -> str:
    """Return the whole name of the one file of the user's sources whose path ends so, or else `given`."""
    state, own = project.graph.read(), [one.table for one in pipeline.sources if one.finds_columns]
    names = {name for one in own for name in state.ledger(one.name).notes.get("files", {}).get("rows", ())}
    found = sorted(name for name in names if name.endswith(f"/{given}"))
    if given not in names and len(found) > 1:
        raise DaylakeError(f"{given} may mean {name_some(found)}. Give the whole path of one.")
    return given if given in names or not found else found[0]


def finish_scrubs(project: Project) -> None:
    """Remove the old versions of all that follows from a scrubbed source, until nothing of it is stale.

    Environments go whole, since they share those versions' files.
    """
    sources = () if project.store.base else project.graph.sources
    for name in [name for name in sources if project.store.read_state(Scrub, name)]:
        from daylake.storage import maintenance, scrubbing

        remove_environments(project.store)
        source = project.graph.sources[name]
        tables = project.graph.find_downstream([name, source.rejected.name])
        state = project.graph.read()
        stale = [one.stale for schema in {t.schema for t in tables} for one in assess(state, schema).values()]
        for table in tables:
            scrubbing.remove_versions(project.store, table, cuts_log=source.finds_columns)
        maintenance.trim_cache(project.store, keep_hours=0)
        if not any(stale):
            project.store.delete_state(Scrub, name)

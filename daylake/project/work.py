"""What a pipeline has to do, and the steps that a run takes: ingest, then build."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING

from daylake.build import planner
from daylake.build.calendars import Calendar
from daylake.build.due import DueRun, assess, find_due
from daylake.build.exports import Export, is_behind
from daylake.errors import DaylakeError
from daylake.ingest.ingestion import forget, ingest_all
from daylake.ingest.sources import Request, Source, Unwanted
from daylake.ingest.state import Ingested, Scrub
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline
from daylake.tables.days import Window, enclose

if TYPE_CHECKING:
    from daylake.build.builder import Built, Work


def find_due_runs(
    project: Project, pipeline: Pipeline, only_built: bool = False, max_days: int | None = None
) -> list[DueRun]:
    state = project.graph.read()
    if pipeline.flow:
        return [] if only_built else pipeline.flow.find_due(state.calendars[pipeline.name])
    return find_due(state, pipeline.name, only_built, max_days)


def find_due_exports(project: Project, pipeline: Pipeline, ask: bool) -> list[Export]:
    return [
        one for one in pipeline.exports if is_behind(project.store, one, project.graph.tables[one.table], ask)
    ]


def clip(pipeline: Pipeline, calendar: Calendar, window: Window) -> Window:
    """The partitions in the window. An open end stops where the data does."""
    if clipped := window & (calendar.data if window.last == date.max else calendar.partitions):
        return clipped
    raise DaylakeError(f"{pipeline.name} has no day in that range. Its days are {calendar.partitions}.")


def ingest_sources(
    project: Project,
    sources: Sequence[Source],
    tables: Collection[str] = (),
    window: Window | None = None,
    accepts_deletions: bool = False,
    is_quick: bool = False,
) -> dict[str, Ingested]:
    """With a window of `tables`, a source may read only what that needs."""
    project.prepare()
    requests = {
        one: Request(_find_days(project, one, tables, window), accepts_deletions, is_quick) for one in sources
    }
    found = ingest_all(project.store, requests, project.settings.memory_mb)
    finish_scrubs(project)
    return found


def forget_rows(project: Project, pipeline: Pipeline, unwanted: Unwanted) -> None:
    project.prepare()
    found = [
        forget(project.store, source, unwanted, project.settings.memory_mb) for source in pipeline.sources
    ]
    if not any(found) and not (pipeline.forget and pipeline.forget(unwanted)):
        what = (
            f"the file {unwanted.file}, named as inside the source"
            if unwanted.file
            else f"the ticker {unwanted.ticker}"
        )
        raise DaylakeError(f"{pipeline.name} has no rows of {what}.")


def finish_scrubs(project: Project) -> None:
    """Remove the old versions of all that follows from a scrubbed source, until nothing of it is stale."""
    for name in [name for name in project.graph.sources if project.store.read_state(Scrub, name)]:
        from daylake.storage import maintenance, scrubbing

        source = project.graph.sources[name]
        tables = project.graph.find_downstream([name, source.rejected.name])
        state = project.graph.read()
        stale = [one.stale for schema in {t.schema for t in tables} for one in assess(state, schema).values()]
        for table in tables:
            scrubbing.remove_versions(project.store, table, cuts_log=bool(source.table.model_file))
        maintenance.trim_cache(project.store, keep_hours=0)
        if not any(stale):
            project.store.delete_state(Scrub, name)


def _find_days(
    project: Project, source: Source, names: Collection[str], window: Window | None
) -> Window | None:
    if window is None or not source.reads_days:
        return None
    state = project.graph.read()
    calendar = state.calendars[source.table.schema]
    if not calendar.data or window & calendar.partitions != window:
        return None
    tables = [table for table in project.graph.tables.values() if table.name in names]
    needed = planner.find_needed(state, tables, [window])
    return enclose(
        days
        for table in tables
        for read in table.inputs
        if read.table == source.table.name
        for days in planner.find_windows(state, table, read, needed[table.name])
    )


def build(project: Project, work: "Work") -> Iterator["Built"]:
    from daylake.build.builder import build_tables

    project.prepare()
    yield from build_tables(lambda: project.reload().graph, project.settings, work)
    finish_scrubs(project)

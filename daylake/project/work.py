"""What a pipeline has to do, and the steps that a run takes: ingest, then build."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import TYPE_CHECKING

from daylake.build import planner
from daylake.build.calendars import Calendar
from daylake.build.due import DueRun, find_due
from daylake.build.exports import Export, is_behind
from daylake.errors import DaylakeError
from daylake.ingest.ingestion import ingest_all
from daylake.ingest.sources import Request, Source
from daylake.ingest.state import Ingested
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
) -> dict[str, Ingested]:
    """With a window of `tables`, a source may read only what that needs."""
    project.prepare()
    requests = {one: Request(_find_days(project, one, tables, window), accepts_deletions) for one in sources}
    return ingest_all(project.store, requests, project.settings.memory_mb)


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
    return build_tables(lambda: project.reload().graph, project.settings, work)

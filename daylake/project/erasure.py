"""`daylake erase`: removing one person from every table that follows from theirs, and the receipt."""

from collections.abc import Sequence

from daylake.build.due import assess
from daylake.engines.duckdb import connect
from daylake.errors import DaylakeError
from daylake.project.loading import Project
from daylake.project.pipelines import Person, Pipeline
from daylake.project.reading import list_table_names
from daylake.project.running import Executor, Task, run_tasks
from daylake.project.upkeep import list_stored
from daylake.storage import maintenance
from daylake.storage.snapshots import open_snapshot
from daylake.tables.declarations import Table
from daylake.tables.sql import identifier, literal

_UNCOMMITTED = "  files that a killed run left in the storage in the last day, until upkeep removes them"


def erase(project: Project, pipeline: Pipeline, user_id: str, executor: Executor) -> list[str]:
    """Safe to run again. It opens no source, so it works while they are down."""
    project.prepare()
    assert pipeline.find_person
    person, reached = pipeline.find_person(user_id), _find_reached(project, pipeline)
    before = _count_rows(project, reached, person)
    person.erase()
    names = {table.schema for table in reached} & project.pipelines.keys()
    tasks = [
        Task(name, only_corrects=True)
        for name, one in project.pipelines.items()
        if name in names and not one.fan_out
    ]
    problems = [problem for outcome in run_tasks(project, tasks, executor) for problem in outcome.problems]
    project = project.reload()
    kept = set(list_table_names(project))
    deleted = [table for table in reached if table.name not in kept]
    for table in deleted:
        maintenance.delete_table(project.store, table)
    files = sum(maintenance.vacuum(project.store, table, keep_hours=0) for table in reached)
    maintenance.trim_cache(project.store, keep_hours=0)
    maintenance.sweep_staging(project.store)
    if problems := problems + _find_unfinished(project, _find_reached(project, pipeline), person):
        raise DaylakeError(f"The erasure is not finished; mend this and run it again. {' '.join(problems)}")
    copies = [one.target for name in sorted(names) for one in project.pipelines[name].exports]
    return [
        "Removed the person's key and attributes from:"
        if before
        else "No row had this id. Check its spelling.",
        *(f"  {name}: {count:,} rows" for name, count in before.items()),
        *(f"  {table.name}, which is now deleted, as its model was" for table in deleted),
        *(f"  the copy {name}" for name in dict.fromkeys(copies)),
        f"  {files:,} files of older versions",
        "The id is on the erasure list, so no later run brings it back.",
        "What remains:",
        *(f"  {line}" for line in person.remains),
        "  the source database and log files, backups, your own sources, and any Glue input or output",
        *([_UNCOMMITTED] if project.store.is_remote else []),
        *(["  the warehouses' own history and backups"] if copies else []),
    ]


def _find_reached(project: Project, pipeline: Pipeline) -> list[Table]:
    """The stored tables that follow from the pipeline's, by what they read now or when they were built."""
    stored = list_stored(project)
    names = {table.name for table in stored if table.schema == pipeline.name}
    while True:
        read = {table.name for table in stored if any(source.table in names for source in table.inputs)}
        if not (more := read.union(t.name for t in project.graph.find_downstream(names)) - names):
            return [table for table in stored if table.name in names]
        names |= more


def _count_rows(project: Project, tables: Sequence[Table], person: Person) -> dict[str, int]:
    counts, keys = {}, ", ".join(map(literal, person.keys))
    for table in tables:
        if columns := [identifier(c.name) for c in table.columns if c.personal and c.type == "string"]:
            files = open_snapshot(project.store, table).files()
            with connect({"wanted": files}, project.settings.memory_mb) as connection:
                theirs = " or ".join(f"{column} in ({keys})" for column in columns)
                counts[table.name] = len(connection.sql(f"from wanted where {theirs}"))
    return {name: count for name, count in counts.items() if count}


def _find_unfinished(project: Project, tables: Sequence[Table], person: Person) -> list[str]:
    state, unfinished = project.graph.read(), set(_count_rows(project, tables, person))
    found = {
        name: one
        for schema in {table.schema for table in tables}
        for name, one in assess(state, schema).items()
    }
    for table in tables:
        is_stale = table.name not in project.graph.tables or (table.name in found and found[table.name].stale)
        if is_stale and any(column.personal for column in table.columns):
            unfinished.add(table.name)
    if not unfinished:
        return []
    causes = [str(project.broken[name]) for name in sorted(unfinished) if name in project.broken]
    return [f"{', '.join(sorted(unfinished))} could not be rebuilt, and may still hold the person.", *causes]

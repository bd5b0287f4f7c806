"""`daylake erase`: removing one person from all that daylake ever wrote, and the receipt."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import REDACTED, DaylakeError
from daylake.ingest.sources import Person, Source
from daylake.ingest.state import Scrub, Span
from daylake.project.applying import apply
from daylake.project.databases import empty_copy
from daylake.project.loading import Project
from daylake.project.plans import plan_corrections
from daylake.project.reading import list_table_names
from daylake.project.upkeep import list_stored
from daylake.storage import maintenance, scrubbing
from daylake.storage.environments import remove_environments
from daylake.storage.ledger import load_declaration
from daylake.storage.snapshots import open_snapshot
from daylake.storage.states import list_states
from daylake.tables.declarations import Table, schema_of
from daylake.tables.sql import identifier, literal
from daylake.transform.due import assess
from daylake.transform.exports import Exported, forget_copy, list_copies
from daylake.transform.graph import Failed

_IN_A_BUCKET = [
    "files that a killed run left in the storage in the last day, until upkeep removes them",
    "deleted objects, for as long as the bucket keeps them by versioning or soft deletion",
    "what other hosts have in their own homes, until the erasure is run there too",
]
CleanHistory = Callable[[Project, Collection[str]], list[str]]
"""Redacts the history of runs, and removes that of the named tables. Returns what it could not reach."""


def erase(project: Project, source: Source, user_id: str, clean_history: CleanHistory) -> list[str]:
    """Erase the person and return the receipt. It opens no source, and is safe to run again."""
    project.prepare()
    assert source.find_person
    store, person = project.store, Person(*source.find_person(user_id))
    scrubbing.remove_abandoned(store)
    pasts = {name: scrubbing.list_declarations(store, name) for name in store.list_tables()}
    reached = _find_reached(project, source.table.schema, pasts)
    before = _count_rows(project, reached, person)
    person.erase()
    removed = remove_environments(store)

    dated = {table.name for table in reached if any(map(_has_personal_day, pasts[table.name]))}
    remains = [*person.remains, *clean_history(project, dated)]
    _clean_state(project, dated)
    emptied, unreached, problems = _empty_former_copies(project, reached, dated)
    kept = set(list_table_names(project))
    deleted = [table for table in reached if table.name not in kept or _has_personal_day(table)]
    names = {table.schema for table in reached} & project.pipelines.keys()
    # A deleted table's ledger is all that links its readers to the person, so readers go first.
    for table in reversed(deleted):
        maintenance.delete_table(store, table)
    problems += _correct(project, names)

    left = [table.name for table in reached if table not in deleted]
    reached = [table for table in list_stored(project) if table.name in left]
    problems += _find_unfinished(project, reached, person)
    files = sum(
        scrubbing.remove_versions(store, table, cuts_log=table.name not in project.shipped_names)
        for table in reached
    )
    maintenance.trim_cache(store, keep_hours=0)
    if problems:
        raise DaylakeError(f"The erasure is not finished; mend this and run it again. {' '.join(problems)}")

    copies = [one.target for name in sorted(names) for one in project.pipelines[name].exports]
    remains += [
        *unreached,
        "the source database and log files, backups, and any Glue input or output",
        "the present rows of your own sources",
        "alerts that were sent, and files from `daylake export`",
        *(_IN_A_BUCKET if store.is_remote else []),
        *(["the warehouses' own history and backups"] if copies or emptied else []),
    ]
    return [
        "Removed the person's key and attributes from:"
        if before
        else "No row had this id. Check its spelling.",
        *(f"  {name}: {count:,} rows" for name, count in before.items()),
        *(f"  {table.name}, which is now deleted, as {_explain_deletion(table)}" for table in deleted),
        *(f"  the copy {name}" for name in dict.fromkeys(copies)),
        *(f"  the former copy {name}, which is now empty" for name in emptied),
        *(f"  the environment {name}, which is now removed" for name in removed),
        f"  {files:,} files of older versions",
        "The id is on the erasure list, so no later run brings it back.",
        "What remains:",
        *(f"  {line}" for line in remains),
    ]


def erase_from_sources(project: Project, user_id: str, clean_history: CleanHistory) -> list[str]:
    """Erase a personal value from the histories of the user's own sources, and return the receipt."""
    project.prepare()
    store, sources = project.store, project.graph.sources
    counts = {name: one.erase(user_id.strip()) for name, one in sources.items() if one.erase}
    scrubbed = [name for name in counts if store.read_state(Scrub, name)]
    scrubbing.remove_abandoned(store)
    removed = remove_environments(store)
    remains = clean_history(project, ()) if scrubbed else []
    events = apply(project, plan_corrections(project, scrubbed))
    problems = [str(error) for event in events for error in event.errors]
    if problems or any(store.read_state(Scrub, name) for name in scrubbed):
        raise DaylakeError(f"The erasure is not finished; mend this and run it again. {' '.join(problems)}")
    below = {table.name for table in project.graph.find_downstream(scrubbed)}
    for table in list_stored(project):
        if table.name not in project.graph.tables and below & {one.table for one in table.inputs}:
            below.add(table.name)
            maintenance.delete_table(store, table)
    found = [f"  {name}: {count:,} rows" for name, count in counts.items() if count]
    return [
        *(["Removed from these tables, and from all that reads them:", *found] if found else []),
        *([] if found else ["No past version of your own sources had this value in a personal column."]),
        *(f"The environment {name} is removed too." for name in removed),
        "What remains:",
        "  rows that a source gives now or later: delete them there, run daylake, and erase again",
        *(f"  {line}" for line in [*remains, *(_IN_A_BUCKET if store.is_remote else [])]),
    ]


def _is_personal(table: Table) -> bool:
    return any(column.personal for column in table.columns)


def _has_personal_day(table: Table) -> bool:
    return any(column.personal and column.name == table.day for column in table.columns)


def _explain_deletion(table: Table) -> str:
    return f"its day {table.day} is personal" if _has_personal_day(table) else "its model was"


def _find_reached(project: Project, schema: str, pasts: Mapping[str, Sequence[Table]]) -> list[Table]:
    """Return the stored tables that follow from the schema's, now or in any kept version, inputs first.

    A table is among them too if it has had a personal column that none of its inputs accounts for.
    """
    reads = {name: {one.table for table in past for one in table.inputs} for name, past in pasts.items()}
    personal = {name for name, past in pasts.items() if any(map(_is_personal, past))}
    stored = {table.name: table for table in list_stored(project) if table.name in pasts}
    more = {name for name in stored if schema_of(name) == schema}
    more |= {name for name in personal if reads[name] and not reads[name] & personal}
    names: list[str] = []
    while more:
        names += sorted(more)
        below = [table.name for table in project.graph.find_downstream(names)]
        more = {name for name in reads if reads[name] & more}.union(below).difference(names)
    return [stored[name] for name in names if name in stored]


def _clean_state(project: Project, dated: Collection[str]) -> None:
    """Remove the text of every noted error, and the noted days of the tables whose days were personal."""
    store = project.store
    for name in dated:
        store.delete_state(Failed, name)
        store.delete_state(Span, name)
    for name, failed in list_states(store, Failed).items():
        if failed.cause:
            store.write_state(name, replace(failed, cause=REDACTED))
    for name, exported in list_states(store, Exported).items():
        if exported.error:
            store.write_state(name, replace(exported, error=REDACTED))


def _empty_former_copies(
    project: Project, reached: Sequence[Table], dated: Collection[str]
) -> tuple[list[str], list[str], list[str]]:
    """Return the copies that were emptied, the receipt's lines on those out of reach, and the failures."""
    exports = [export for pipeline in project.pipelines.values() for export in pipeline.exports]
    current = {(one.table, one.server, one.target) for one in exports if one.table not in dated}
    others = {
        table.name: table for table in list_stored(project) if table.name not in {t.name for t in reached}
    }
    emptied, unreached, problems = set[str](), set[str](), set[str]()
    for copy in list_copies(project.store, exports):
        other, shipped = others.get(copy.table), project.shipped_tables.get(copy.table)
        is_unrelated = other and (_is_personal(other) or not copy.is_personal)
        is_harmless = copy.is_personal is False or (shipped and not _is_personal(shipped))
        if is_unrelated or is_harmless or (copy.table, copy.server, copy.target) in current:
            continue
        try:
            if empty_copy(project.setup, exports, copy, shipped):
                emptied.add(copy.target)
                forget_copy(project.store, copy)
            else:
                unreached.add(
                    f"the former copy {copy.target} of {copy.table} in {copy.place}, which the settings "
                    "no longer lead to: drop it yourself"
                )
        except DaylakeError as error:
            problems.add(str(error))
    return sorted(emptied), sorted(unreached), sorted(problems)


def _correct(project: Project, schemas: Collection[str]) -> list[str]:
    """Rebuild and export what has become stale in these schemas, and return what went wrong."""
    planned = plan_corrections(project, [name for name in project.reads if schema_of(name) in schemas])
    fanned = {pipeline.result for pipeline in project.pipelines.values() if pipeline.fan_out}
    tables = {name: goal for name, goal in planned.tables.items() if name not in fanned}
    return [str(error) for event in apply(project, replace(planned, tables=tables)) for error in event.errors]


def _count_rows(project: Project, tables: Sequence[Table], person: Person) -> dict[str, int]:
    counts, keys = {}, ", ".join(map(literal, person.keys))
    for table in tables:
        if columns := [identifier(c.name) for c in table.columns if c.personal and c.type == "string"]:
            files = open_snapshot(project.store, table).files()
            with DuckDBEngine.connect({"wanted": files}, project.settings.memory_mb) as connection:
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
        declared = open_snapshot(project.store, table).ledger.declared
        if is_stale and _is_personal(load_declaration(table.name, declared) if declared else table):
            unfinished.add(table.name)
    if not unfinished:
        return []
    causes = [str(project.broken[name]) for name in sorted(unfinished) if name in project.broken]
    return [f"{', '.join(sorted(unfinished))} could not be rebuilt, and may still hold the person.", *causes]

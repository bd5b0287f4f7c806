"""Finding a table's rows by name. Readers get what is stored, even while its model is changed or broken."""

import logging
import re
from datetime import date
from typing import TYPE_CHECKING

from daylake.errors import DaylakeError
from daylake.project.loading import Project, load_project
from daylake.storage.snapshots import Snapshot, open_snapshot
from daylake.tables.days import parse_window
from daylake.tables.declarations import Table

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)


def list_table_names(project: Project) -> list[str]:
    """It leaves out what is still stored of a model that has been deleted."""
    broken_python = {
        name.partition(".")[0] for name, one in project.broken.items() if one.file.endswith(".py")
    }
    stored = (
        name
        for name in project.store.list_tables()
        if name in project.broken or name.partition(".")[0] in broken_python
    )
    return sorted({*project.graph.tables, *stored})


def open_table(project: Project, name: str) -> Snapshot:
    """A shipped table, or a built model that still has its file, is opened without looking at any SQL."""
    name = name.lower()
    if table := project.shipped_tables.get(name):
        return open_snapshot(project.store, table)
    has_file = (
        re.fullmatch(r"\w+\.\w+", name)
        and (project.settings.models / f"{name.replace('.', '/')}.sql").exists()
    )
    if not (has_file and project.store.has_table(name)):
        if name in project.graph.tables:
            return open_snapshot(project.store, project.graph.tables[name])
        if name not in (names := list_table_names(project)):
            cause = (
                f"{project.broken[name]}"
                if name in project.broken
                else f"The tables are: {', '.join(names)}."
            )
            raise DaylakeError(f"There is no table {name!r}. {cause}")
    return open_snapshot(project.store, Table(name, "", ()))


def open_mentioned(project: Project, sql: str) -> dict[str, Snapshot]:
    """The tables that a query may read. Opening only those keeps small queries quick."""
    words = set(re.findall(r"\w+", sql.lower()))
    names = {name for name in project.shipped_tables if words >= set(name.split("."))}
    schemas = {path.name.lower() for path in project.settings.models.glob("*")} & words
    pairs = {f"{a}.{b}" for a, b in re.findall(r'(\w+)"?\s*\.\s*"?(\w+)', sql.lower()) if a in schemas}
    if not (names | pairs) or words & {
        "information_schema",
        "duckdb_tables",
        "duckdb_views",
        "duckdb_columns",
    }:
        names = set(list_table_names(project))
    found = {name: open_table(project, name) for name in names}
    for name in pairs - names:
        try:
            found[name] = open_table(project, name)
        except DaylakeError:
            # The word before the dot may be an alias.
            if name in project.broken:
                raise
    return found


def read_table(
    project: Project, name: str, first: date | str | None, last: date | str | None
) -> "pd.DataFrame":
    from daylake.engines.frames import read_frame

    snapshot = open_table(project, name)
    if (first or last) and not snapshot.stored.day:
        raise DaylakeError(f"{name} has no day column, so it cannot be read by days.")
    if project.is_sample:
        log.warning("%s is sample data: no source is set.", name)
    files = snapshot.files([parse_window(first, last)] if first or last else None)
    return read_frame(files, project.settings.memory_mb)


def read(table: str, first: date | str | None = None, last: date | str | None = None) -> "pd.DataFrame":
    """Return a table such as `stocks.gold`, in the order of its key.

    `first` and `last` limit the days; both are included.
    """
    return read_table(load_project(), table, first, last)

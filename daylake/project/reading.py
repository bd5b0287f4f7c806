"""Finding a table's rows by name. Readers get what is stored, even while its model is changed or broken."""

import logging
import re
from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import TYPE_CHECKING

from daylake.errors import DaylakeError
from daylake.project.loading import Project, load_project
from daylake.storage.snapshots import APPLICATION, Snapshot, open_snapshot
from daylake.tables.days import parse_window
from daylake.tables.declarations import Table, TableFiles, schema_of
from daylake.tables.headers import may_be_view

if TYPE_CHECKING:
    import pandas as pd

Moment = date | str | None

log = logging.getLogger(__name__)


def list_table_names(project: Project) -> list[str]:
    """Return the names of the project's tables, including stored ones whose model is broken.

    What is still stored of a model that has been deleted, or has become a view, is left out.
    """
    broken_python = {schema_of(name) for name, one in project.broken.items() if one.file.endswith(".py")}
    stored = {
        name
        for name in project.store.list_tables()
        if name in project.broken or schema_of(name) in broken_python
    }
    folder = project.settings.models.parent
    broken_views = {name for name, one in project.broken.items() if may_be_view(folder / one.file)}
    return sorted({*project.graph.tables, *stored.difference(project.views, broken_views)})


def _is_known_stored(project: Project, name: str) -> bool:
    """Return whether this is a pipeline's own table or a built model, as far as that shows without SQL."""
    file = project.settings.models / f"{name.replace('.', '/')}.sql"
    has_file = re.fullmatch(r"\w+\.\w+", name) and file.exists() and not may_be_view(file)
    return name in project.declared_tables or bool(has_file and project.store.has_table(name))


def _open_view(project: Project, name: str, as_of: Moment) -> TableFiles | None:
    """Return the view of this name, if there is one, over its tables as they were at that time."""
    is_shipped = name in project.shipped_names and not project.has_own_file(name)
    if is_shipped or _is_known_stored(project, name) or not (view := project.views.get(name)):
        return None
    inputs = {one.table: go_back(open_table(project, one.table), as_of).files() for one in view.inputs}
    return TableFiles(view, (), inputs=inputs)


def open_table(project: Project, name: str) -> Snapshot:
    """Return the latest snapshot of a table, or raise if there is no table of this name.

    A shipped table, or a built model that still has its file, is opened without looking at any SQL.
    """
    name = name.lower()
    if table := project.declared_tables.get(name):
        return open_snapshot(project.store, table)
    if name in project.shipped_names and not project.has_own_file(name):
        # Earlier formats noted less of a table than its readers need.
        stored = open_snapshot(project.store, Table(name, "", ()))
        if "is_derived" in (stored.ledger.declared or ()):
            return stored
    if not _is_known_stored(project, name):
        if name in project.views:
            raise DaylakeError(f"{name} is a view, so nothing is stored of it. `daylake query` reads it.")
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


def open_mentioned(project: Project, sql: str, as_of: Moment) -> dict[str, TableFiles]:
    """Return the tables and views that a query may read. Opening only those keeps small queries quick."""
    words = set(re.findall(r"\w+", sql.lower()))
    names = {name for name in project.shipped_names if words >= set(name.split("."))}
    schemas = {path.name.lower() for path in project.settings.models.glob("*")} & words
    pairs = {
        f"{a}.{b}"
        for a, b in re.findall(r'(\w+)"?\s*\.\s*"?(\w+)', sql.lower())
        if a in schemas or project.settings.dbt.project
    }
    if not (names | pairs) or words & {
        "information_schema",
        "duckdb_tables",
        "duckdb_views",
        "duckdb_columns",
    }:
        names = set(list_table_names(project))
    views = {name: view for name in pairs if (view := _open_view(project, name, as_of))}
    found = {name: open_table(project, name) for name in names - views.keys()}
    for name in pairs - names - views.keys():
        try:
            found[name] = open_table(project, name)
        except DaylakeError:
            # The word before the dot may be an alias.
            if name in project.broken:
                raise
    return {name: go_back(snapshot, as_of).files() for name, snapshot in found.items()} | views


def go_back(snapshot: Snapshot, as_of: Moment) -> Snapshot:
    """Return the version of the table that was current at `as_of`. A day alone means the end of that day."""
    if as_of is None:
        return snapshot
    from daylake.storage.maintenance import require_kept

    name, delta, limit = snapshot.table.name, snapshot.delta, _parse_moment(as_of).timestamp() * 1000
    if snapshot.table.locate:
        raise DaylakeError(f"{name} is not a Delta table, so it has no versions.")
    if delta is None:
        return snapshot
    entries = [entry for entry in delta.history() if APPLICATION in entry]
    if (version := next((one["version"] for one in entries if one["timestamp"] <= limit), None)) is None:
        if entries and entries[-1]["version"] > 1:
            raise DaylakeError(f"No version of {name} from {as_of} is kept. See the setting keep_days.")
        return Snapshot(snapshot.store, snapshot.stored, None)
    require_kept(old := open_snapshot(snapshot.store, snapshot.table, version), version)
    return old


def _parse_moment(given: date | str) -> datetime:
    text = given.isoformat() if isinstance(given, date) else given.strip()
    try:
        found = (
            datetime.fromisoformat(text)
            if len(text) > 10
            else datetime.combine(date.fromisoformat(text), time.max)
        )
    except ValueError:
        raise DaylakeError(f"{text!r} is not a time such as 2024-01-31 or 2024-01-31T09:30:00Z.") from None
    return found if found.tzinfo else found.replace(tzinfo=UTC)


def find_rows(project: Project, name: str, first: Moment, last: Moment, as_of: Moment) -> TableFiles:
    """Return these days of a table or view, as they were at that time."""
    days = (parse_window(first, last),) if first or last else None
    if view := _open_view(project, name.lower(), as_of):
        files = replace(view, days=days)
    else:
        files = go_back(open_table(project, name), as_of).files(days)
    if days and not files.table.day:
        raise DaylakeError(f"{name} has no day column, so it cannot be read by days.")
    return files


def read_table(project: Project, name: str, first: Moment, last: Moment, as_of: Moment) -> "pd.DataFrame":
    """Return these days of a table or view as a DataFrame, as they were at `as_of`."""
    import duckdb

    from daylake.engines.duckdb import explain_error
    from daylake.engines.frames import read_frame

    files = find_rows(project, name, first, last, as_of)
    if project.is_sample:
        log.warning("%s is sample data: no source is set.", name)
    try:
        return read_frame(files, project.settings.memory_mb)
    except duckdb.Error as error:
        raise DaylakeError(f"{name} could not be read: {explain_error(error)}") from None


def read(table: str, first: Moment = None, last: Moment = None, *, as_of: Moment = None) -> "pd.DataFrame":
    """Return a table such as `stocks.gold`, in the order of its key.

    `first` and `last` limit the days; both are included. `as_of` gives the rows as they were at that time.
    """
    return read_table(load_project(), table, first, last, as_of)

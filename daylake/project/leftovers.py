"""Stored tables that nothing declares any more, such as those of renamed or deleted models."""

import time
from dataclasses import dataclass
from typing import ClassVar

from daylake.project.loading import Project, find_plugins
from daylake.project.reading import list_table_names
from daylake.storage.snapshots import Snapshot, open_snapshot
from daylake.storage.staging import PERIOD
from daylake.tables.declarations import Table
from daylake.transform.graph import Failed


@dataclass(frozen=True)
class Noticed:
    """A record of when upkeep first found a table left over. Writing the table again resets the wait."""

    KIND: ClassVar[str] = "leftovers"
    at: float
    ledger_name: str | None


@dataclass(frozen=True)
class Leftover:
    """A table that is stored and not declared."""

    snapshot: Snapshot
    reason_to_stay: str | None
    """Why upkeep never removes it, if that is so."""

    def describe(self) -> str:
        """Say what becomes of the table."""
        found = self.snapshot
        start = f"{found.table.name} ({found.ledger.rows:,} rows) is left over"
        if self.reason_to_stay:
            return f"{start}, and stays because {self.reason_to_stay}. To remove it, delete {found.url}."
        days = found.store.keep_days
        return f"{start} from a renamed or deleted model. Upkeep removes it {days} days after noticing that."


def list_leftovers(project: Project) -> dict[str, Leftover]:
    """Return the leftover tables by name. The tables of a broken model or source are not among them."""
    declared, found = set(list_table_names(project)), {}
    for name in project.store.list_tables():
        if name not in declared and name.replace(".landed_", ".", 1) not in project.broken:
            snapshot = open_snapshot(project.store, Table(name, "", ()))
            if snapshot.delta:
                # Format 2 shows a user's tables only by the name of their partition column.
                was_own = snapshot.delta.metadata().partition_columns == [PERIOD]
                is_own = (snapshot.ledger.declared or {}).get("is_derived", was_own)
                found[name] = Leftover(snapshot, _find_reason_to_stay(project, snapshot.stored, is_own))
    return found


def _find_reason_to_stay(project: Project, table: Table, is_own: bool) -> str | None:
    if table.schema not in project.shipped and any(one.name == table.schema for one in find_plugins()):
        return f"no source is set for {table.schema}"
    if not is_own or (".landed_" in table.name and not table.inputs):
        return "no model could build its rows again"
    if not any(project.settings.models.glob("[!.]*")):
        return f"the folder {project.settings.models} is missing or empty"
    return None


def remove_leftovers(project: Project, stored: list[Table]) -> list[str]:
    """Note which tables are left over, remove those that have been for `keep_days`, and return their names.

    One stays while another of the `stored` tables was built from it, since erasure follows those links.
    """
    from daylake.storage import maintenance

    store, leftovers, now, due = project.store, list_leftovers(project), time.time(), set[str]()
    for table in stored:
        leftover, noticed = leftovers.get(table.name), store.read_state(Noticed, table.name)
        if not leftover or leftover.reason_to_stay:
            if noticed:
                store.delete_state(Noticed, table.name)
        elif not noticed or noticed.ledger_name != leftover.snapshot.ledger_name:
            store.write_state(table.name, Noticed(now, leftover.snapshot.ledger_name))
        elif now - noticed.at >= store.keep_days * 86_400:
            due.add(table.name)
    left = {table.name: table for table in stored}
    while unread := (due & left.keys()) - {one.table for table in left.values() for one in table.inputs}:
        for name in unread:
            store.delete_state(Failed, name)
            maintenance.delete_table(store, left.pop(name))
            store.delete_state(Noticed, name)
    return sorted(due - left.keys())

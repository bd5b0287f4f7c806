"""Remembering which tables had nothing due, so that a run need not open them to find that out again."""

import json
from contextlib import suppress
from hashlib import blake2b
from typing import Self

from daylake.storage.home import write_atomically
from daylake.storage.snapshots import read_stamp
from daylake.storage.store import Store
from daylake.tables.declarations import Table
from daylake.transform.graph import Graph, LakeState
from daylake.transform.planner import write_recipe


class Settled:
    """A cached record of the tables that had no day due.

    For each it keeps a digest of everything that decides which days are due. Losing it only costs time.
    """

    def __init__(self, store: Store) -> None:
        self.path, self.noted, self.known = store.cache / "settled.json", dict[str, str](), dict[str, str]()
        with suppress(FileNotFoundError, ValueError):
            self.known = json.loads(store.read_cached(self.path.name))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.noted:
            with suppress(OSError):
                write_atomically(self.path, json.dumps(self.known).encode())

    def holds(self, graph: Graph, table: Table) -> bool:
        """Return whether nothing has changed since the table last had no missing or stale day."""
        return table.name in self.known and self.known[table.name] == _digest(graph.read(), table)

    def note(self, state: LakeState, table: Table) -> None:
        """Record that the table has no day due.

        Call this while the table is locked, with the state that its inputs were read from.
        """
        if digest := _digest(state, table):
            self.known[table.name] = self.noted[table.name] = digest


def _digest(state: LakeState, table: Table) -> str | None:
    stamps = [read_stamp(state.graph.store, table), *(state.stamp(source.table) for source in table.inputs)]
    if table.recomputed or not all(stamps):
        return None
    calendar = state.calendars[table.schema]
    parts = [stamps, calendar, write_recipe(table, calendar.partitions.first), table.files_by]
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()

"""Keeping a copy of a table in a store outside the lake."""

import logging
from collections.abc import Collection, Mapping
from datetime import date
from typing import TYPE_CHECKING, Protocol

from daylake.days import describe, stretches
from daylake.home import lock
from daylake.ledger import Ledger
from daylake.tables import Rows, Table

if TYPE_CHECKING:
    from daylake.store import Store

log = logging.getLogger(__name__)


class Destination(Protocol):
    """It remembers what it holds, in the same transaction as the rows, so a failed load is done again."""

    name: str

    def read_contents(self) -> Mapping[date, str]:
        """For each day loaded, the `contents` value that came with it."""

    def replace(self, rows: Rows, contents: Mapping[date, str]) -> None:
        """Replace exactly the days in `contents` by the rows, all or nothing."""


def find_behind(destination: Destination, ledger: Ledger) -> set[date]:
    held = destination.read_contents()
    return {day for day, record in ledger.days.items() if held.get(day, "0") != str(record.content)}


def export(store: "Store", table: Table, destination: Destination, rebuilt: Collection[date] = ()) -> str:
    """Load the days that the destination lacks, and those just rebuilt. Return them in words."""
    with lock(store.root, f"{table.name}.export"):
        snapshot = store.snapshot(table)
        days = find_behind(destination, snapshot.ledger).union(rebuilt)
        if days:
            log.info("%s: loading %s into %s", table.name, describe(days), destination.name)
            contents = {day: str(snapshot.ledger.days[day].content) for day in sorted(days)}
            destination.replace(snapshot.rows(stretches(days)), contents)
    return describe(days) or "none: all were up to date"

"""Keeping what a step says of its work, so that the UI can show it later."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from daylake.storage.snapshots import Snapshot
from daylake.tables.declarations import TableFiles


def dump_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return a step's metadata in a form that JSON can hold, leaving out values of unknown types.

    Where a value stands for a table's rows, only the table's name and the days are kept, never the rows.
    """
    kept: dict[str, Any] = {}
    for name, value in metadata.items():
        if isinstance(value, str | int | float):
            kept[name] = value
        elif isinstance(value, Path):
            kept[name] = {"path": str(value)}
        elif isinstance(value, Snapshot):
            kept[name] = {"table": value.table.name, "is_rejected": True}
        elif isinstance(value, TableFiles):
            days = [[str(window.first), str(window.last)] for window in value.days or ()]
            kept[name] = {"table": value.table.name, "days": days}
    return kept

"""The statistics by which other Delta readers skip files. They are taken from each file's own footer."""

import json
from datetime import UTC, date, datetime, timedelta
from typing import Any, BinaryIO

from daylake.tables.declarations import Table

MAX_TEXT = 32


def list_described(table: Table) -> list[str]:
    """Return the columns that get statistics: dates, timestamps, integers and the columns of the key.

    No personal column is among them, since the log outlives an erasure. Floats get no minimum or maximum,
    since they may be NaN.
    """
    kinds = ("date", "timestamp", "long")
    return [c.name for c in table.columns if not c.personal and (c.type in kinds or c.name in table.key)]


def describe_file(table: Table, file: BinaryIO) -> str:
    """Return the statistics of a Parquet file as the JSON that Delta's log keeps for it."""
    import pyarrow.parquet

    footer = pyarrow.parquet.read_metadata(file)
    found: dict[str, Any] = {"numRecords": footer.num_rows, "minValues": {}, "maxValues": {}, "nullCount": {}}
    places = {footer.schema.column(at).path: at for at in range(footer.num_columns)}
    groups = [footer.row_group(at) for at in range(footer.num_row_groups)]
    for name in filter(places.__contains__, list_described(table)):
        parts = [group.column(places[name]).statistics for group in groups]
        if not parts or not all(part is not None and part.has_null_count for part in parts):
            continue
        filled = [part for part in parts if part.num_values]
        if all(part.has_min_max for part in filled):
            found["nullCount"][name] = sum(part.null_count for part in parts)
            if ends := _find_ends(filled):
                found["minValues"][name], found["maxValues"][name] = ends
    return json.dumps(found, separators=(",", ":"))


def _find_ends(parts: list[Any]) -> tuple[object, object] | None:
    try:
        low, high = min(part.min for part in parts), max(part.max for part in parts)
        if isinstance(low, datetime):
            # Delta keeps milliseconds.
            instants = (one.replace(tzinfo=UTC) for one in (low, high + timedelta(microseconds=999)))
            first, last = (one.isoformat(timespec="milliseconds").replace("+00:00", "Z") for one in instants)
            return first, last
    except (ValueError, OverflowError):
        return None
    if isinstance(low, date):
        return str(low), str(high)
    is_short = isinstance(low, str) and max(len(low), len(high)) <= MAX_TEXT
    return (low, high) if is_short or type(low) is int else None

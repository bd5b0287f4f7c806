"""The records of the price files, as the landed table's ledger keeps them."""

from collections.abc import Mapping
from typing import Any

from daylake.ingest import Tracked, Tracker, count_copied_rows
from daylake.storage import dump_records, load_records, upgrade_price_notes


def write_records(tracker: Tracker) -> dict[str, Any]:
    return {
        "tracked": dump_records(tracker.records),
        "duplicates": count_copied_rows(tracker.records),
        "files": None,
    }


def read_records(notes: Mapping[str, Any]) -> dict[str, Tracked]:
    return load_records(Tracked, upgrade_price_notes(notes).get("tracked"))

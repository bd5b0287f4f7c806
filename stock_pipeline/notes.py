"""The records of the price files, as the landed table's ledger keeps them."""

from collections.abc import Mapping
from typing import Any

from daylake.ingest import Tracker
from daylake.storage import upgrade_price_notes


def write_records(tracker: Tracker) -> dict[str, Any]:
    return {
        "tracked": tracker.dump(),
        "duplicates": tracker.count_copied_rows(),
        "files": None,
    }


def read_tracker(notes: Mapping[str, Any], rules: Mapping[str, object]) -> Tracker:
    return Tracker.load(upgrade_price_notes(notes).get("tracked"), rules)

"""The records of the price files, as the landed table's ledger keeps them."""

import json
from collections.abc import Mapping
from typing import Any

from daylake.ingest import Tracked, Tracker, count_copied_rows, write_rules
from daylake.storage import dump_records, load_records


def write_records(tracker: Tracker) -> dict[str, Any]:
    return {
        "tracked": dump_records(tracker.records),
        "duplicates": count_copied_rows(tracker.records),
        "files": None,
    }


def read_records(notes: Mapping[str, Any]) -> dict[str, Tracked]:
    if files := notes.get("files"):
        # Format 1 had one set of rules for all files, and did not count their rows.
        given = json.loads(notes["rules"])
        headers = {f"headers.{name}": names for name, names in given.pop("headers").items()}
        # The space keeps them from being today's, so that the files that are still there are read again.
        rules = write_rules({key: value for key, value in (given | headers).items() if value}) + " "
        return {name: Tracked(one["stamp"], one["digest"], rules, 1) for name, one in files.items()}
    return load_records(Tracked, notes.get("tracked"))

"""Upgrading from format 2, whose tables open as they are.

Releases of that format could not read a file that holds a whole year.
"""

import json
import os
from collections.abc import Mapping
from typing import Any

from daylake.storage.home import read_format, write_atomically
from daylake.storage.migrations.format_1 import Stored
from daylake.storage.migrations.format_1 import upgrade_home as upgrade_format_1
from daylake.storage.migrations.format_1 import upgrade_manifest as upgrade_manifest_1
from daylake.storage.store import Store


def upgrade_home(own: Store, sample: Store) -> None:
    """Bring a home of any earlier format up to date, so that earlier releases refuse it."""
    upgrade_format_1(own, sample)
    if read_format(own.root) == 2 and os.access(own.root, os.W_OK):
        write_atomically(own.root / "format", b"3\n")


def upgrade_file_notes(notes: Mapping[str, Any], prefix: str) -> tuple[Mapping[str, Any], str]:
    """Return the upgraded notes of a `file_source`, and the prefix that its stored rows' file names lack.

    Format 2 named a file by its path inside the source. It also had one rule for the types of all columns,
    including the day column.
    """
    if "typing" in notes or not notes.get("files", {}).get("rows"):
        return notes, ""
    fields, rows = notes["files"]["fields"], {}
    at = fields.index("rules")
    for name, record in notes["files"]["rows"].items():
        rules = json.loads(record[at] or "{}")
        types = {f"types.{key}": kind for key, kind in rules.pop("types", {}).items() if key != rules["day"]}
        upgraded = json.dumps({key: rule for key, rule in rules.items() if rule or key == "parse"} | types)
        rows[prefix + name] = [*record[:at], upgraded, *record[at + 1 :]]
    return {**notes, "files": {"fields": fields, "rows": rows}}, prefix


def upgrade_manifest(stored: Stored) -> Stored:
    """Return Glue's manifest with its entries split into the tracker's records and the converted files'."""
    if "tracked" in stored:
        return stored
    old = upgrade_manifest_1(stored)["entries"]
    entries = {name: dict(zip(old["fields"], row, strict=True)) for name, row in old["rows"].items()}

    def pick(fields: list[str], names: list[str]) -> Stored:
        return {"fields": fields, "rows": {name: [entries[name][key] for key in fields] for name in names}}

    tracked = [key for key in old["fields"] if key in ("stamp", "digest", "rules", "rows", "is_copy")]
    converted = ["files", "rows", "rejected", "rejects_file", "columns"]
    filled = [name for name, entry in entries.items() if entry["rows"]]
    return {**stored, "tracked": pick(tracked, list(entries)), "entries": pick(converted, filled)}

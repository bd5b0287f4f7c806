"""Upgrading from format 1, which kept some state on the host, and its records as bare lists.

Ledgers, notes and manifests are upgraded as they are read, since a table's old versions keep theirs. Each
function leaves alone what is in a later format.
"""

import json
import os
import re
import shutil
import sqlite3
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from daylake.storage.home import read_format, write_atomically
from daylake.storage.locks import lock
from daylake.storage.store import Store
from daylake.tables.declarations import Column, Table

Stored = Mapping[str, Any]

_HOST_STATE = ("alerts", "calendars", "databricks_jobs", "exports", "failures", "remote")


def upgrade_home(own: Store, sample: Store) -> None:
    """Upgrade a home of format 1, by moving the host's state into the store.

    The format's number changes only once the state is copied, so a killed process loses nothing.
    """
    home = own.root
    if read_format(home) != 1 or not os.access(home, os.W_OK):
        return
    with lock(home, "upgrade"):
        if read_format(home) != 1:
            return
        for store in (own, sample):
            for name, fields in _convert_state(store.root):
                store.folder.write(f"state/{name}.json", json.dumps(fields).encode())
            if store.is_remote:
                _upload(store, "glue/logs", "glue/logs_daylake")
        _move_sample_history(own, sample)
        write_atomically(home / "format", b"2\n")
        for root in (home, sample.root):
            for folder in _HOST_STATE:
                shutil.rmtree(root / folder, ignore_errors=True)
            for name in ("catalog.json", "redshift.json"):
                (root / "glue" / name).unlink(missing_ok=True)


def _convert_state(root: Path) -> Iterator[tuple[str, Any]]:
    """Yield the name and fields of each record of old state.

    Calendars are left out, since they follow from the landed tables.
    """

    def read(folder: str, pattern: str = "[!.]*.json") -> Iterator[tuple[str, Any]]:
        return ((path.stem, json.loads(path.read_bytes())) for path in (root / folder).glob(pattern))

    for _, tables in read("failures"):
        yield from ((f"failures/{table}", {"days": days}) for table, days in tables.items())
    for job, days in read("databricks_jobs"):
        yield f"databricks_jobs/{job}", {"days": days}
    for table, hosts in read("exports"):
        yield from (
            (f"unity_catalog/{table}", {"host": host, "contents": held}) for host, held in hosts.items()
        )
    for path in (root / "remote").glob("[!.]*"):
        yield f"remote/{path.name}", {"token": path.read_text()}
    for path in (root / "alerts").glob("[!.]*"):
        yield f"alerts/{path.name}", {"at": path.stat().st_mtime}
    for _, loaded in read("glue", "redshift.json"):
        yield "redshift/logs", loaded
    for _, catalog in read("glue", "catalog.json"):
        files = {name: {"rows": rows, "schema": schema} for name, (rows, schema) in catalog["files"].items()}
        yield "glue_catalog/logs", catalog | {"files": files}


def _upload(store: Store, *folders: str) -> None:
    for path in (path for folder in folders for path in (store.root / folder).rglob("*") if path.is_file()):
        store.folder.write(path.relative_to(store.root).as_posix(), path.read_bytes())


def _move_sample_history(own: Store, sample: Store) -> None:
    """Hand the home's Dagster instance to the samples, if it has seen nothing but samples.

    From format 2 on, samples have a Dagster instance of their own.
    """
    has_own_data = own.list_tables() or any(
        (own.root / name).exists() for name in ("glue", "databricks_jobs", "fanout")
    )
    if not has_own_data and (own.root / "dagster").exists() and sample.root.exists():
        (own.root / "dagster").rename(sample.root / "dagster")


def upgrade_instance(folder: Path, tables: Collection[Table]) -> None:
    """Drop the previews of rows from Dagster's history, except in schemas that have no personal column."""
    if (folder / "format").exists():
        return
    personal = {table.schema for table in tables if table.shown_names != table.column_names}
    harmless = {table.schema for table in tables} - personal

    def drop(fields: dict[str, Any]) -> dict[str, Any]:
        if entries := fields.get("metadata_entries"):
            fields["metadata_entries"] = [one for one in entries if one["label"] != "preview"]
        return fields

    def clean(event: str, asset: str | None) -> str:
        is_harmless = asset and json.loads(asset)[0] in harmless
        return event if is_harmless else json.dumps(json.loads(event, object_hook=drop))

    for shard in folder.glob("history/runs/*.db"):
        with closing(sqlite3.connect(shard, timeout=60)) as database:
            database.create_function("clean", 2, clean)
            for table, column in [("event_logs", "event"), ("asset_keys", "last_materialization")]:
                has_preview = f"{column} like '%\"preview\"%'"
                database.execute(
                    f"update {table} set {column} = clean({column}, asset_key) where {has_preview}"
                )
            if database.total_changes:
                database.executescript("vacuum; pragma wal_checkpoint(truncate)")
    write_atomically(folder / "format", b"2\n")


def drop_sample_days(instance: Any, pipelines: Collection[str]) -> None:
    """Wipe the assets that the samples filled, when they shared the user's Dagster instance."""
    cursors = instance.daemon_cursor_storage
    for cursor, value in cursors.get_cursor_values({f"daylake/{name}" for name in pipelines}).items():
        if value == "sample":
            name = cursor.partition("/")[2]
            instance.wipe_assets([key for key in instance.all_asset_keys() if key.path[0] == name])
            cursors.set_cursor_values({cursor: "own"})


def upgrade_ledger(stored: Stored) -> Stored:
    """Return a ledger of format 1 with the fields of its days named.

    Such a ledger held no declaration of its table, so it gets None for that.
    """
    if "format" in stored:
        return stored
    days = _name_fields("rows content inputs warnings totals", stored["days"])
    return {**stored, "format": 1, "days": days, "declared": None, "warnings": {}}


def upgrade_columns(table: Table, delta_schema: str) -> Table:
    """Return the table with the columns of its Delta schema, for a ledger that holds no declaration."""
    declared = {column.name: column for column in table.columns}
    *fields, _ = json.loads(delta_schema)["fields"]
    columns = (replace(declared.get(f["name"], Column(f["name"], "")), type=f["type"]) for f in fields)
    return replace(table, columns=tuple(columns))


def upgrade_manifest(stored: Stored) -> Stored:
    """Give each entry of Glue's manifest the rules and columns that all of them shared."""
    if stored["format"] != 1:
        return stored
    given = {"types": stored["types"], "partition_keys": stored["keys"]}
    rules = json.dumps(given, sort_keys=True, separators=(",", ":"))
    rows = {name: [*entry, rules, [*stored["types"]]] for name, entry in stored["entries"].items()}
    fields = "stamp digest files rows rejected rejects_file rules columns"
    return {**stored, "entries": _name_fields(fields, rows)}


def upgrade_price_notes(notes: Stored) -> Stored:
    """Return the notes on price files, with each file given the rules that all of them shared.

    Format 1 did not count the files' rows, so each is given a count of 1.
    """
    if not (files := notes.get("files")):
        return notes
    given = json.loads(notes["rules"])
    headers = {f"headers.{name}": names for name, names in given.pop("headers").items()}
    # The space keeps them from being today's, so that the files that are still there are read again.
    rules = json.dumps({key: value for key, value in (given | headers).items() if value}) + " "
    rows = {name: [one["stamp"], one["digest"], rules, 1] for name, one in files.items()}
    return {"tracked": _name_fields("stamp digest rules rows", rows)}


def upgrade_log_notes(notes: Stored) -> Stored:
    """Return the notes on access logs, split into records of the logs, of the tracker and of the files."""
    if "format" in notes:
        return notes
    old = notes.get("files", {})
    last_names = {log: name for name, (_, log, _) in old.items()}
    logs = {name: [*log, last_names.get(name, "")] for name, log in notes.get("logs", {}).items()}
    tracked = {name: [stamp, "", notes["rules"], lines] for name, (stamp, _, lines) in old.items()}
    log_fields = "first first_length checksums lines terminated records bad days offset file"
    return {
        "logs": _name_fields(log_fields, logs),
        "tracked": _name_fields("stamp digest rules rows", tracked),
        "files": _name_fields("log", {name: [log] for name, (_, log, _) in old.items() if log}),
        "rules": notes.get("rules"),
    }


def list_old_spellings(user_id: str) -> list[str]:
    """Return the other spellings of a cleaned id that stored rows may have.

    Format 1 hashed each id as it was spelled, without cleaning it.
    """
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", user_id):
        return [user_id.upper()]
    return [f"{user_id}.0"] if user_id.isdecimal() else []


def _name_fields(fields: str, rows: Stored) -> Stored:
    return {"fields": fields.split(), "rows": rows}

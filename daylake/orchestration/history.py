"""Looking after the SQLite files of daylake's own Dagster instance. No other instance is touched."""

import json
import logging
import shutil
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dagster import DagsterInstance

_EVENTS = [
    ("event_logs", "event"),
    ("asset_keys", "last_materialization"),
    ("asset_check_executions", "evaluation_event"),
]
_PREVIEWS = ("preview", "latest rows", "rejected rows", "days with rows")
_TEXTS = ("message", "user_message", "description")
_MARKS = ("ErrorInfo", "FAILURE", "Failed: ", '"passed": false', '"level": 40', *_PREVIEWS)
"""Only an event that has one of these is parsed."""
_CLEAN_TICKS = """
    update job_ticks set tick_body = json_set(tick_body, '$.skip_reason', null)
    where json_extract(tick_body, '$.skip_reason') is not null
"""
_PRUNE = """
    delete from event_logs where (
        run_id in (select id from pruned) or (run_id = '' and timestamp < (select at from cutoff))
    ) and id not in (
        select max(id) from event_logs where dagster_event_type = 'ASSET_MATERIALIZATION'
        group by asset_key, partition
    );
    delete from asset_event_tags where event_id not in (select id from event_logs);
    delete from asset_check_executions where (
        run_id in (select id from pruned) or (run_id = '' and create_timestamp < (select at from cutoff))
    ) and id not in (
        select max(id) from asset_check_executions where execution_status <> 'PLANNED'
        group by asset_key, check_name
    );
"""


@contextmanager
def _open(shard: Path, always_vacuums: bool = False) -> Iterator[sqlite3.Connection]:
    """Open a SQLite file for one transaction, and vacuum it afterwards if it changed.

    Vacuuming gives back the free pages, so that the file keeps nothing of what was removed.
    """
    with closing(sqlite3.connect(shard, timeout=60)) as database:
        with database:
            yield database
        if database.total_changes or always_vacuums:
            database.executescript("vacuum; pragma wal_checkpoint(truncate)")


def prune_runs(instance: "DagsterInstance", keep_days: int) -> int:
    """Remove old runs and old events of no run, and return the number of runs.

    Each partition's latest materialization stays, and each check's result.
    """
    import dagster as dg

    ended = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
    cutoff, root = datetime.now(UTC) - timedelta(days=keep_days), Path(instance.root_directory)
    runs = instance.get_run_ids(dg.RunsFilter(statuses=ended, updated_before=cutoff))
    with _open(root / "history/runs/index.db") as index:
        index.execute("create temp table pruned (id text primary key)")
        index.executemany("insert into pruned values (?)", zip(runs))
        index.execute("create temp table cutoff as select ? as at", [f"{cutoff:%Y-%m-%d %H:%M:%S.%f}"])
        index.executescript(_PRUNE)
    # What the reconciler reports belongs to no run, and Dagster keeps a copy of it in a file with no name.
    for shard in root.glob("history/runs/.db"):
        with _open(shard) as database:
            database.execute("delete from event_logs")
    _remove_runs(instance, runs)
    return len(runs)


def _remove_runs(instance: "DagsterInstance", runs: Collection[str]) -> None:
    root = Path(instance.root_directory)
    for run in runs:
        for path in root.glob(f"history/runs/{run}.db*"):
            path.unlink()
        shutil.rmtree(root / "storage" / run, ignore_errors=True)
        instance.run_storage.delete_run(run)


def forget_table(instance: "DagsterInstance", name: str) -> None:
    """Remove all that is recorded of a table and its exports, with the runs that built or loaded it."""
    root, key = Path(instance.root_directory), json.dumps(name.split("."))
    is_its, values = "(asset_key = ? or instr(asset_key, ?) = 1)", [key, f"{key[:-2]}_in_"]
    with _open(root / "history/runs/index.db") as index:
        found = index.execute(f"select distinct run_id from event_logs where {is_its}", values)
        runs = [run for (run,) in found if run]
    _remove_runs(instance, runs)
    with _open(root / "history/runs.db", always_vacuums=True):
        pass
    for shard in root.glob("history/runs/*.db"):
        with _open(shard) as database:
            for table in ("event_logs", "asset_keys", "asset_event_tags", "asset_check_executions"):
                database.execute(f"delete from {table} where {is_its}", values)


def redact(folder: Path, notice: str, previewed: Collection[str] = ()) -> None:
    """Put the notice in place of every error's text, and drop the previews of the `previewed` tables.

    The runs' printed output goes too, since it repeats the errors.
    """

    def clean(event: str, asset: str | None) -> str:
        hidden = _PREVIEWS if asset and ".".join(json.loads(asset)) in previewed else ()

        def change(fields: dict[str, Any]) -> dict[str, Any]:
            if "metadata_entries" in fields:
                fields["metadata_entries"] = [
                    e for e in fields["metadata_entries"] if e["label"] not in hidden
                ]
            if _is_error(fields):
                fields |= {name: notice for name in _TEXTS if fields.get(name)}
            return fields

        stored, changed = json.loads(event), json.loads(event, object_hook=change)
        return event if changed == stored else json.dumps(changed)

    for shard in folder.glob("history/runs/*.db"):
        with _open(shard) as database:
            database.create_function("clean", 2, clean)
            for table, column in _EVENTS:
                is_suspect = " or ".join(f"instr({column}, '{mark}')" for mark in _MARKS)
                cleaned = f"clean({column}, asset_key)"
                database.execute(
                    f"update {table} set {column} = {cleaned} where ({is_suspect}) and {column} <> {cleaned}"
                )
    # A sensor gives the errors that it waits on as its reason to skip a tick.
    for shard in folder.glob("schedules/*.db"):
        with _open(shard) as database:
            database.execute(_CLEAN_TICKS)
    for output in folder.glob("storage/*/compute_logs/*"):
        output.write_bytes(b"")


def _is_error(fields: dict[str, Any]) -> bool:
    return (
        fields.get("__class__") in ("SerializableErrorInfo", "UserFailureData")
        or fields.get("passed") is False
        or (fields.get("__class__") == "AssetObservation" and "Failed: " in (fields.get("description") or ""))
        or fields.get("event_type_value", "").endswith(("FAILURE", "RETRY"))
        or (fields.get("__class__") == "EventLogEntry" and fields["level"] >= logging.ERROR)
    )

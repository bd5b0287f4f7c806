"""Looking after the SQLite files of daylake's own Dagster instance. No other instance is touched."""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg

_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_PRUNE = """
    delete from event_logs where run_id in (select id from pruned) and id not in (
        select max(id) from event_logs where dagster_event_type = 'ASSET_MATERIALIZATION'
        group by asset_key, partition
    );
    delete from asset_event_tags where event_id not in (select id from event_logs);
    delete from asset_check_executions where run_id in (select id from pruned) and id not in (
        select max(id) from asset_check_executions where execution_status <> 'PLANNED'
        group by asset_key, check_name
    );
"""


@contextmanager
def _open(shard: Path) -> Iterator[sqlite3.Connection]:
    """The file gives back its free pages, and keeps nothing of what was removed."""
    with closing(sqlite3.connect(shard, timeout=60)) as database:
        with database:
            yield database
        if database.total_changes:
            database.executescript("vacuum; pragma wal_checkpoint(truncate)")


def prune_runs(instance: dg.DagsterInstance, keep_days: int) -> int:
    """Return their number. Each partition's latest materialization stays, and each check's result."""
    cutoff, root = datetime.now(UTC) - timedelta(days=keep_days), Path(instance.root_directory)
    runs = instance.get_run_ids(dg.RunsFilter(statuses=_ENDED, updated_before=cutoff))
    if not runs:
        return 0
    with _open(root / "history/runs/index.db") as index:
        index.execute("create temp table pruned (id text primary key)")
        index.executemany("insert into pruned values (?)", zip(runs))
        index.executescript(_PRUNE)
    for run in runs:
        for path in root.glob(f"history/runs/{run}.db*"):
            path.unlink()
        shutil.rmtree(root / "storage" / run, ignore_errors=True)
        instance.run_storage.delete_run(run)
    return len(runs)

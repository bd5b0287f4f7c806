import json
import os
import re
import sqlite3
from contextlib import closing
from datetime import timedelta
from unittest import mock

import dagster as dg
import pytest
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._daemon import controller
from dagster._daemon.backfill import execute_backfill_iteration_loop

from daylake.orchestration import history
from daylake.orchestration.compat import OWN_DAEMON
from daylake.orchestration.definitions import load_code_location
from daylake.orchestration.event_log import FastEventLog
from daylake.orchestration.instance import find_dagster_home
from daylake.orchestration.location import range_tags
from tests.support import eventful
from tests.support.dagster import QUIET, open_instance
from tests.support.prices import JANUARY
from tests.support.webserver import serve, wait_for
from tests.support.workspace import ROOT

pytestmark = pytest.mark.slow

RUNS = ["00000000-0000-4000-8000-000000000001", "00000000-0000-4000-8000-000000000002"]
SILVER = dg.AssetKey(["stocks", "silver"])
STOCK = "telemetry: {enabled: false}\npython_logs: {python_log_level: INFO}\n"
VOLATILE = re.compile(
    r"\d{4}-\d\d-\d\d \d\d:[\d:.]+|\b1\d{9}\.\d+|[\d.]+m?s\b|duration_ms\\*\": [\d.]+|/(fast|stock)/"
)


def dump(home):
    """Every row of every table of every shard as Dagster reads it, without clock readings, and without the plans that are kept once for a range."""
    found = {}
    for shard in sorted((home / "history" / "runs").glob("*.db")):
        with closing(sqlite3.connect(shard)) as connection:
            for (table,) in connection.execute(
                "select name from sqlite_master where type = 'table'"
            ).fetchall():
                rows = connection.execute(f"select * from {table}").fetchall()
                if table == "event_logs":
                    rows = [
                        (*row[:2], dg.serialize_value(dg.deserialize_value(row[2])), *row[3:]) for row in rows
                    ]
                if shard.name != "index.db":
                    rows = [row[1:] for row in rows if "ASSET_MATERIALIZATION_PLANNED" not in row]
                elif table == "asset_check_executions":
                    rows = [row[1:] for row in rows if "PLANNED" not in row]
                found[shard.name, table] = [
                    re.sub(r"(log_key|file_key)[^,]*| ", "", VOLATILE.sub("", json.dumps(row)))
                    for row in rows
                ]
    return found


def as_stock(home):
    (home / "dagster.yaml").write_text(STOCK)
    instance = dg.DagsterInstance.from_config(str(home))
    assert not isinstance(instance.event_log_storage, FastEventLog)
    return instance


def count_statuses(instance, asset):
    days = eventful.DAYS["partitions_def"]
    statuses = instance.get_status_by_partition(dg.AssetKey(asset), days.get_partition_keys()[:400], days)
    return [
        sum(getattr(s, "value", None) == name for s in statuses.values())
        for name in ("MATERIALIZED", "FAILED")
    ]


@pytest.mark.parametrize("outcome", ["success", "failure"])
def test_it_stores_the_same_rows_as_the_stock_class(lake, outcome):
    stock = lake.write("stock/dagster.yaml", STOCK).parent
    fast = lake.write("fast/dagster.yaml", (ROOT / "dagster.yaml").read_text()).parent
    for home, kind, batch in [(stock, SqliteEventLogStorage, "0"), (fast, FastEventLog, "7")]:
        os.environ["DAGSTER_EVENT_BATCH_SIZE"] = batch
        with dg.DagsterInstance.from_config(str(home)) as instance:
            eventful.materialize(instance, "2020-01-01", "2020-01-10", "success", RUNS[0])
            result = eventful.materialize(instance, "2020-01-05", "2020-01-20", outcome, RUNS[1])
            assert result.success == (outcome == "success")
            assert type(instance.event_log_storage) is kind
    expected, found = dump(stock), dump(fast)
    assert len(expected["index.db", "event_logs"]) > 80 and expected["index.db", "asset_event_tags"]
    assert found.keys() == expected.keys()
    for table in expected:
        assert found[table] == expected[table], table


def test_several_processes_write_at_once_under_a_live_daemon_and_stock_dagster_reads_it(lake):
    home = find_dagster_home(lake.project)
    os.environ.update(DAGSTER_HOME=str(home), PYTHONPATH=str(ROOT))
    lake.write("location.py", "from tests.support.eventful import first, second\n")
    work = [
        ("2020-01-01", "2020-03-31", "success"),
        ("2020-04-01", "2020-06-30", "failure"),
        ("2020-07-01", "2020-09-30", "success"),
    ]
    with serve(lake, "dagster", "dev", "-f", "location.py") as server:
        processes = [lake.spawn("python", "-m", "tests.support.eventful", *arguments) for arguments in work]
        wait_for(
            lambda: server.partitions("second") and all(p.poll() is not None for p in processes),
            "the writers",
        )
        assert [process.communicate()[0] for process in processes] == ["", "", ""]
        assert (server.partitions("first"), server.partitions("second")) == ((274, 0), (183, 91))
    with as_stock(home) as instance:
        assert (count_statuses(instance, "first"), count_statuses(instance, "second")) == (
            [274, 0],
            [183, 91],
        )
        records = instance.fetch_materializations(dg.AssetKey("first"), 1000).records
        tags = instance.event_log_storage.get_event_tags_for_asset(dg.AssetKey("first"))
        latest = instance.get_asset_records([dg.AssetKey("first")])[0].asset_entry.last_materialization_record
        assert (len(records), len(tags), latest) == (274, 274, records[0])
        assert eventful.materialize(instance, "2020-04-01", "2020-04-02", "success").success


def test_a_watcher_sees_a_run_as_it_goes(lake):
    seen = []
    with dg.DagsterInstance.from_config(str(find_dagster_home(lake.project))) as instance:
        instance.watch_event_logs(RUNS[0], None, lambda event, _: seen.append(event.dagster_event_type))
        eventful.materialize(instance, "2020-01-01", "2020-01-10", "success", RUNS[0])
        wait_for(lambda: dg.DagsterEventType.RUN_SUCCESS in seen, "the watcher")
    assert seen.count(dg.DagsterEventType.ASSET_MATERIALIZATION) == 20


def test_a_users_own_dagster_home_is_used_and_not_rewritten(lake):
    config = lake.write("own/dagster.yaml", STOCK)
    os.environ["DAGSTER_HOME"] = str(config.parent)
    lake.ok("run", "stocks", "--sample", "--to", "2023-01-03")
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    lake.ok("run", "stocks")
    assert config.read_text() == STOCK and not (lake.home / "dagster").exists()
    with dg.DagsterInstance.get() as instance:
        assert {day[:7] for day in instance.get_materialized_partitions(SILVER)} == {"2021-01"}
        assert not instance.get_runs()


def test_the_checkout_and_the_home_configure_dagster_alike(lake):
    assert (find_dagster_home(lake.project) / "dagster.yaml").read_text() == (
        ROOT / "dagster.yaml"
    ).read_text()


@pytest.mark.parametrize("is_own", [True, False])
def test_only_the_daemon_of_daylake_dev_looks_at_backfills_more_often(lake, monkeypatch, is_own):
    os.environ.update({OWN_DAEMON: "1"} if is_own else {})
    monkeypatch.setattr(controller, "DEFAULT_DAEMON_INTERVAL_SECONDS", 30)
    monkeypatch.setattr(dg.QueuedRunCoordinator, "dequeue_interval_seconds", 1)
    stop = mock.Mock(**{"wait.side_effect": InterruptedError})
    with dg.DagsterInstance.from_config(str(find_dagster_home(lake.project))) as instance:
        loop = execute_backfill_iteration_loop(mock.Mock(instance=instance), mock.Mock(), stop)
        with pytest.raises(InterruptedError):
            list(loop)
    assert (stop.wait.call_args.args[0] <= 3) == is_own


def test_a_long_range_is_stored_as_stock_dagster_would_read_it_and_old_runs_are_pruned(lake, monkeypatch):
    def read(instance):
        records = instance.fetch_materializations(SILVER, 10_000, ascending=True).records
        return {
            one.partition_key: (
                one.asset_materialization.tags,
                one.asset_materialization.metadata["dagster/partition_row_count"].value,
            )
            for one in records
        }, len(records)

    lake.set(stocks__source=lake.write("A.csv", JANUARY + "2021-06-01,1,1\n"), stocks__end="2021-06-01")
    lake.ok("run")
    with open_instance(lake) as instance:
        job = load_code_location().resolve_job_def("monthly_highest_stock_price")
        job.execute_in_process(QUIET, instance, tags=range_tags("2021-01-04", "2021-06-01"))
    ledger, home = lake.snapshot("stocks.silver").ledger, find_dagster_home(lake.project)
    days = {
        str(day): ({"dagster/data_version": f"{one.content:016x}"}, one.rows)
        for day, one in ledger.days.items()
    }
    with as_stock(home) as instance:
        assert (
            read(instance) == (days, 298)
            and len(instance.event_log_storage.get_event_tags_for_asset(SILVER)) == 298
        )
    assert "removed 0 runs" in lake.ok("upkeep").out
    monkeypatch.setattr(history, "timedelta", lambda days: timedelta(seconds=-1))
    assert "removed 1 runs" in lake.ok("upkeep").out
    with as_stock(home) as instance:
        assert read(instance) == (days, 149) and not instance.get_runs()
        assert instance.get_latest_asset_check_evaluation_record(
            dg.AssetCheckKey(SILVER, "unique_key")
        ).evaluation.passed
    assert [path.name for path in home.glob("history/runs/?*.db")] == ["index.db"]

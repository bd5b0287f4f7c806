"""The command starts no Dagster, and Dagster still learns of all that it did."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import dagster as dg
import pytest

from daylake.orchestration import reconciler
from daylake.orchestration.definitions import load_code_location
from daylake.orchestration.instance import find_dagster_home
from daylake.orchestration.location import Location, range_tags
from daylake.orchestration.sync import follow_lake
from tests.support.dagster import QUIET, Daemon, key, open_instance
from tests.support.prices import JANUARY
from tests.support.site import Event, at, use_site
from tests.support.webserver import serve, wait_for
from tests.test_guest import THEIRS

pytestmark = pytest.mark.slow

WITHOUT_DAGSTER = """
import sys
from daylake.cli.main import main
try:
    main()
finally:
    assert not [name for name in sys.modules if name.startswith("dagster")]
"""
ORDERS = "day,amount,buyer\n2021-01-01,1,Zebedee\n2021-01-02,2,Zebedee\n2021-01-03,3,Zebedee\n"
SOURCE = 'import daylake\norders = daylake.file_source("orders.csv", day="day"{})\n'


@pytest.fixture
def shop(lake):
    lake.write("orders.csv", ORDERS)
    lake.write("models/shop/sources.py", SOURCE.format(""))
    lake.write("models/shop/amounts.sql", "select day, amount::int as amount from shop.orders")
    lake.ok("run")
    return lake


def list_events(instance, name):
    found = instance.fetch_materializations(key(name), 1000, ascending=True).records
    return [record.asset_materialization for record in found]


def is_in_history(lake, text):
    files = filter(Path.is_file, (lake.home / "dagster").rglob("*"))
    return any(text.encode() in path.read_bytes() for path in files)


def list_red(instance, name):
    days = load_code_location().resolve_assets_def(key(name)).specs_by_key[key(name)].partitions_def
    found = instance.get_status_by_partition(key(name), days.get_partition_keys()[:5], days)
    return sorted(day for day, status in found.items() if status and status.name == "FAILED")


def test_the_command_imports_no_dagster_for_any_pipeline(lake):
    lake.execute("python", "-c", WITHOUT_DAGSTER, "run", "--sample")
    assert lake.ok("query", "--sample", "from reports.hotel_daily limit 1").out.count("2017-12")
    assert not list(lake.home.rglob("dagster"))


def test_erase_forget_and_upkeep_import_no_dagster_where_there_is_no_instance(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v", "u1")])
    lake.set(stocks__source=lake.write("in/A.csv", JANUARY).parent)
    lake.ok("run")
    for arguments in (["erase", "u1"], ["forget", "stocks", "--ticker", "A"], ["upkeep"]):
        lake.execute("python", "-c", WITHOUT_DAGSTER, *arguments)


def test_declaring_a_column_personal_redacts_old_previews_without_dagster(shop):
    Daemon(shop).instance.dispose()
    assert is_in_history(shop, "Zebedee")
    shop.write("models/shop/sources.py", SOURCE.format(', personal=["buyer"]'))
    shop.execute("python", "-c", WITHOUT_DAGSTER, "run")
    assert not is_in_history(shop, "Zebedee")


def test_a_changed_day_is_reported_once_with_its_version_and_cause(shop):
    daemon = Daemon(shop)
    shop.write("orders.csv", ORDERS.replace(",2,", ",9,"))
    shop.ok("run")
    shop.ok("run", "--force")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(follow_lake, [daemon.instance] * 3, [Location(shop.project) for _ in range(3)]))
    (event,) = list_events(daemon.instance, "shop.amounts")[3:]
    (_, record), *_ = [one for one in shop.snapshot("shop.amounts").ledger.days.items() if one[0].day == 2]
    assert (event.partition, event.tags) == ("2021-01-02", {"dagster/data_version": f"{record.content:016x}"})
    assert "orders.csv" in event.description


def test_a_day_that_has_lost_its_rows_is_reported(shop):
    daemon = Daemon(shop)
    shop.write("orders.csv", ORDERS.rpartition("2021-01-03")[0])
    shop.ok("run", "--accept-deletions")
    daemon.tick("lake_sync")
    (event,) = list_events(daemon.instance, "shop.amounts")[3:]
    assert (event.partition, event.metadata["dagster/partition_row_count"].value) == ("2021-01-03", 0)


def test_an_idle_pass_opens_no_table_but_notices_a_wiped_asset(shop):
    daemon = Daemon(shop)
    with mock.patch("daylake.transform.graph.read_snapshot", side_effect=AssertionError):
        assert follow_lake(daemon.instance, Location(shop.project)) == (0, True)
    daemon.instance.wipe_assets([key("shop.amounts")])
    assert follow_lake(daemon.instance, Location(shop.project)) == (3, True)


def test_a_pass_is_bounded_and_the_next_goes_on(shop, monkeypatch):
    monkeypatch.setattr(reconciler, "MAX_EVENTS", 2)
    daemon = Daemon(shop, catches_up=False)
    passes = [follow_lake(daemon.instance, Location(shop.project)) for _ in range(4)]
    assert passes == [(2, False), (2, False), (2, False), (1, True)]
    assert len(list_events(daemon.instance, "shop.amounts")) == 3


def test_a_day_that_failed_in_the_command_is_red_with_its_cause_until_it_is_mended(shop):
    shop.write("models/shop/audits/small.sql", "select * from shop.amounts where amount > 50")
    shop.ok("run")
    shop.write("orders.csv", ORDERS.replace(",2,", ",99,"))
    shop.fails("run")
    daemon = Daemon(shop)
    daemon.tick("lake_sync")
    assert list_red(daemon.instance, "shop.amounts") == ["2021-01-02"]
    (run,) = daemon.instance.get_runs()
    assert "small" in daemon.instance.all_logs(run.run_id)[-1].message
    assert not daemon.instance.fetch_run_status_changes(dg.DagsterEventType.RUN_FAILURE, 1).records
    shop.write("orders.csv", ORDERS.replace(",2,", ",7,"))
    shop.ok("run")
    daemon.tick("lake_sync")
    assert list_red(daemon.instance, "shop.amounts") == []


def test_a_model_that_is_mended_by_undoing_the_edit_turns_green(shop):
    model = shop.folder / "models/shop/amounts.sql"
    working = model.read_text()
    model.write_text(working.replace("amount::int", "buyer::int"))
    shop.fails("run")
    daemon = Daemon(shop)
    assert len(list_red(daemon.instance, "shop.amounts")) == 3
    model.write_text(working)
    daemon.tick("lake_sync", load_code_location())
    assert list_red(daemon.instance, "shop.amounts") == []


def test_what_a_run_has_reported_is_not_reported_again(lake):
    lake.set(stocks__source=lake.write("A.csv", JANUARY), stocks__end="2021-01-31", glue__input="in")
    lake.write("in/a.csv", "id\n1\n")
    lake.write("daylake.toml", '[exports.copy]\nurl = "sqlite:///copy.db"\ntables = ["stocks.gold"]\n')
    daemon = Daemon(lake)
    daemon.settle("stocks_sensor")
    daemon.tick("glue_schedule")
    assert daemon.days("stocks.gold") and daemon.latest("stocks.gold_in_copy") and daemon.latest("glue.logs")
    assert daemon.tick("lake_sync") == "Dagster knows every built day."


def test_reports_that_the_command_made_have_their_links(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v", path="/hotels/h1")])
    lake.ok("run")
    daemon = Daemon(lake)
    assert daemon.instance.get_dynamic_partitions("reports_ids") == ["2021-03-01_h1"]
    assert "/2021-03-01/h1-" in daemon.latest("reports.page")["report"]
    closed = daemon.latest("reports.hotel_daily")
    assert "/2021-03-01/index.html?home=" in closed["report"] and closed["preview"].records


@pytest.mark.parametrize("is_run", [False, True])
def test_history_takes_under_two_kilobytes_for_each_table_and_day(lake, is_run):
    def measure():
        return sum(path.stat().st_size for path in (home / "history").rglob("*.db"))

    lake.set(stocks__source=lake.write("A.csv", JANUARY + "2025-12-31,1,1\n"), stocks__start="2021-01-01")
    lake.ok("run")
    home = find_dagster_home(lake.project)
    before = measure()
    with Daemon(lake, catches_up=not is_run).instance as instance:
        if is_run:
            job = load_code_location().resolve_job_def("monthly_highest_stock_price")
            job.execute_in_process(QUIET, instance, tags=range_tags("2021-01-01", "2025-12-31"))
        assert len(instance.get_materialized_partitions(key("stocks.gold"))) == 1826
    assert 500 < (measure() - before) / (3 * 1826) < 2000


def test_under_a_real_daemon_the_commands_work_shows_and_wakes_a_users_asset_for_the_changed_days(lake):
    lake.write("theirs.py", THEIRS)
    lake.write("daylake.toml", 'stocks = { source = "A.csv", end = 2021-01-06 }')
    lake.write("A.csv", JANUARY)
    lake.set(sensor_seconds=1)
    lake.ok("run")
    instance = Daemon(lake).instance
    with mock.patch.dict(os.environ, DAGSTER_HOME=instance.root_directory):
        serving = serve(lake, "dagster", "dev", "-f", "theirs.py")
        server = lake.enter_context(serving)
    server.start_sensor("lake_sync", "theirs.py")
    evaluations = instance.schedule_storage.get_auto_materialize_asset_evaluations
    wait_for(lambda: evaluations(key("opens"), 1), "a tick")

    lake.write("A.csv", JANUARY.replace("12.25", "13"))
    lake.ok("run")
    wait_for(lambda: list_events(instance, "opens"), "their asset")
    lake.write("A.csv", JANUARY.replace("12.25", "13").replace("10.5", "11"))
    lake.ok("run", "--force")
    wait_for(lambda: len(list_events(instance, "opens")) > 1, "their asset again")
    wait_for(lambda: all(run["status"] == "SUCCESS" for run in server.runs()), "the runs")
    woken = [(event.partition, event.metadata["open"].value) for event in list_events(instance, "opens")]
    assert woken == [("2021-01-05", 13), ("2021-01-04", 11)]
    assert len(server.runs()) == 2 and server.partitions("stocks.silver") == (3, 0)

    lake.write("models/mine/bad.sql", "select date, ticker::int as number from stocks.silver")
    lake.fails("run")
    (failed,) = wait_for(lambda: [run for run in server.runs() if run["status"] == "FAILURE"], "the failure")
    assert "mine.bad" in server.read_failures(failed["id"])


def test_a_broken_model_and_its_reader_are_red_until_it_is_mended(lake):
    def list_red():
        with open_instance(lake) as instance:
            records = instance.get_asset_records([key("m.a"), key("m.b")])
            last = {one.asset_entry.asset_key.path[-1]: one.asset_entry for one in records}
            red = [
                name
                for name, entry in sorted(last.items())
                if entry.last_run_id
                and instance.get_run_by_id(entry.last_run_id).is_failure
                and entry.last_materialization.timestamp
                < instance.get_run_record_by_id(entry.last_run_id).end_time
            ]
            return red, instance.get_runs_count(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))

    lake.write("models/m/a.sql", "select 1 as v")
    lake.write("models/m/b.sql", "from m.a")
    lake.ok("run")
    assert list_red() == ([], 0)
    lake.write("models/m/a.sql", "select nope")
    assert list_red() == list_red() == (["a", "b"], 1)
    lake.write("models/m/a.sql", "select 1 as v")
    assert list_red() == ([], 1)


@pytest.mark.parametrize(
    "file",
    [
        *(f"stocks/audits/{name}.sql" for name in ("data_is_fresh", "source_accepted", "declared_windows")),
        *(
            f"{name}/t.sql"
            for name in (
                "upkeep",
                "lake_sync",
                "failure",
                "export",
                "build",
                "discover",
                "reload",
                "input",
                "def",
                "config",
            )
        ),
        *(f"mine/{name}.sql" for name in ("input", "def", "context", "rejected", "a__b")),
    ],
)
def test_no_name_stops_the_definitions_from_loading(lake, file):
    lake.write("in/A.csv", "Date,Open,Volume\n2021-01-04,1,1\n")
    lake.set(stocks__source="in")
    lake.write(f"models/{file}", "from stocks.gold where open < 0")
    definitions = load_code_location()
    dg.Definitions.validate_loadable(definitions)
    assert key("stocks.gold") in definitions.resolve_asset_graph().get_all_asset_keys()

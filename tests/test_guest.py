"""daylake inside someone else's Dagster."""

import os
import subprocess
import sys

import dagster as dg
import pytest

import daylake
from tests.support.dagster import QUIET, key
from tests.support.prices import JANUARY
from tests.support.webserver import serve, wait_for

THEIRS = """
import dagster as dg
import daylake

@dg.asset(key=["stocks", "watchlist"])
def watchlist(): ...

@dg.asset(
    deps=[dg.AssetKey(["stocks", "silver"])],
    partitions_def=dg.DailyPartitionsDefinition("2021-01-04", "2021-01-07", timezone="America/New_York"),
    automation_condition=dg.AutomationCondition.any_deps_updated(),
)
def opens(context, lake: daylake.Lake):
    day = context.partition_key
    return dg.MaterializeResult(metadata={"open": float(lake.read("stocks.silver", day, day)["open"].sum())})

sensor = dg.AutomationConditionSensorDefinition(
    "theirs", target=[opens], minimum_interval_seconds=1, default_status=dg.DefaultSensorStatus.RUNNING
)
defs = dg.Definitions.merge(
    dg.Definitions([watchlist, opens], sensors=[sensor], executor=dg.multiprocess_executor), daylake.load_definitions()
)
"""
INSTANCE = "telemetry: {enabled: false}\nnux: {enabled: false}\n"


def list_events(instance, name):
    found = instance.fetch_materializations(key(name), 100, ascending=True).records
    return [(record.storage_id, record.partition_key) for record in found]


@pytest.mark.slow
def test_a_users_own_dagster_keeps_its_history_and_reruns_only_a_corrected_day(lake):
    home = lake.write("team/dagster.yaml", INSTANCE).parent
    os.environ["DAGSTER_HOME"] = str(home)
    lake.write("theirs.py", THEIRS)
    lake.write("daylake.toml", 'stocks = { source = "A.csv", end = 2021-01-06 }')
    with dg.DagsterInstance.get() as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization(key("stocks.watchlist")))
        watched = list_events(instance, "stocks.watchlist")
        lake.ok("run", "stocks", "--sample", "--from", "2023-01-02", "--to", "2023-01-02")
        assert instance.get_asset_keys() == [key("stocks.watchlist")]
        lake.write("A.csv", JANUARY)
        lake.ok("run")

        lake.set(automation="on", sensor_seconds=2)
        with serve(lake, "dagster", "dev", "-f", "theirs.py") as server:
            wait_for(
                lambda: instance.schedule_storage.get_auto_materialize_asset_evaluations(key("opens"), 1),
                "a tick",
            )
            lake.write("A.csv", JANUARY.replace("12.25", "13"))
            wait_for(lambda: list_events(instance, "opens"), "their asset")
            wait_for(lambda: all(run["status"] == "SUCCESS" for run in server.runs()), "the runs")
        assert [day for _, day in list_events(instance, "opens")] == ["2021-01-05"]
        assert (
            instance.get_latest_materialization_event(key("opens"))
            .asset_materialization.metadata["open"]
            .value
            == 13
        )
        (run,) = instance.get_runs(dg.RunsFilter(job_name="monthly_highest_stock_price"), limit=1)
        assert any("multiprocess" in event.message for event in instance.all_logs(run.run_id))

        gold = list_events(instance, "stocks.gold")
        lake.write("daylake.toml", "")
        lake.ok("run", "stocks", "--sample", "--from", "2023-01-03", "--to", "2023-01-03")
        assert (list_events(instance, "stocks.watchlist"), list_events(instance, "stocks.gold")) == (
            watched,
            gold,
        )


def test_only_pipelines_with_a_source_are_defined_and_no_executor_is_set(lake):
    assert not daylake.load_definitions().resolve_all_asset_keys()
    config = lake.write("elsewhere/daylake.toml", 'stocks.source = "A.csv"')
    definitions = daylake.load_definitions(config)
    assert {found.path[0] for found in definitions.resolve_all_asset_keys()} == {"stocks"}
    assert definitions.executor is None
    assert {sensor.default_status.name for sensor in definitions.sensors} == {"STOPPED"}


def test_a_users_asset_and_check_run_after_the_table_in_the_same_run(lake):
    @dg.asset(deps=[key("stocks.gold")])
    def theirs(): ...

    @dg.asset_check(asset=key("stocks.silver"))
    def looks_right():
        return dg.AssetCheckResult(passed=True)

    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    lake.ok("run")
    own = dg.Definitions([theirs], asset_checks=[looks_right], jobs=[dg.define_asset_job("everything")])
    job = dg.Definitions.merge(own, daylake.load_definitions()).resolve_job_def("everything")
    result = job.execute_in_process(QUIET, partition_key="2021-01-05")
    assert result.asset_materializations_for_node("theirs")
    assert "looks_right" in {check.check_name for check in result.get_asset_check_evaluations()}


def test_loading_changes_nothing_in_the_process(lake):
    lake.set(stocks__source="A.csv", glue__input="in", ikyu__logs="logs", ikyu__database="none")
    code = """
import csv, logging, os, signal, warnings, dagster, httpx, pandas, pyarrow, sqlalchemy, requests
def look():
    levels = [logging.getLogger(name).level for name in ("", "httpx")]
    return list(warnings.filters), csv.field_size_limit(), levels, dict(os.environ), signal.getsignal(signal.SIGTERM)
dagster.Definitions().get_repository_def()
before = look()
import daylake, daylake.services.alerts, daylake.ingest.formats.layout, daylake.ingest.download
daylake.load_definitions()
assert look() == before
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_component_loads_from_a_few_lines_of_yaml(lake, monkeypatch):
    lake.write("daylake.toml", "")
    lake.write("lake/daylake.toml", 'stocks.source = "A.csv"')
    lake.write(
        "pyproject.toml", '[tool.dg]\ndirectory_type = "project"\n[tool.dg.project]\nroot_module = "team"\n'
    )
    lake.write("team/__init__.py", "")
    lake.write("team/defs/__init__.py", "")
    lake.write(
        "team/defs/lake/defs.yaml",
        "type: daylake.LakeComponent\nattributes:\n  config: ../../../lake/daylake.toml\n",
    )
    monkeypatch.syspath_prepend(lake.folder)
    definitions = dg.load_from_defs_folder(path_within_project=lake.folder / "team")
    assert key("stocks.gold") in definitions.resolve_all_asset_keys() and "lake" in definitions.resources

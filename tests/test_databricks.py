import dataclasses
import json
import signal

import dagster as dg
import pytest
import yaml
from dagster._core.pipes import utils
from databricks.sdk import config, environments
from databricks.sdk.service import jobs

from daylake.services.databricks import client
from daylake.services.databricks.entry import name_views
from tests.support.databricks import SECRET, TOKEN, use_databricks
from tests.support.leaks import find_leaks
from tests.support.prices import JANUARY
from tests.support.webserver import wait_for
from tests.support.workspace import ROOT

RANGE = ("run", "stocks", "--from", "2021-01-10", "--to", "2021-02-03")
BAD_ENDS = [
    *(f"TERMINATED {result.name}" for result in jobs.RunResultState if result.name != "SUCCESS"),
    *["TERMINATED", "TERMINATED SOMETHING_NEW", "SKIPPED", "INTERNAL_ERROR FAILED"],
]


@pytest.fixture
def workspace(lake, monkeypatch):
    monkeypatch.setattr(utils, "WAIT_FOR_LOGS_AFTER_EXECUTION_INTERVAL", 1)
    monkeypatch.setattr(utils, "DEFAULT_SLEEP_INTERVAL", 0.05)
    monkeypatch.setattr(client, "RETRY_SECONDS", 1)
    with use_databricks(lake) as fake:
        yield fake


@pytest.fixture
def existing(lake, workspace):
    lake.set(stocks__databricks_jobs="1,2,3", stocks__start="2021-01-04", stocks__end="2021-03-10")
    workspace.states, workspace.declaring = (
        ["QUEUED", "PENDING", "RUNNING", "TERMINATING", "TERMINATED SUCCESS"],
        {2},
    )
    return lake


def open_instance(lake):
    return dg.DagsterInstance.from_config(str(lake.home / "dagster"))


def count_materialized(lake):
    with open_instance(lake) as instance:
        return [
            len(instance.get_materialized_partitions(dg.AssetKey(["stocks", name])))
            for name in ("bronze", "silver", "gold")
        ]


def test_three_existing_jobs_get_whole_months_and_are_recorded(existing, workspace):
    existing.ok(*RANGE)
    window = {"first_day": "2021-01-04", "last_day": "2021-02-28"}
    assert [
        (run["job_id"], run.get("notebook_params"), run.get("job_parameters")) for run in workspace.runs
    ] == [*[(1, window, None), (2, None, window), (3, window, None)]]
    assert count_materialized(existing) == [25, 25, 25]
    existing.ok("run", "stocks")
    existing.ok("run", "stocks")
    assert [run["notebook_params"] for run in workspace.runs[3::2]] == [
        {"first_day": "2021-03-01", "last_day": "2021-03-10"}
    ] * 2


def test_only_success_is_success_and_a_retry_really_runs_again(existing, workspace):
    for end in BAD_ENDS:
        workspace.states = ["BLOCKED", "WAITING_FOR_RETRY", end]
        assert "the notebook raised See https://workspace.example/" in existing.fails(*RANGE)
    assert [run["job_id"] for run in workspace.runs] == [1] * len(BAD_ENDS) and count_materialized(
        existing
    ) == [0, 0, 0]


def test_lost_connections_and_throttling_start_no_second_run(existing, workspace):
    workspace.faults = {"run-now": ["drop", 429, 500], "runs/get": ["drop", 503]}
    existing.ok(*RANGE)
    assert len(workspace.runs) == 3


def test_the_deadline_cancels_the_run(existing, workspace):
    workspace.states = ["RUNNING"]
    existing.set(databricks__timeout_seconds=1)
    assert "Gave up on the Databricks job 1" in existing.fails(*RANGE)
    assert workspace.runs[0]["state"] == "TERMINATED CANCELED"


@pytest.mark.parametrize(("how", "started"), [(signal.SIGINT, 4), (signal.SIGKILL, 3)])
def test_a_cancel_reaches_databricks_and_a_crash_re_attaches(existing, workspace, how, started):
    workspace.states = ["RUNNING"]
    process = existing.spawn("daylake", *RANGE)
    wait_for(lambda: workspace.calls["runs/get"], "the run")
    process.send_signal(how)
    process.communicate(timeout=60)
    assert workspace.calls["runs/cancel"] == (how == signal.SIGINT) and count_materialized(existing) == [
        0,
        0,
        0,
    ]
    workspace.states = workspace.runs[0]["states"] = ["TERMINATED SUCCESS"]
    existing.ok(*RANGE)
    assert len(workspace.runs) == started


def test_both_ways_of_signing_in_work_and_show_no_secret(existing, workspace, monkeypatch):
    azure = next(found for found in environments.ALL_ENVS if found.dns_zone == ".azuredatabricks.net")
    login = dataclasses.replace(azure.azure_environment, active_directory_endpoint=f"{workspace.url}/")
    monkeypatch.setattr(
        config, "get_environment_for_hostname", lambda _: dataclasses.replace(azure, azure_environment=login)
    )
    existing.set(databricks__token="wrong-token")
    errors = existing.fails(*RANGE)
    assert "Invalid access token" in errors
    existing.set(
        databricks__token="",
        databricks__azure_tenant_id="t",
        databricks__azure_client_id="c",
        databricks__azure_client_secret="wrong-secret",
    )
    errors += existing.fails(*RANGE)
    existing.set(databricks__azure_client_secret=SECRET)
    output = existing.ok(*RANGE).out
    assert (
        find_leaks(
            existing.home,
            [TOKEN, SECRET, "wrong-token", "wrong-secret"],
            errors,
            output,
            json.dumps(workspace.runs),
        )
        == []
    )


@pytest.mark.slow
def test_the_engine_builds_the_same_tables_and_registers_them(lake, workspace, java, shared):
    lake.use_sample_site()
    lake.set(stocks__source=shared / "stocks" / "sp500", home="duckdb")
    assert lake.build("stocks") == lake.build("ikyu") == []
    expected = lake.digest("stocks", "ikyu")
    lake.set(home=".daylake", engine="databricks")
    lake.ok("run", "stocks", "ikyu")
    assert lake.digest("stocks", "ikyu") == expected
    assert list(workspace.volume.iterdir()) == []
    with open_instance(lake) as instance:
        assert any(
            "wrote 2,379 rows" in event.user_message
            for event in instance.all_logs(instance.get_runs()[-1].run_id)
        )
    lake.ok("run", "stocks", "--from", "2013-07-01", "--to", "2013-07-02")
    counts = ", ".join(
        f"(select count(*) from lake.{name})"
        for name in ("stocks_gold", "gold_AAPL_data", "silver_BRK_B_data", "ikyu_dwh")
    )
    ours = [
        "stocks.gold",
        "stocks.gold where ticker = 'AAPL'",
        "stocks.silver where ticker = 'BRK.B'",
        "ikyu.dwh",
    ]
    assert workspace.ask_driver(f"select {counts}") == {
        "rows": [[str(lake.one(f"select count(*) from {rows}")) for rows in ours]]
    }


@pytest.mark.parametrize("end", ["TERMINATED FAILED", "TERMINATED CANCELED", "TERMINATED SUCCESS", "RUNNING"])
@pytest.mark.slow
def test_an_engine_run_with_no_result_leaves_the_tables_as_they_were(lake, workspace, end):
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    lake.build("stocks")
    before = lake.versions("stocks")
    lake.write("A.csv", JANUARY.replace("10.5", "99"))
    lake.set(engine="databricks", databricks__timeout_seconds=1)
    workspace.states = [end]
    assert "Databricks job 9" in lake.fails("run", "stocks")
    assert lake.versions("stocks") == before and list(workspace.volume.iterdir()) == []


def test_views_of_tickers_that_the_catalog_would_confuse_stay_apart():
    names = name_views(["AAPL", "BRK.B", "brk/b", "x`; drop"], "gold_{}_data")
    assert names["AAPL"] == "gold_AAPL_data" and len({name.lower() for name in names.values()}) == 4
    assert all(map(str.isidentifier, names.values()))


@pytest.mark.parametrize("target", ["serverless", "cluster"])
def test_the_bundles_job_has_only_fields_that_the_jobs_api_knows(target):
    bundle = yaml.safe_load((ROOT / "deploy" / "databricks" / "databricks.yml").read_text())
    for job in (
        bundle["resources"]["jobs"]["engine"],
        bundle["targets"][target]["resources"]["jobs"]["engine"],
    ):
        assert jobs.JobSettings.from_dict(job).as_dict() == job

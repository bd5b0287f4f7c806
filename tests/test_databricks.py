import contextvars
import dataclasses
import json
import logging
import signal
from pathlib import Path
from unittest import mock

import dagster as dg
import pytest
import yaml
from dagster._core.pipes import utils
from databricks.sdk import config, environments
from databricks.sdk.service import jobs

from daylake.errors import DaylakeError
from daylake.services.databricks import client
from daylake.services.databricks.engine import DatabricksEngine
from daylake.services.databricks.inputs import split_published
from daylake.services.databricks.registration import name_views
from daylake.services.databricks.workspace import Workspace
from daylake.services.pipes import PIPES
from daylake.storage.folders import fetch_files
from daylake.storage.staging import StageRequest
from daylake.tables.declarations import TableFiles
from stock_pipeline.tables import LANDED
from tests.support.dagster import materialize, open_instance
from tests.support.databricks import SECRET, TOKEN, use_databricks
from tests.support.leaks import find_leaks
from tests.support.prices import FEBRUARY, JANUARY
from tests.support.webserver import wait_for
from tests.support.workspace import PATIENCE, ROOT

pytestmark = pytest.mark.slow

RANGE = ("run", "stocks", "--from", "2021-01-10", "--to", "2021-02-03")
MODEL = """
import daylake

@daylake.table(key=["ticker"], inputs={{"prices": "stocks.gold"}})
def tickers(prices):
    return prices[["ticker"]].drop_duplicates().assign({})
"""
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
    workspace.faults = {"run-now": ["drop", 429, 500, 502], "runs/get": ["drop", 503, 502]}
    existing.ok(*RANGE)
    assert len(workspace.runs) == 3 and workspace.calls["runs/cancel"] == 0
    assert workspace.faults == {"run-now": [], "runs/get": []}


def test_a_job_that_could_not_see_the_days_is_not_started(existing, workspace):
    workspace.wheel_jobs = {2, 3}
    assert "job 3 has no notebook and declares no parameters" in existing.fails(*RANGE)
    assert [run["job_id"] for run in workspace.runs] == [1, 2] and count_materialized(existing) == [25, 25, 0]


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
    process.communicate(timeout=PATIENCE)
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
    open_instance(existing).dispose()
    existing.set(databricks__azure_client_secret=SECRET)
    output = existing.ok(*RANGE).out
    assert materialize("monthly_highest_stock_price", "2021-01-05", instance=open_instance(existing)).success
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


def ask(workspace, sql):
    answer = workspace.ask_driver(sql)
    assert "rows" in answer, answer["error"]
    return answer["rows"]


def test_the_engine_copies_through_the_volume_and_with_storage_works_in_place(
    lake, workspace, java, aws, monkeypatch
):
    def read_view(name):
        return ask(workspace, f"select date, open from lake.{name} order by 1")

    def describe_gold():
        details = {
            name: value for name, value, _ in ask(workspace, "describe table extended lake.stocks_gold")
        }
        return details["Type"], details["Location"]

    lake.write("prices/A.csv", JANUARY)
    lake.set(stocks__source=lake.folder / "prices", engine="databricks", databricks__max_views=2)
    workspace.quota = 10
    with mock.patch.object(
        logging.Handler, "handle", autospec=True, side_effect=logging.Handler.handle
    ) as logged:
        lake.ok("run", "stocks")
    assert any("wrote 3 rows" in call.args[1].getMessage() for call in logged.call_args_list)
    assert read_view("gold_A_data") == [["2021-01-05", "12.25"]] and describe_gold()[0] == "MANAGED"
    assert lake.rows("select date, open from stocks.gold") == [("2021-01-05", 12.25)]

    workspace.moved.clear()
    monkeypatch.setattr("daylake.services.databricks.workspace.fetch_files", None)
    lake.set(storage="s3://lake/team", home="second")
    lake.write("models/mine/tickers.py", MODEL.format("one=1"))
    lake.ok("run", "stocks", "mine")
    assert describe_gold() == ("EXTERNAL", "s3://lake/team/tables/stocks/gold")

    lake.write("prices/A.csv", JANUARY + FEBRUARY)
    with mock.patch.object(Workspace, "run", autospec=True, side_effect=Workspace.run) as run:
        lake.ok("run", "stocks")
    assert {call.args[1] for call in run.call_args_list} == {"stage"}
    assert read_view("gold_A_data") == [["2021-01-05", "12.25"], ["2021-02-01", "9.0"]]

    ask(workspace, "alter view lake.gold_A_data as select date from lake.stocks_gold")
    for ticker in ("B.X", "C"):
        lake.write(f"prices/{ticker}.csv", JANUARY.replace("10.5", "99"))
    lake.write("models/mine/tickers.py", MODEL.format("one=1, two=2"))
    lake.ok("run", "stocks", "mine")
    assert read_view("gold_B_X_data") == [["2021-01-04", "99.0"]] and len(read_view("gold_A_data")) == 2
    assert ask(workspace, "show views in lake like '*_c_data'") == []
    assert ask(workspace, "select count(*), sum(two) from lake.mine_tickers") == [["3", "6"]]
    assert {Path(name).suffix for name in workspace.moved} == {".json"}
    assert list(workspace.volume.iterdir()) == aws.list_keys("team/staging/") == []
    in_place = lake.digest("stocks", "mine")

    monkeypatch.setattr("daylake.services.databricks.workspace.fetch_files", fetch_files)
    lake.set(databricks__use_storage=False)
    lake.ok("run", "stocks")
    assert describe_gold()[0] == "MANAGED" and len(read_view("gold_A_data")) == 2

    lake.set(storage="", home="duckdb", engine="duckdb")
    assert lake.build("stocks") == lake.build("mine") == []
    assert lake.digest("stocks", "mine") == in_place


def test_sql_that_spark_would_compute_differently_is_built_here_and_reaches_the_catalog(
    lake, workspace, java, aws
):
    lake.write("in/a.csv", "day,name\n2024-01-01,a\n")
    lake.write("models/m/s.py", "import daylake\nnames = daylake.file_source('in', day='day')")
    model = "-- unity views: name rounded_{}\nselect day, name, 10.99::int as whole from m.names"
    lake.write("models/m/rounded.sql", model)
    lake.set(engine="databricks", storage="s3://lake/team")
    lake.ok("run")
    assert lake.rows("select whole from m.rounded") == [(11,)]
    assert ask(workspace, "select whole from lake.m_rounded") == [["11"]]
    lake.write("in/b.csv", "day,name\n2024-01-02,b\n")
    lake.ok("run")
    assert ask(workspace, "select whole from lake.rounded_b") == [["11"]]


def test_an_input_is_read_at_the_version_whose_files_were_listed(lake):
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    lake.build("stocks")
    listed = lake.snapshot("stocks.silver")
    lake.write("A.csv", JANUARY.replace("10.5", "99"))
    lake.build("stocks")
    files = dataclasses.replace(listed.files(), paths=(*listed.files().paths, "/staged.parquet"))
    published, others = split_published(lake.project.store, files)
    assert published["version"] == listed.delta.version() < lake.snapshot("stocks.silver").delta.version()
    assert published["periods"] == ["2021-01"] and others.paths == ("/staged.parquet",)


def test_files_made_on_the_host_reach_databricks_by_storage_and_an_old_wheel_is_refused(lake, workspace, aws):
    lake.set(stocks__source=lake.write("A.csv", JANUARY), storage="s3://lake/team")
    project, file, seen = lake.project, lake.write("made/on/host.parquet", "rows"), []

    def answer_as_the_old_wheel(service, client, folder, extras, *_):
        (name,) = extras["request"]["inputs"]["rows"]["files"]
        key = f"{extras['folder']}/{name}".removeprefix("s3://lake/")
        seen.append(aws.s3.get_object(Bucket="lake", Key=key)["Body"].read())
        return [{"files": {}, "results": {}}]

    engine = DatabricksEngine(Workspace(project.settings.databricks, project.store))
    request = StageRequest(LANDED, None, {"rows": TableFiles(LANDED, (str(file),))})
    context = contextvars.copy_context()
    context.run(PIPES.set, answer_as_the_old_wheel)
    with pytest.raises(DaylakeError, match="bundle deploy` again"):
        context.run(engine.stage, request, "s3://lake/team/staging/x")
    assert seen == [file.read_bytes()] and workspace.moved == aws.list_keys("team/staging/") == []


def test_a_workspace_without_the_default_catalog_is_told_what_to_set(lake, workspace):
    lake.set(stocks__source=lake.write("A.csv", JANUARY), engine="databricks")
    lake.set(databricks__volume="/Volumes/main/daylake/exchange")
    assert "`--var catalog=NAME`" in lake.build("stocks")[0] and workspace.runs == []


@pytest.mark.parametrize("end", ["TERMINATED FAILED", "TERMINATED CANCELED", "TERMINATED SUCCESS", "RUNNING"])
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
def test_the_bundle_versions_its_wheel_and_has_only_fields_that_the_jobs_api_knows(target):
    bundle = yaml.safe_load((ROOT / "deploy" / "databricks" / "databricks.yml").read_text())
    assert bundle["artifacts"]["engine"]["dynamic_version"] is True
    for job in (
        bundle["resources"]["jobs"]["engine"],
        bundle["targets"][target]["resources"]["jobs"]["engine"],
    ):
        assert jobs.JobSettings.from_dict(job).as_dict() == job


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_engines_run_and_stops_the_command(lake, workspace, how):
    workspace.states = ["RUNNING"]
    lake.set(stocks__source=lake.write("A.csv", JANUARY), engine="databricks")
    process = lake.spawn("daylake", "run")
    wait_for(lambda: workspace.calls["runs/get"] or process.poll() is not None, "the run")
    process.send_signal(how)
    output = process.communicate(timeout=PATIENCE)[0]
    assert (process.returncode, workspace.calls["runs/cancel"], len(workspace.runs)) == (128 + how, 1, 1), (
        output
    )
    assert "Traceback" not in output and "DEBUG" not in output

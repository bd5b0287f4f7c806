"""What the UI shows follows from the lake, and agrees with `daylake status`."""

import json
import re
from base64 import b64decode
from datetime import date
from pathlib import Path

import dagster as dg
import pytest

from daylake.orchestration.definitions import load_code_location
from daylake.orchestration.liveness import is_running
from daylake.orchestration.location import Location
from daylake.orchestration.sync import catch_up
from daylake.transform.charts import COLOURS, Chart, draw_chart, sketch_chart
from tests.support.dagster import Daemon, key, materialize
from tests.support.prices import FEBRUARY, JANUARY
from tests.support.site import Event, at, use_site
from tests.support.webserver import FINISHED, serve, wait_for
from tests.support.workspace import days

pytestmark = pytest.mark.slow

JOB = "monthly_highest_stock_price"
MODEL = """
import pathlib, time, daylake

@daylake.table(inputs={"prices": daylake.Input("stocks.silver")})
def slow(prices):
    while pathlib.Path("hold").exists():
        pathlib.Path("held").touch()
        time.sleep(0.1)
    return prices
"""
CHECKS = "assetChecksOrError { ... on AssetChecks { checks { name executionForLatestMaterialization { status } } } }"


def compare(lake, server, *flags):
    """What the status says and what GraphQL does: days built and failed, and whether the prices are accepted."""
    ours, theirs = {}, {}
    for pipeline in json.loads(lake.ok("status", *flags, "--format", "json").out)["pipelines"]:
        for table in (one for one in pipeline["tables"] if one["built"] is not None):
            ours[table["table"]] = (table["built"] - table["failed"], table["failed"])
            theirs[table["table"]] = server.partitions(table["table"])
        if pipeline["name"] == "stocks":
            (check,) = server.asset("stocks.landed", CHECKS)["assetChecksOrError"]["checks"]
            ours["accepted"] = "FAILED" if pipeline["problems"] else "SUCCEEDED"
            theirs["accepted"] = (check["executionForLatestMaterialization"] or {}).get("status")
    return ours, theirs


def test_after_each_event_the_ui_agrees_with_the_status(lake):
    def agree(step, **expected):
        def agrees():
            if all(run["status"] in FINISHED for run in server.runs()):
                ours, theirs = compare(lake, server)
                print(step, {name: (ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]})
                return ours == theirs and all(ours[k.replace("__", ".")] == v for k, v in expected.items())
            return False

        wait_for(agrees, step)

    lake.ok("run", "stocks", "--sample", "--to", "2023-02-28")
    with serve(lake, "daylake", "dev") as server:
        ours, theirs = compare(lake, server, "stocks")
        assert ours == theirs and ours["stocks.silver"] == (58, 0)

    use_site(lake, [Event(at("03-01 10:00"), "v", path="/hotels/h1")])
    lake.write("models/mine/slow.py", MODEL)
    lake.write("prices/A.csv", JANUARY)
    lake.set(stocks__source="prices", automation="on", sensor_seconds=3)
    lake.ok("run")
    with serve(lake, "daylake", "dev") as server:
        agree("the real source", stocks__silver=(3, 0), accepted="SUCCEEDED")
        assert "The data ends on 2021-01-06" in server.asset("stocks.gold", "description")["description"]

        lake.write("prices/B.csv", "<html>")
        agree("a bad file", accepted="FAILED")
        lake.write("prices/B.csv", JANUARY + FEBRUARY)
        agree("its repair", stocks__silver=(56, 0), mine__slow=(30, 0), accepted="SUCCEEDED")

        Path("prices").rename("away")
        assert server.finish(server.launch(JOB, {"dagster/partition": "2021-01-05"})) == "FAILURE"
        agree("an outage", stocks__silver=(56, 0), accepted="FAILED")
        Path("away").rename("prices")
        agree("its end", accepted="SUCCEEDED")

        lake.write("hold", "")
        run = server.launch(lake.project.pipelines["mine"].job, {"dagster/partition": "2021-01-05"})
        wait_for(Path("held").exists, "the model")
        server.ask("mutation ($id: String!) { terminateRun(runId: $id) { __typename } }", id=run)
        assert server.finish(run) == "CANCELED"
        Path("hold").unlink()
        agree("a cancel", mine__slow=(30, 0))

    (report,) = lake.home.glob("reports/2021-03-01/h1*.html")
    with serve(lake, "daylake", "dev") as server:
        agree("a restart", stocks__silver=(56, 0), reports__hotel_daily=(1, 0))
        report.unlink()
        wait_for(report.exists, "the report")
        agree("a deleted report", reports__hotel_daily=(1, 0))


def test_a_preview_is_of_its_own_day_and_the_overview_keeps_the_latest_rows(lake):
    lake.set(stocks__source=lake.write("A.csv", JANUARY + FEBRUARY))
    lake.ok("run")
    daemon = Daemon(lake)
    gold = daemon.latest("stocks.gold")
    assert (
        gold["dagster/partition_row_count"] == 1 and gold["preview"].records[0].data["date"] == "2021-02-01"
    )
    for day in ("2021-01-05", "2021-01-09"):
        materialize(JOB, day, "stocks.silver", instance=daemon.instance)
        silver = daemon.latest("stocks.silver")
        assert "preview" not in silver and silver["latest rows"].records[0].data["date"] == "2021-02-02"
    (dependency,) = (
        load_code_location().resolve_assets_def(key("stocks.gold")).get_asset_spec(key("stocks.gold")).deps
    )
    assert (dependency.partition_mapping.start_offset, dependency.partition_mapping.end_offset) == (-30, 30)


@pytest.mark.parametrize("last", ["2020-01-01", "2020-02-01", "2029-01-01"])
def test_a_sketch_is_short_enough_to_show_at_once(last):
    points = {day: (day - date.min).days * 7919 % 1000 for day in days("2020-01-01", last)}
    sketch = sketch_chart(Chart("", {f"![a long name]({n})": points for n in range(6)}), 1000)
    assert len(sketch) < 1000 and sketch.count("![") == 1 and last in sketch


def test_each_line_has_a_colour_of_its_own_and_the_same_in_the_sketch():
    def decode(markdown):
        return b64decode(re.search(r"base64,([^)]*)", markdown)[1]).decode()

    chart = Chart("", {f"n{n}": {date(2020, 1, 1): n} for n in range(8)})
    sketch, large = sketch_chart(chart, 1000), decode(draw_chart(chart, "chart"))
    drawn = {name: colour for colour, name in re.findall(r'fill="(#\w+)" font-weight="bold">(n\d)', large)}
    highest = [drawn[name] for name in ("n7", "n6", "n5")]
    assert len(set(drawn.values())) == 8
    assert re.findall(r'stroke="(#\w+)"', decode(sketch)) == highest
    assert [COLOURS[word] for word in re.findall(r"`n\d` (\w+)", sketch)] == highest


def test_glue_shows_its_totals_when_nothing_is_new(lake):
    lake.set(glue__input="in", glue__types='{"id": "int"}')
    lake.write("in/a.csv", "id,item\n1,pen\n2,ink\nx,cap\n")
    lake.ok("run")
    daemon = Daemon(lake)
    materialize("demo_etl_job", None, instance=daemon.instance)
    shown = daemon.latest("glue.parquet")
    assert (shown["dagster/row_count"], shown["files"], shown["files converted"]) == (2, 1, 0)
    assert shown["rejected rows"].records[0].data["such as"] == "a.csv:4"

    lake.write("in/b.csv", "<html>")
    lake.fails("run")
    with dg.instance_for_test() as new:
        catch_up(new, Location(lake.project))
        assert new.get_latest_materialization_event(key("glue.logs"))
        check = new.get_latest_asset_check_evaluation_record(
            dg.AssetCheckKey(key("glue.logs"), "source_accepted")
        )
        assert "b.csv was refused" in check.evaluation.description


def test_a_run_from_an_assets_page_holds_the_sensor_back_until_its_process_has_gone(lake):
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    daemon = Daemon(lake)
    run = daemon.instance.add_run(
        dg.DagsterRun(
            "__ASSET_JOB", asset_selection={key("stocks.gold")}, status=dg.DagsterRunStatus.NOT_STARTED
        )
    )
    process = lake.spawn("python", "-c", "input()", stdin=-1)
    start = dg.DagsterEvent(dg.DagsterEventType.RUN_START.value, run.job_name, pid=process.pid)
    daemon.instance.report_dagster_event(start, run.run_id)
    assert daemon.tick("stocks_sensor") == "A run is under way."
    process.communicate("\n")
    catch_up(daemon.instance, Location(lake.project))
    assert daemon.instance.get_run_by_id(run.run_id).is_failure and not is_running(
        daemon.instance, [run.job_name]
    )

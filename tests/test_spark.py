import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from daylake.engines import spark, spark_task
from daylake.settings.services import SparkSettings
from daylake.storage.staging import StageRequest
from daylake.tables.declarations import TableFiles
from stock_pipeline.tables import LANDED
from tests.support.prices import JANUARY
from tests.support.site import Booking, Event, at, use_site
from tests.support.webserver import free_port, wait_for
from tests.support.workspace import PATIENCE


def test_requests_side_by_side_never_read_each_others_views(monkeypatch):
    def carry_out(views, request, folder):
        views.update(request["inputs"])
        time.sleep(0.05)
        return {"files": {}, "results": {"read": [["2021-01-01", *views["incoming"]["files"]]]}}

    def stage(path):
        request = StageRequest(LANDED, None, {"incoming": TableFiles(LANDED, (path,))})
        return spark.SparkEngine(SparkSettings(), "/lake").stage(request, "/staged")[1]["read"][0][1]

    session = {}
    monkeypatch.setattr(spark.SparkEngine, "_open_session", lambda _: session)
    monkeypatch.setattr(spark_task, "carry_out", carry_out)
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(stage, ["/a", "/b"])) == ["file:///a", "file:///b"]


@pytest.mark.slow
def test_a_master_that_is_gone_or_a_cancel_leaves_the_tables_as_they_were(lake, java):
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    lake.build("stocks")
    before = lake.versions("stocks")
    lake.write("A.csv", JANUARY.replace("10.5", "99"))
    lake.set(engine="spark", spark__master=f"spark://127.0.0.1:{free_port()}", spark__timeout_seconds=5)
    process = lake.spawn("daylake", "run", "stocks")
    assert "Gave up on Spark" in process.communicate()[0] and process.returncode == 1
    lake.set(spark__timeout_seconds=2 * PATIENCE)
    process = lake.spawn("daylake", "run", "stocks")
    wait_for(lambda: any(one.name() == "java" for one in psutil.Process(process.pid).children()), "Spark")
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=PATIENCE)
    assert process.returncode != 0 and lake.versions("stocks") == before


@pytest.mark.slow
def test_the_default_engine_needs_no_java_spark_or_cloud_sdk(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v")], [Booking("a", "u1", at("03-01 10:00"))])
    code = """
import sys
from daylake.cli.main import app
app(["run"], standalone_mode=False)
print({"pyspark", "boto3", "botocore", "databricks", "google.cloud.bigquery", "obstore"} & set(sys.modules))
"""
    assert subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | {"PATH": "", "JAVA_HOME": ""}, text=True
    ).endswith("set()\n")
    lake.set(engine="spark")
    os.environ.update(PATH="", JAVA_HOME="")
    assert "needs Java" in lake.fails("run", "stocks", "--sample", "--to", "2023-01-03")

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
        return spark.SparkEngine(SparkSettings(), "/lake", 200).translating.stage(request, "/staged")[1][
            "read"
        ][0][1]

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


DIFFERING = """
select
    day,
    10.99::int as rounded, log(100) as logarithm, dayofweek(day) as weekday, dayname(day) as name,
    date_diff('month', day, date '2024-03-01') as months, 1.00::decimal(5, 2) / 3 as third,
    regexp_replace(word, 'a', 'b') as replaced, left(word, -1) as head, substring(word, 0, 3) as start,
    try_cast('1.5' as int) as tried, word like 'a\\%' as alike, strftime(day, '%j') as of_year, week(day) as week,
    time_bucket(interval 7 days, day) as bucket, list(v order by v desc) as listed,
    arg_max(nullif(v, 2), v) as highest, string_agg(v::text, '' order by v desc) as joined,
    quantile_cont(v, 0.25) as quartile
from m.t
group by day, word
"""


@pytest.mark.slow
def test_spark_gives_duckdbs_rows_for_sql_that_it_would_read_otherwise(lake, java):
    days = ["2024-01-31", "2024-02-29", "2024-03-31"]
    lake.write("in/a.csv", "day,word,v\n" + "".join(f"{day},a\\a,{v}\n" for day in days for v in (-1, 1, 2)))
    lake.write(
        "models/m/s.py", "import daylake\nt = daylake.file_source('in', day='day', types={'v': 'int'})"
    )
    lake.write("models/m/differing.sql", DIFFERING)
    lake.write("models/m/bad.sql", "select day, if(month(day) = 2, word, '1')::int as v from m.t")
    failure, expected = lake.fails("run"), lake.dump("m")
    lake.set(home="on spark", engine="spark")
    small = "import daylake.transform.stager as s, daylake.cli.main as c; s.BATCH_FILES = 1; c.main()"
    said = lake.spawn("python", "-c", small, "run").communicate(timeout=PATIENCE)[0]
    assert "m.bad failed on 2024-02-29" in failure
    assert "m.bad failed on 2024-02-29" in said
    assert lake.dump("m") == expected
    assert len(expected["m.differing"]) == 3

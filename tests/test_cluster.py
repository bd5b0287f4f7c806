"""Spark, S3, Azure and Delta's own reader, each the real program."""

import json
import os
import re
import subprocess
from pathlib import Path

import pyarrow.parquet
import pytest

from daylake.engines.spark_task import carry_out
from daylake.storage.folders import open_folder
from ikyu_etl.generator import Site
from stock_pipeline.sample import write_prices
from tests.support.leaks import find_leaks
from tests.support.prices import JANUARY
from tests.support.site import KEY, TOTALS, Booking, Event, at, key, use_site
from tests.support.spark import CONFIG, serve_connect, serve_spark
from tests.support.storage import S3_SECRET, TOOLS, drop_requests, name_s3, serve_azurite, serve_s3
from tests.support.webserver import wait_for
from tests.support.workspace import BIN, PATIENCE, days

pytestmark = pytest.mark.slow
MODEL = """
import pathlib, daylake, pyspark

@daylake.table(inputs={"prices": daylake.Input("stocks.silver")})
def doubled(prices):
    if pyspark.TaskContext.get():
        pathlib.Path(MARK).touch()
    return prices.assign(twice=prices["open"] * 2, nothing=None, small=prices["volume"].astype("int32"))
"""
WINDOWED = """
-- reads: mine.items before=1
select day, note || '${env:HOME}' as note, sum(price) over (order by day range interval 1 day preceding) as price
from mine.items
"""
ITEMS = "import daylake\nitems = daylake.file_source(%r, day='day', types={'price': 'double'})"
SMALL_TASKS = """
import daylake.ingest.logs.briefs as briefs, daylake.transform.window_check as check, daylake.cli.main as cli
briefs.TASK_BYTES, check.LOCAL_ROWS = 1_500_000, 0
cli.main()
"""


@pytest.fixture(scope="module")
def tools():
    if not (TOOLS / "jars").exists() or not (TOOLS / "azurite").exists():
        pytest.skip("needs what .ci/tools installs")


@pytest.fixture
def s3(lake, tools):
    with serve_s3(lake.folder / "s3") as url:
        os.environ.update(name_s3(url))
        yield url


def test_two_workers_on_unsteady_s3_give_duckdbs_tables_though_one_is_killed(lake, java, s3):
    Site(20_000, days("2017-10-01", "2017-10-04")).write(lake.folder / "site")
    first, second, third, _ = sorted(Path("site/logs").iterdir())
    first.write_bytes((first.read_bytes() + second.read_bytes() + third.read_bytes()).replace(b"\n", b"\r\n"))
    second.unlink()
    odd = (
        Event(at("03-01 10:00").replace(2017, 10), "odd", path=path)
        for path in ("/hotels/月 1", "/hotels/a.b/")
    )
    lake.write("site/logs/odd.log", "".join(event.line(user_agent="İ BOT") for event in odd))
    write_prices(lake.folder / "prices", days=days("2023-01-02", "2023-03-31"))
    lake.write("models/mine/doubled.py", MODEL.replace("MARK", repr(str(lake.folder / "in a task"))))
    lake.write("site/logs/headless.log", "".join(third.read_text().splitlines(True)[5:]))
    lake.write("models/mine/windowed.sql", WINDOWED)
    lake.write("models/mine/sources.py", ITEMS % "items")
    lake.write("items/a.csv", "day,price\n2023-01-02,0.1\n")
    lake.write("items/b.csv", "day,note,price\n2023-01-02,x,0.2\n")
    lake.set(ikyu__database="sqlite:///site/site.db", ikyu__logs="site/logs", ikyu__masking_key=KEY)
    lake.set(stocks__source="prices", home="duckdb")
    assert lake.build("stocks") == lake.build("ikyu") == lake.build("mine") == []
    expected = lake.digest("stocks", "ikyu", "mine")
    for folder in map(Path, ["site/logs", "prices", "items"]):
        for path in folder.iterdir():
            open_folder(f"s3://lake/{folder.name}").write(path.name, path.read_bytes())
    lake.write("models/mine/sources.py", ITEMS % "s3://lake/items")
    lake.set(stocks__source="s3://lake/prices")

    with serve_spark(lake.folder / "cluster") as cluster, drop_requests(s3, 20) as (unsteady, dropped):
        lake.set(home="on spark", storage="s3://lake/lake", ikyu__logs="s3://lake/logs")
        lake.set(engine="spark", spark__master=cluster.url, spark__config=json.dumps(CONFIG))
        variables = os.environ | name_s3(unsteady) | {"TZ": "Pacific/Chatham"}
        run = lake.spawn("python", "-c", SMALL_TASKS, "run", "mine", "ikyu", env=variables)
        wait_for(
            lambda: run.poll() is not None or Path("on spark/staging/ikyu.sessions").exists(),
            "the sessions",
        )
        commands = subprocess.check_output(["ps", "-e", "-ww", "-o", "args"], text=True)
        fetched = [path.name for path in Path("on spark").glob("cache/**/access_log/*period=*")]
        cluster.kill_worker()
        said = run.communicate(timeout=PATIENCE)[0]
        assert run.returncode == 0, said
    assert lake.digest("stocks", "ikyu", "mine") == expected
    assert len(dropped) > 20 and len(list(Path("cluster").glob("worker*/app-*"))) == 2
    # The host sees only the day that it previews.
    assert len(fetched) <= 1 and Path("in a task").exists()
    logs = [path.read_text() for path in Path("cluster").rglob("*") if path.is_file()]
    assert len(logs) > 5 and not find_leaks(Path("on spark"), [KEY, S3_SECRET], said, commands, *logs)
    assert not open_folder("s3://lake/lake").scan("staging")


def test_spark_connect_builds_the_stock_tables_and_deltas_reader_reads_every_table(lake, java, tools, shared):
    from pyspark.sql.connect.session import SparkSession

    def read(name):
        return spark.read.format("delta").load(lake.snapshot(name).url).drop("daylake_period")

    def stream():
        rows = spark.readStream.format("delta").load(lake.snapshot("ikyu.landed_events").url)
        sink = rows.writeStream.format("parquet").option("checkpointLocation", f"{lake.folder}/progress")
        sink.trigger(availableNow=True).start(f"{lake.folder}/streamed").awaitTermination()
        return spark.read.parquet(f"{lake.folder}/streamed").count()

    lake.set(stocks__source=shared / "stocks" / "sp500", home="duckdb")
    assert lake.build("stocks") == []
    expected = lake.digest("stocks")
    use_site(
        lake,
        [Event(at(f"03-0{day} 10:00"), "v", "u1") for day in (1, 2, 3)],
        [Booking("a", "u1", at("03-01 10:00"))],
    )
    lake.set(home=".daylake")
    lake.ok("run", "ikyu")
    with serve_connect(lake.folder / "connect") as address:
        lake.set(engine="spark", spark__master=address)
        lake.execute("daylake", "run", "stocks")
        assert lake.digest("stocks") == expected
        lake.set(engine="duckdb")

        spark = SparkSession.builder.remote(address).create()
        for name in filter(lake.project.store.has_table, lake.project.graph.tables):
            lake.ok("export", name, "rows.parquet")
            ours = pyarrow.parquet.read_table("rows.parquet")
            order = [(column, "ascending") for column in ours.column_names]
            assert read(name).toArrow().cast(ours.schema).sort_by(order).equals(ours.sort_by(order)), name
        assert len(read("stocks.silver").where("date = '2015-03-03'").inputFiles()) == 1
        assert len(read("ikyu.access_log").where("day = '2021-03-02'").inputFiles()) == 1

        assert stream() == 3
        for number in range(5):
            lake.write(f"logs/{number}.log", Event(at(f"03-01 11:0{number}"), "w").line())
            lake.land("ikyu.landed_events", "count(*)")
            if number == 3:
                assert re.search("ikyu: compacted [1-9]", lake.ok("upkeep").out)
        assert stream() == 8

        spark.conf.set("spark.sql.adaptive.advisoryPartitionSizeInBytes", "100k")
        one_day = "select id, '2021-01-01' as period from range(0, 200000, 1, 4)"
        request = {"inputs": {}, "query": one_day, "period": "period", "schema": "id long", "where": "true"}
        files = carry_out(
            spark, request | {"audit_queries": {}, "timezone": "UTC"}, f"{lake.folder}/large day"
        )["files"]
        assert len(files) > 1 and sum(files.values()) == 200_000
        spark.stop()


def test_the_stock_tables_on_azure_equal_local_ones(lake, tools):
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    assert lake.build("stocks") == []
    expected = lake.digest("stocks")
    with serve_azurite(lake.folder / "azurite") as variables:
        os.environ.update(variables)
        lake.set(home="elsewhere", storage="abfss://lake@tests.dfs.core.windows.net/prefix")
        lake.write("A.csv", JANUARY.replace("10.5", "99"))
        assert lake.build("stocks") == []
        lake.write("A.csv", JANUARY)
        assert lake.build("stocks") == [] and lake.ok("upkeep")
        assert lake.digest("stocks") == expected and not Path("elsewhere/tables").exists()


def test_two_hosts_build_erase_and_compact_at_once(lake, s3):
    def arrive(number):
        lake.write(f"logs/{number}.log", Event(at(f"03-01 1{number}:00"), f"v{number}", f"u{number}").line())

    def on(host, *commands):
        script = "; ".join(f"{BIN}/daylake {command}" for command in commands)
        return subprocess.Popen(
            ["sh", "-c", script], env=os.environ | {"DAYLAKE_HOME": host}, stdout=subprocess.DEVNULL
        )

    use_site(lake, bookings=[Booking("a", "u1", at("03-01 11:00"))])
    lake.set(storage="s3://lake/shared")
    for number in range(4):
        arrive(number)
        lake.land("ikyu.landed_events", "count(*)")
    lake.ok("run", "ikyu")
    arrive(4)
    hosts = [on("one", "run ikyu", "upkeep"), on("two", "erase u1"), on("three", "upkeep", "run ikyu")]
    assert all(host.wait(PATIENCE) in (0, 1) for host in hosts)
    lake.ok("erase", "u1")
    lake.ok("run", "ikyu")
    assert lake.rows(TOTALS) == [(4, 1, 100)] and lake.one("select count(*) from ikyu.access_log") == 5
    bucket = open_folder("s3://lake/shared")
    for name in lake.list_tables("ikyu"):
        stored = lake.snapshot(name)
        assert lake.one(f"select count(*) from {name}") == stored.ledger.rows
        logged = b"".join(map(bucket.read, bucket.scan(f"{stored.prefix}/_delta_log")))
        assert key("user", "u1").encode() not in logged

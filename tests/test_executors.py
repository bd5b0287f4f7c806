"""Sources in object storage give on executors what they give on the host, which fetches none of their rows."""

import io
import pickle
from datetime import date
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from daylake.engines.spark_storage import describe_environment
from daylake.errors import AuditError
from daylake.ingest import Driver, file_reader
from daylake.project import landing
from daylake.storage import maintenance
from daylake.storage.folders import open_folder
from daylake.transform import reading, sharing, window_check
from tests.support.cluster import use_cluster
from tests.support.prices import FEBRUARY, JANUARY
from tests.support.site import Event, at, use_site
from tests.test_glue import PIECE, make_large

pytestmark = pytest.mark.slow
OWN = "import daylake\nitems = daylake.file_source('s3://lake/in', {})"


@pytest.fixture
def jobs(lake, aws):
    lake.set(storage="s3://lake/tables")
    return use_cluster(lake)


def put(name, content):
    open_folder("s3://lake/in").write(name, content.encode() if isinstance(content, str) else content)


def list_fetched(table):
    return list(Path(".daylake/cache").glob(f"**/{table}/*=*/*.parquet"))


def test_prices_are_read_refused_and_forgotten_on_executors(lake, jobs):
    lake.set(stocks__source="s3://lake/in")
    put("A.csv", JANUARY + "2023-01-31,many,1\n")
    put("B.csv", FEBRUARY)
    put("C.csv", JANUARY)
    assert "B.csv was refused" in lake.build("stocks")[0] and jobs == [1, 1, 1]
    put("B.csv", JANUARY + FEBRUARY)
    assert lake.build("stocks") == []
    lake.ok("forget", "stocks", "--ticker", "C")
    assert not list_fetched("landed")
    found = lake.dump("stocks")
    assert [row[:2] for row in found["stocks.rejected"]] == [("A.csv", JANUARY.count("\n") + 1)]

    open_folder("s3://lake/in").delete(["C.csv"])
    lake.set(engine="duckdb", storage="", home="local")
    assert lake.build("stocks") == [] and lake.dump("stocks") == found


def test_own_files_are_replaced_widened_and_forgotten_on_executors(lake, jobs):
    def put_frame(name, **columns):
        pd.DataFrame(columns).to_parquet(content := io.BytesIO())
        put(name, content.getvalue())

    lake.write("models/mine/sources.py", OWN.format("day='day'"))
    put_frame("it's a.parquet", day=[date(2024, 1, 1), date(2024, 2, 1)], n=[1, 2])
    put_frame("b.parquet", day=[date(2024, 2, 2), None], n=[3, 4])
    assert lake.build("mine") == []
    put_frame("it's a.parquet", day=[date(2024, 2, 1)], n=[5])
    assert lake.build("mine") == []
    put_frame("c.parquet", day=[date(2024, 3, 1)], n=[0.5], note=["new"])
    assert lake.build("mine") == [] and not list_fetched("landed_items")
    assert lake.rows("select n, note from mine.items order by day") == [(5, None), (3, None), (0.5, "new")]
    assert lake.rows("select file, line, reason from mine.rejected") == [
        ("s3://lake/in/b.parquet", 2, "has no day")
    ]
    lake.ok("forget", "mine", "--file", "b.parquet")
    assert lake.one("select sum(n) from mine.items") == 5.5


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_pieces_of_an_own_file_keep_its_line_numbers(lake, jobs, monkeypatch, encoding):
    monkeypatch.setattr(file_reader, "Driver", partial(Driver, piece_bytes=PIECE))
    lake.write("models/mine/sources.py", OWN.format(f"types={{'n': 'bigint'}}, encoding='{encoding}'"))
    put("a.csv", make_large(above="Report\n", below="Total;;9;\n").encode(encoding))
    assert lake.build("mine") == [] and jobs[:2] == [1, 3]
    bad = [n + 3 for n in [*range(0, 22_000, 997), 22_000]]
    assert lake.rows("select line from mine.rejected order by 1") == [(line,) for line in bad]
    lines = "select count(*), min(daylake_line - n), max(daylake_line - n) from mine.landed_items"
    assert lake.rows(lines) == [(22_001 - len(bad), 3, 3)]


def test_copied_edited_and_forgotten_lines_leave_on_executors(lake, jobs):
    def land(expected):
        (ingested,) = landing.ingest_sources(
            lake.project, [lake.project.graph.sources["ikyu.landed_events"]]
        ).values()
        assert not ingested.problems and lake.snapshot("ikyu.landed_events").ledger.rows == expected

    lines = [Event(at(f"03-0{day} 1{hour}:00"), f"v{hour}").line() for day in (1, 2) for hour in range(3)]
    use_site(lake)
    lake.set(ikyu__logs="s3://lake/in")
    put("a.log", "".join(lines[:5]))
    land(5)
    put("headless.log", "".join(lines[2:]))
    land(6)
    put("other.log", Event(at("03-01 10:00"), "v0", path="/elsewhere").line())
    land(7)
    put("headless.log", "".join([*lines[2:5], lines[5].replace("v2", "v9"), lines[5].replace("v2", "v8")]))
    land(8)
    lake.ok("forget", "ikyu", "--file", "other.log")
    land(7)
    assert not list_fetched("landed_events")
    assert lake.one("select count(distinct visitor_key) from ikyu.landed_events") == 5


def test_an_event_that_is_sent_again_leaves_on_executors(lake, jobs):
    use_site(lake)
    lake.set(ikyu__logs="s3://lake/in")
    for day in (2, 1, 3):
        put(f"{day}.log", Event(at(f"03-0{day} 10:00"), "v", path=f"/{day}").line(event_id="e1"))
        landing.ingest_sources(lake.project, [lake.project.graph.sources["ikyu.landed_events"]])
    assert not list_fetched("landed_events")
    assert lake.rows("select page from ikyu.landed_events") == [("/1",)]


@pytest.mark.parametrize("is_too_large", [False, True])
def test_a_table_that_passes_its_input_on_is_copied_by_the_server(lake, aws, monkeypatch, is_too_large):
    def read_files(name):
        snapshot = lake.snapshot(name)
        return sorted(
            open_folder(snapshot.url).read(path) for files in snapshot.periods.values() for path in files
        )

    monkeypatch.setattr(sharing, "MAX_COPY_BYTES", 10 if is_too_large else 10**9)
    use_site(lake, [Event(at("03-01 10:00"), "v"), Event(at("03-02 10:00"), "v")])
    lake.set(storage="s3://lake/tables")
    assert lake.build("ikyu") == [] and lake.one("select count(*) from ikyu.access_log") == 2
    landed = read_files("ikyu.landed_events")
    assert len(landed) == 2 and (read_files("ikyu.access_log") == landed) != is_too_large


@pytest.mark.parametrize("kind", ["sql", "py"])
def test_a_large_window_check_runs_on_the_cluster(lake, jobs, monkeypatch, kind):
    def declare(days):
        sql = f"-- reads: stocks.silver before={days}\nselect date, lag(open) over (order by date) as was from stocks.silver"
        python = (
            f"import daylake\n@daylake.table(inputs={{'p': daylake.Input('stocks.silver', before={days})}})\n"
            "def last(p):\n    return p.assign(was=p['open'].shift())[['date', 'was']]"
        )
        lake.write(f"models/mine/last.{kind}", sql if kind == "sql" else python)

    monkeypatch.setattr(window_check, "LOCAL_ROWS", 0)
    lake.set(stocks__source="s3://lake/in")
    put("A.csv", "Date,Open\n2023-01-02,1\n2023-01-03,1.1\n2023-01-09,1.2\n")
    declare(1)
    assert lake.build("stocks") == [] and "for 2023-01-09 change" in lake.build("mine")[0]
    declare(6)
    assert lake.build("mine") == [] and not list_fetched("silver")


def test_a_preview_reads_only_the_last_files_of_a_large_day(lake, monkeypatch):
    use_site(lake)
    for number in range(3):
        lake.write(f"logs/{number}.log", Event(at(f"03-01 1{number}:00"), "v").line())
        lake.land("ikyu.landed_events", "count(*)")
    assert len(reading.find_latest(lake.snapshot("ikyu.landed_events")).paths) == 3
    monkeypatch.setattr(reading, "LATEST_ROWS", 2)
    assert len(reading.find_latest(lake.snapshot("ikyu.landed_events")).paths) == 2


def test_erasing_removes_what_a_run_of_an_earlier_day_left_staged(lake, aws, monkeypatch):
    use_site(lake, [Event(at("03-01 10:00"), "v", "u1")])
    lake.set(storage="s3://lake/tables")
    open_folder("s3://lake/tables").write("staging/killed/rows.parquet", b"theirs")
    assert "killed run" in lake.ok("erase", "u1").out and aws.list_keys("tables/staging/")
    monkeypatch.setattr(maintenance, "UNCOMMITTED_HOURS", 0)
    lake.ok("erase", "u1")
    assert not aws.list_keys("tables/staging/")


def test_an_audits_error_comes_back_from_an_executor_whole():
    error = pickle.loads(pickle.dumps(AuditError("unique_key", "It failed.", [date.min])))
    assert (error.audit, str(error), error.days) == ("unique_key", "It failed.", {date.min})


@pytest.mark.parametrize(
    ("url", "is_sent"), [("abfss://c@a/lake", True), ("gs://b/lake", False), ("/lake", False)]
)
def test_azures_secrets_reach_executors_only_for_azures_storage(monkeypatch, url, is_sent):
    monkeypatch.setenv("AZURE_CLIENT_SECRET", "dummy")
    assert ("AZURE_CLIENT_SECRET" in describe_environment(url, {})) == is_sent

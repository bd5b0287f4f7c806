"""A run: what its plan holds, and what applying it does."""

import os
import random
import signal
import sqlite3
import threading
import time
from contextlib import closing
from datetime import date, timedelta

import psutil
import pytest
from deltalake import DeltaTable

from daylake.project.applying import apply
from daylake.project.events import Built, Landed
from daylake.project.plans import Plan, Selection, plan
from daylake.storage import periods
from daylake.transform import builder, exports, stager
from daylake.transform.planner import Goal
from daylake.transform.settled import Settled
from tests.support.webserver import wait_for
from tests.support.workspace import PATIENCE, days

ORDERS = "day,id,v,note\n2024-01-30,a,1,x\n2024-01-31,b,2,y\n2024-02-01,c,3,z\n"
SOURCE = "import daylake\norders = daylake.file_source('in', day='day', types={'v': 'int'}%s)"
STOPPING = """
import os, pathlib, signal, threading, time, daylake, duckdb, pandas

def stop():
    os.kill(os.getpid(), signal.SIGINT)

class Finalized:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)

@daylake.table(inputs={})
def first():
    BODY

@daylake.table(inputs={})
def second():
    pathlib.Path("went on").touch()
    return pandas.DataFrame({"n": [1]})
"""


@pytest.fixture
def shop(lake):
    lake.write("in/a.csv", ORDERS)
    lake.write("models/m/s.py", SOURCE % "")
    lake.write("models/m/twice.sql", "select day, id, v * 2 as v from m.orders")
    lake.write("models/m/daily.sql", "select day, sum(v) as v from m.twice group by day")
    lake.write("models/m/thrice.sql", "select day, v * 3 as v from m.orders")


def list_changed(events):
    found = (event for event in events if isinstance(event, Built) and event.changed)
    return {event.name: sorted(map(str, event.changed)) for event in found}


def test_a_plan_of_one_table_has_its_inputs_and_corrections_and_opens_no_lake(lake, shop):
    found = plan(lake.project, Selection(("m.twice",), force=True))
    assert found.sources == ("m.landed_orders",) and not lake.home.exists()
    assert [found.tables[f"m.{name}"] for name in ("orders", "twice", "daily", "thrice")] == [
        Goal(),
        Goal(force=True, is_asked=True),
        Goal("stale"),
        Goal("stale"),
    ]


def test_a_plan_written_by_hand_is_applied(lake, shop):
    goals = dict.fromkeys(["m.orders", "m.twice"], Goal("window"))
    landed, *built = apply(lake.project, Plan(("m.landed_orders",), tables=goals, window=days("2024-01-31")))
    assert landed == Landed("m.landed_orders", [])
    assert list_changed(built) == {"m.orders": ["2024-01-31"], "m.twice": ["2024-01-31"]}


def test_one_table_is_built_without_its_readers_and_then_corrects_the_built_ones(lake, shop):
    lake.ok("run", "m.twice")
    assert [lake.one(f"select count(*) from m.{name}") for name in ("twice", "daily", "thrice")] == [3, 0, 0]
    lake.ok("run", "m.daily")
    lake.write("in/a.csv", ORDERS.replace("b,2", "b,5") + "2024-02-02,d,4,z\n")
    assert list_changed(lake.apply("m.twice")) == {
        "m.orders": ["2024-01-31", "2024-02-02"],
        "m.twice": ["2024-01-31", "2024-02-02"],
        "m.daily": ["2024-01-31"],
    }


def test_force_builds_only_the_named_table_again(lake, shop):
    lake.ok("run")
    before = lake.versions("m")
    lake.ok("run", "m.twice", "--force")
    assert {name for name, version in lake.versions("m").items() if version != before[name]} == {"m.twice"}


def test_a_misspelt_table_is_refused(lake, shop):
    assert "Did you mean m.twice?" in lake.fails("run", "m.twise")


def test_a_run_of_many_tables_shows_only_what_changed_or_failed(lake, shop):
    for number in range(30):
        lake.write(f"models/m/n{number}.sql", f"select {number} as n")
    lake.ok("run")
    lake.write("models/m/n7.sql", "select 70 as n")
    lake.write("models/m/n8.sql", "select error('no') as n")
    result = lake.call("run")
    assert [line.split() for line in result.out.splitlines() if line.startswith("m.")] == [
        ["m.n7", "all"],
        ["m.n8", "failed"],
    ]
    assert result.code == 1 and "1 tables changed, 1 failed and 32 stayed the same" in result.out


def test_tables_that_do_not_read_each_other_are_built_at_the_same_time(lake, shop, monkeypatch):
    meeting, build = threading.Barrier(2, timeout=PATIENCE), builder.build_table

    def meet(*given):
        if given[3].name in ("m.twice", "m.thrice"):
            meeting.wait()
        return build(*given)

    monkeypatch.setattr(builder, "build_table", meet)
    lake.ok("run")
    assert lake.rows("select sum(v) from m.twice union all select sum(v) from m.thrice order by 1") == [
        (12,),
        (18,),
    ]


def test_a_table_with_nothing_due_is_not_opened_until_anything_moves(lake, shop, monkeypatch):
    lake.ok("run")
    opened, build = [], builder.build_table
    monkeypatch.setattr(builder, "build_table", lambda *given: opened.append(given[3].name) or build(*given))
    lake.ok("run")
    assert opened == []
    lake.write("models/m/twice.sql", "select day, id, v * 4 as v from m.orders")
    lake.ok("run")
    assert opened == ["m.twice", "m.daily"] and lake.one("select sum(v) from m.daily") == 24


def test_a_table_whose_folder_was_deleted_is_built_again(lake, shop):
    lake.ok("run")
    lake.project.store.folder.clear("tables/m/twice")
    lake.ok("run")
    assert lake.one("select sum(v) from m.twice") == 12


def list_inodes(lake, table):
    return {os.stat(path).st_ino for path in lake.snapshot(table).files().paths}  # noqa: PTH116


def test_a_table_that_only_selects_columns_shares_its_inputs_files(lake, shop):
    lake.write("models/m/some.sql", "select v, day from m.orders")
    lake.ok("run")
    assert list_inodes(lake, "m.some") == list_inodes(lake, "m.landed_orders")
    stored = DeltaTable(lake.snapshot("m.some").url).to_pyarrow_dataset().to_table()
    assert stored.column_names[:-1] == ["v", "day"] and sorted(stored["v"].to_pylist()) == [1, 2, 3]
    lake.write("in/a.csv", ORDERS.replace(",z", ",other").replace("a,1", "a,7"))
    assert list_changed(lake.apply())["m.some"] == ["2024-01-30"]
    assert lake.rows("from m.some order by day") == [(7, "2024-01-30"), (2, "2024-01-31"), (3, "2024-02-01")]


def test_a_table_that_drops_a_personal_column_shares_no_file(lake, shop):
    lake.write("models/m/s.py", SOURCE % ", personal=['note']")
    lake.write("models/m/some.sql", "select v, day from m.orders")
    lake.ok("run")
    assert not list_inodes(lake, "m.some") & list_inodes(lake, "m.orders")


def test_a_filter_or_a_part_of_a_month_takes_no_other_rows_from_shared_files(lake, shop):
    lake.write("models/m/some.sql", "select v, day from m.orders where note = 'x'")
    lake.write("models/m/every.sql", "select * from m.orders")
    lake.ok("run", "m.some")
    lake.ok("run", "m.every", "--from", "2024-01-31")
    assert lake.rows("select v from m.some") == [(1,)]
    assert lake.rows("select v from m.every order by v") == [(2,), (3,)]


def test_one_more_day_of_a_running_total_writes_only_its_year(lake, shop):
    lake.write("in/old.csv", "day,id,v,note\n2023-12-31,o,0,z\n")
    lake.write("models/m/total.sql", "select day, sum(v) over (order by day) as v from m.orders")
    lake.ok("run")
    before = lake.snapshot("m.total").periods
    lake.write("in/b.csv", "day,id,v,note\n2024-02-02,d,4,z\n")
    assert lake.apply("m.total") and lake.snapshot("m.total").periods["2023"] == before["2023"]
    assert lake.snapshot("m.total").ledger.filled[-1] == date(2024, 2, 2)
    assert lake.one("select max(v) from m.total") == 10


def test_a_new_day_is_one_more_file_until_its_period_has_many(lake, shop):
    counts = []
    for day in range(2, 12):
        lake.write(f"in/{day}.csv", f"day,id,v,note\n2024-02-{day:02},n{day},1,z\n")
        lake.ok("run", "m.twice")
        counts.append(len(lake.snapshot("m.twice").periods["2024"]))
    assert counts == [1, 2, 3, 4, 5, 6, 7, 8, 1, 2] and lake.one("select sum(v) from m.twice") == 32


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_years_that_are_joined_built_in_batches_and_outgrown_keep_their_rows(lake, monkeypatch, seed):
    monkeypatch.setattr(periods, "YEAR_ROWS", 400)
    monkeypatch.setattr(stager, "BATCH_FILES", 2)
    rng, counts, seen = random.Random(seed), {}, set()
    lake.write(
        "models/m/s.py", "import daylake\nn = daylake.file_source('in', day='day', types={'n': 'int'})"
    )
    sql = "select day, i from m.n, range(1000) as t (i) where i < n"
    lake.write("models/m/rows.sql", sql)
    lake.write("models/m/all_rows.sql", "select * from m.rows")
    for most in (1, 1, 1, 300, 300, 1, 1):
        picked = [date(2023, 6, 1) + timedelta(rng.randrange(400)) for _ in range(8)]
        counts |= {
            day: rng.randint(0, most) for day in [*picked, *rng.sample(sorted(counts), len(counts) // 4)]
        }
        lake.write("in/n.csv", "day,n\n" + "".join(f"{day},{n}\n" for day, n in counts.items()))
        lake.ok("run", "m", "--from", min(picked), "--to", picked[0])
        lake.ok("run")
        expected = sorted((str(day), i) for day, n in counts.items() for i in range(n))
        assert lake.rows("from m.rows order by all") == lake.rows("from m.all_rows order by all") == expected
        seen |= {len(period) for period in lake.snapshot("m.rows").periods}
    assert seen == {4, 7}


@pytest.mark.slow
def test_ctrl_c_ends_the_tables_that_are_building_side_by_side(lake):
    for name in "ab":
        lake.write(f"models/m/{name}.sql", "select sum(i % 7) as n from range(1000000000000) as t (i)")
    process = lake.spawn("daylake", "run")
    while len(list((lake.home / "staging").glob("m.*"))) < 2:
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    try:
        process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert process.returncode == 130 and not list((lake.home / "staging").iterdir())


@pytest.mark.parametrize(
    "body",
    [
        "Finalized(); time.sleep(3600)",
        "threading.Timer(0.5, stop).start(); duckdb.sql('select sum(i % 7) from range(1e15::long) t (i)').fetchall()",
    ],
    ids=["in a finalizer", "in the function's own query"],
)
def test_ctrl_c_ends_the_run_wherever_it_lands(lake, body):
    lake.write("models/m/tables.py", STOPPING.replace("BODY", body))
    process = lake.spawn("daylake", "run")
    try:
        said = process.communicate(timeout=PATIENCE)[0]
    finally:
        process.kill()
    assert (process.returncode, said.count("Error"), (lake.folder / "went on").exists()) == (130, 0, False)


@pytest.mark.slow
@pytest.mark.parametrize("attempt", range(2))
def test_ctrl_c_ends_a_query_whichever_of_duckdbs_threads_has_it(lake, shop, attempt):
    lake.ok("run")
    process = lake.spawn("daylake", "query", "select sum(i % 7) from range(1e15::long) as t (i)")
    try:
        wait_for(lambda: psutil.Process(process.pid).cpu_times().user > 3, "the query")
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert process.returncode == 130


def fail_for(monkeypatch, owner, function, is_chosen):
    """Make the function raise what no code expects, whenever its arguments are the chosen ones."""
    original = getattr(owner, function)

    def fail(*given):
        if is_chosen(*given):
            raise KeyError("ann@example.org")
        return original(*given)

    monkeypatch.setattr(owner, function, fail)


@pytest.mark.parametrize(
    ("owner", "function", "is_chosen"),
    [
        (stager.Stager, "stage", lambda self, _: self.table.name == "m.twice"),
        (builder, "open_transaction", lambda _, table: table.name == "m.twice"),
        (Settled, "holds", lambda _, graph, table: table.name == "m.twice"),
    ],
)
def test_an_unforeseen_exception_fails_only_its_table_and_its_readers(
    lake, shop, monkeypatch, owner, function, is_chosen
):
    with monkeypatch.context() as patch:
        fail_for(patch, owner, function, is_chosen)
        said = lake.fails("run")
    assert "m.twice failed. " in said and "KeyError: 'ann@example.org'" in said
    assert lake.one("select sum(v) from m.thrice") == 18 and not lake.snapshot("m.daily").ledger.days
    lake.ok("run")
    assert lake.one("select sum(v) from m.daily") == 12


def test_an_unforeseen_exception_is_recorded_without_a_personal_value(lake, shop, monkeypatch):
    lake.write("models/m/s.py", SOURCE % ", personal='note'")
    fail_for(monkeypatch, stager.Stager, "stage", lambda self, _: self.table.name == "m.twice")
    said = lake.fails("run"), lake.ok("status").out
    assert all("KeyError" in one and "ann@" not in one for one in said)


def test_an_unforeseen_exception_in_an_export_stops_no_other(lake, shop, monkeypatch):
    lake.write("daylake.toml", '[exports.bi]\nurl = "sqlite:///bi.db"\ntables = ["m.daily", "m.thrice"]')
    fail_for(monkeypatch, exports, "_note_copies", lambda _, export, *rest: export.table == "m.daily")
    assert "m.daily_in_bi failed. " in lake.fails("run")
    with closing(sqlite3.connect("bi.db")) as copy:
        assert copy.execute("select sum(v) from m_thrice").fetchall() == [(18,)]
    assert "KeyError" in lake.ok("status").out

"""A home that an earlier release wrote opens whole, and goes on."""

import gzip
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime

import pytest

from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.tables.declarations import Table
from tests.support.dagster import Daemon
from tests.support.leaks import find_leaks
from tests.support.prices import FEBRUARY, GOLD, JANUARY
from tests.support.release import unpack_release
from tests.support.site import TOTALS, Booking, Event, at, key, use_site
from tests.support.workspace import PATIENCE, Workspace

SETTINGS = """stocks = { source = "prices", end = 2021-12-31 }
glue.input = "csv"
[ikyu]
database = "sqlite:///site.db"
logs = "logs"
end = 2021-12-31
"""
ERASED = "user-8472-x"
TOKEN = "q8ZrT1vXw4Lk0PbN"
EVENTS = [
    Event(at("03-01 10:00"), "v", ERASED, "/hotels/h1"),
    Event(at("03-01 11:00"), "w", "other", "/hotels/h2"),
    Event(at("03-02 11:00"), "x", None, f"/reset/{TOKEN}"),
]
BOOKINGS = [Booking("a", ERASED, at("03-01 10:10"), 500), Booking("b", "other", at("03-01 11:10"), 7)]
USERS = [{"user_id": ERASED, "birth_date": date(1984, 7, 23)}, {"user_id": "other"}]
QUERIES = [
    "select ticker, date, open, volume from stocks.silver",
    *(f"from {name}" for name in ("stocks.bronze", "stocks.gold", "stocks.rejected", "glue.logs")),
    "from ikyu.users",
    "select day, booking_id, user_key, total_price, status from ikyu.bookings",
    "select day, time, status from ikyu.access_log",
    "select day, user_key, page, visitor_key from ikyu.access_log where user_key is not null",
    "select sum(revenue) from ikyu.dwh",
    "select day, hotel_id, bookings, revenue from reports.hotel_daily",
]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A folder that the release has worked in, and what its queries gave. Some source files have gone since."""
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("written") / "project"
    release = unpack_release(code, 1)
    with Workspace(folder) as lake:
        use_site(lake, EVENTS, BOOKINGS, users=USERS, hotels=[{"hotel_id": name} for name in ("h1", "h2")])
        lake.write("daylake.toml", SETTINGS)
        lake.write("prices/A.csv", JANUARY)
        lake.write("prices/B.csv", JANUARY + "2021-01-07,null,\n")
        lake.write("csv/a.csv", "id,level\n007,info\n")
        release("run", "ikyu")
        (folder / "logs/access.log").rename("logs/access.log.1")
        lake.write("logs/access.log", Event(at("03-02 10:00"), "w", "other", "/hotels/h1").line())
        release("run")
        release("erase", ERASED)
        assert find_leaks(lake.home / "dagster", [TOKEN])
        assert (lake.home / "format").read_text().strip() == "1"
        results = [release("query", f"{sql} order by all", "--format", "csv") for sql in QUERIES]
        for gone in ("prices/B.csv", "logs/access.log.1", "csv/a.csv"):
            (folder / gone).unlink()
    return folder, results


@pytest.fixture
def old(written):
    """The folder stays where it is, since the home names files by their paths."""
    folder, _ = written
    saved = shutil.copytree(folder, folder.with_name("saved"))
    with Workspace(folder) as lake:
        lake.set(ikyu__masking_key="a key for the tests only")
        yield lake
    shutil.rmtree(folder)
    saved.rename(folder)


def read_all(lake):
    return [lake.ok("query", f"{sql} order by all", "--format", "csv").out for sql in QUERIES]


@pytest.mark.slow
@pytest.mark.parametrize("killed_at", [None, 2])
def test_a_home_of_format_1_opens_and_goes_on(old, written, killed_at):
    if killed_at:
        assert old.spawn("python", "-m", "tests.support.crashing", killed_at, "status").wait(PATIENCE) == -9
    assert read_all(old) == written[1]
    runs = {run.run_id for run in Daemon(old).instance.get_runs()}
    old.ok("run")
    assert read_all(old) == written[1]
    old.ok("status", "--check")
    assert (old.home / "format").read_text().strip() == "3"

    old.write("prices/A.csv", JANUARY + FEBRUARY)
    old.write("csv/b.csv", "id,level\n008,warn\n")
    with (old.folder / "logs/access.log").open("a") as log:
        log.write(Event(at("03-02 12:00"), "v", ERASED, "/hotels/h1").line())
    old.ok("run")
    assert [row[:2] for row in old.rows(GOLD)] == [
        ("A", "2021-01-05"),
        ("A", "2021-02-01"),
        ("B", "2021-01-05"),
    ]
    assert old.rows("select id from glue.logs order by 1") == [("007",), ("008",)]
    assert old.rows(TOTALS) == [(3, 2, 507)]
    assert old.one("select sum(page_views) from reports.hotel_daily") == 2
    assert not find_leaks(old.home, [ERASED, key("user", ERASED), TOKEN])
    daemon = Daemon(old)
    assert runs and runs <= {run.run_id for run in daemon.instance.get_runs()}
    assert "2021-01-05" in daemon.days("stocks.gold")


@pytest.mark.slow
def test_what_the_samples_of_format_1_left_in_dagster_is_wiped(lake, tmp_path_factory):
    release = unpack_release(tmp_path_factory.mktemp("release"), 1)
    release("run", "stocks", "--from", "2023-01-04", "--to", "2023-01-04")
    lake.set(glue__input=lake.write("csv/a.csv", "id,level\n007,info\n"))
    release("run", "glue")
    lake.set(stocks__source=lake.write("A.csv", "date,open\n2021-03-01,1\n"))
    lake.ok("run", "stocks")
    assert {day[:7] for day in Daemon(lake).days("stocks.silver")} == {"2021-03"}


OWN_FILES = {
    "models/shop/sources.py": """import daylake

orders = daylake.file_source("orders/", day="day", key=["id"], types={"day": "date", "cents": "bigint"})
plans = daylake.sql_source("sqlite:///shop.db", "select * from plans", key=["plan"])
""",
    "models/shop/daily.sql": "select day, sum(cents)::bigint as cents from shop.orders group by day",
    "models/shop/by_plan.sql": """select title, sum(cents)::bigint as cents
from shop.orders join shop.plans using (plan) group by title""",
    "models/shop/growth.py": """import daylake


@daylake.table(key=["day"], inputs={"daily": "shop.daily"})
def growth(daily):
    return daily.sort_values("day").assign(total=lambda rows: rows["cents"].cumsum())
""",
    "models/mine/opens.sql": "select ticker, date, open * 2 as doubled from stocks.silver",
    "orders/2.csv": "id,day,plan,cents\nc,2021-03-02,pro,40\n",
    "prices/A.csv": JANUARY,
}
DELETED_FILES = {
    "orders/1.csv": "id,day,plan,cents\na,2021-03-01,pro,100\nb,2021-03-01,free,2\nx,2021-03-01,pro,many\n",
    "prices/B.csv": JANUARY + "2021-01-07,null,\n",
    "logs/access.log.1": Event(at("03-01 08:00"), "y", "other", "/hotels/h1").line(),
    "csv/a.csv": "id,level\n007,info\n",
}


def add_plan(plan, title):
    with closing(sqlite3.connect("shop.db")) as database, database:
        database.execute("create table if not exists plans (plan text, title text)")
        database.execute("insert into plans values (?, ?)", [plan, title])


def dump(command, tables, *options):
    return {
        name: command("query", f"from {name} order by all", "--format", "csv", *options) for name in tables
    }


def read_contents(store):
    """The version of each day's rows, by which readers and exports tell that it has changed."""
    ledgers = {name: open_snapshot(store, Table(name, "", ())).ledger for name in store.list_tables()}
    return {name: {day: one.days[day].content for day in one.filled} for name, one in ledgers.items()}


def write_format_2(lake, release, generates_key=False):
    """Run the release before and after some source files are deleted. Return a time between the runs."""
    use_site(lake, EVENTS, BOOKINGS, users=USERS, hotels=[{"hotel_id": name} for name in ("h1", "h2")])
    if generates_key:
        lake.set(ikyu__masking_key="")
    for name, content in {"daylake.toml": SETTINGS, **OWN_FILES, **DELETED_FILES}.items():
        lake.write(name, content)
    add_plan("pro", "Pro")
    release("run")
    between = datetime.now(UTC).isoformat()
    lake.write("orders/2.csv", OWN_FILES["orders/2.csv"].replace("40", "30"))
    for name in DELETED_FILES:
        (lake.folder / name).unlink()
    release("run")
    assert (lake.home / "format").read_text().strip() == "2"
    return between


@pytest.mark.slow
@pytest.mark.parametrize("storage", ["", "s3://lake/team"], ids=["disk", "storage"])
def test_a_home_of_format_2_opens_and_goes_on(lake, aws, tmp_path_factory, storage):
    def command(*arguments):
        return lake.ok(*arguments).out

    lake.set(storage=storage)
    release, store = (
        unpack_release(tmp_path_factory.mktemp("release"), 2),
        Store(lake.home, storage or str(lake.home)),
    )
    between = write_format_2(lake, release, generates_key=bool(storage))
    own = [f"shop.{name}" for name in ("orders", "plans", "daily", "by_plan", "growth", "rejected")]
    shipped = ["stocks.gold", "stocks.rejected", "glue.logs", "ikyu.dwh", "reports.hotel_daily"]
    shown = [*own, *shipped, "mine.opens"]
    rows, history = dump(release, shown), release("history", "shop.daily", "--format", "json")
    contents = read_contents(store)

    assert dump(command, shown) == rows
    if storage:
        assert "set ikyu.masking_key" in lake.fails("erase", "nobody-at-all")
        lake.set(ikyu__masking_key=store.folder.read("masking.key").decode())
    assert command("history", "shop.daily", "--format", "json") == history
    status = json.loads(command("status", "--format", "json"))["pipelines"]
    assert {one["name"]: one["problems"] for one in status} == {
        name: [] for name in ("stocks", "ikyu", "glue", "reports", "mine", "shop")
    }
    tables = [name for name in [*store.list_tables(), "glue.logs"] if ".landed" not in name]
    rows = dump(command, tables)
    command("run")
    # A source's files are now named by their path from the project's folder.
    assert dump(command, tables) == rows | {
        "shop.rejected": rows["shop.rejected"].replace("1.csv", "orders/1.csv")
    }
    renewed = {name for name, days in read_contents(store).items() if days != contents[name]}
    assert {name for name in renewed if ".landed_" not in name} == {"shop.rejected"}
    assert store.folder.read("masking.key") is None
    command("status", "--check")

    lake.write("prices/A.csv", JANUARY + FEBRUARY)
    lake.write("csv/b.csv", "id,level\n008,warn\n")
    lake.write("orders/3.csv", "id,day,plan,cents\nd,2021-03-03,pro,5\n")
    add_plan("free", "Free")
    with (lake.folder / "logs/access.log").open("a") as log:
        log.write(Event(at("03-02 12:00"), "w", "other", "/hotels/h1").line())
    command("run")
    assert lake.rows("from shop.by_plan order by all") == [("Free", 2), ("Pro", 135)]
    assert lake.rows("select total from shop.growth order by day") == [(102,), (132,), (137,)]
    then = command(
        "query", "select total from shop.growth order by day", "--as-of", between, "--format", "csv"
    )
    assert then.split() == ["total", "102", "142"]

    continued = dump(command, tables)
    for name, content in DELETED_FILES.items():
        lake.write(name, content)
    lake.set(home="fresh", storage="")
    command("run")
    assert dump(command, tables) == continued


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sales", "renamed"])
def test_a_file_source_of_format_2_gets_nulls_and_whole_names_and_doubles_nothing(
    lake, tmp_path_factory, name
):
    release = unpack_release(tmp_path_factory.mktemp("release"), 2)
    source = 'import daylake\n{} = daylake.file_source("in", day="day", types={{"v": "int"}})'
    lake.write("models/m/s.py", source.format("sales"))
    rows = "day,v,note\n2024-01-01,{0},\n2024-01-02,{0},x\n2024-01-02,bad,x\n"
    gone, changed = lake.write("in/gone.csv", rows.format(1)), lake.write("in/changed.csv", rows.format(2))
    lake.write("in/wrong.csv", rows.format(3))
    packed = lake.write("in/packed.csv.gz", gzip.compress(rows.format(4).encode()))
    release("run")
    release("forget", "m", "--file", "wrong.csv")
    gone.unlink()
    changed.write_text(rows.format(5))
    packed.rename("in/moved.csv.gz")
    lake.write("models/m/s.py", source.format(name))
    assert "9 rows read = 6 published + 0 waiting + 3 rejected" in lake.ok("run").out
    assert lake.rows(f"select v, count(note) from m.{name} group by 1 order by 1") == [(1, 1), (4, 1), (5, 1)]
    lake.ok("forget", "m", "--file", "in/gone.csv")
    assert lake.rows("select file from m.rejected order by 1") == [("in/changed.csv",), ("in/moved.csv.gz",)]

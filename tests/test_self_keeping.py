import random
from contextlib import suppress
from datetime import date, timedelta
from unittest import mock
from zoneinfo import ZoneInfo

import dagster as dg
import pytest

from daylake.orchestration import automation, materializing
from daylake.orchestration.definitions import load_code_location
from daylake.storage import commits
from daylake.transform.freshness import describe_gap
from tests.support.dagster import Daemon, key, materialize
from tests.support.http import serve_http
from tests.support.prices import FEBRUARY, GOLD, HEADER, JANUARY
from tests.support.shipped import copy_model
from tests.support.site import TOTALS, Booking, Event, at, read_tables, reference, use_site, write_database
from tests.support.webserver import serve, wait_for
from tests.support.workspace import ROOT, days

pytestmark = pytest.mark.slow

TOKYO = ZoneInfo("Asia/Tokyo")


class World:
    """Sources that change at random."""

    def __init__(self, lake, chance):
        self.lake, self.chance = lake, chance
        self.logs, self.bookings, self.prices = {"first": [self.event()]}, {}, {date(2021, 3, 5): 1}
        self.hotel, self.gender = "A", "f"

    def time(self):
        return at("03-01 23:00") + timedelta(
            days=self.chance.randrange(-2, 6), minutes=self.chance.choice([0, 30, 55, 60, 85])
        )

    def event(self):
        return Event(
            self.time(),
            self.chance.choice("vw"),
            self.chance.choice([None, "u1"]),
            f"/{self.chance.randrange(10**7)}",
        )

    def change(self):
        chance, log = self.chance, self.chance.choice(sorted(self.logs))
        match chance.randrange(8):
            case 0:
                self.logs[f"log{chance.random()}"] = [self.event(), self.event()]
            case 1:
                self.logs[log].append(self.event())
            case 2:
                self.logs[log][1:] = [self.event()]
            case 3 | 4:
                name = chance.choice("abcd")
                self.bookings[name] = Booking(
                    name,
                    "u1",
                    self.time(),
                    chance.randrange(99),
                    status=chance.choice(["confirmed"] * 3 + ["cancelled"]),
                )
            case 5:
                self.bookings.pop(chance.choice("abcd"), None)
            case 6:
                self.hotel, self.gender = chance.choice("ABC"), chance.choice("fm")
                self.lake.set(ikyu__session_gap_seconds=chance.choice([1500, 1800]))
            case 7:
                self.prices[date(2021, 2, 25) + timedelta(days=chance.randrange(10))] = chance.randrange(1, 4)

    def write(self):
        for name, events in self.logs.items():
            self.lake.write(f"logs/{name}", "".join(event.line() for event in events))
        write_database(
            "sqlite:///site.db",
            self.bookings.values(),
            [{"hotel_id": "h1", "name": self.hotel}],
            [{"user_id": "u1", "gender": self.gender}],
        )
        self.lake.write("A.csv", HEADER + "".join(f"{day},{price},1\n" for day, price in self.prices.items()))


def failing_commit(after):
    commit, calls = commits.commit, iter(range(99))
    return mock.patch.object(
        commits, "commit", lambda *given: 1 / 0 if next(calls) == after else commit(*given)
    )


@pytest.mark.parametrize("seed", range(4))
def test_after_any_changes_partial_runs_and_failures_the_planner_settles_on_the_right_tables(lake, seed):
    chance = random.Random(seed)
    world = World(lake, chance)
    use_site(lake)
    lake.set(stocks__source="A.csv")
    for _ in range(12):
        for _ in range(chance.randrange(1, 4)):
            world.change()
        world.write()
        with failing_commit(chance.randrange(20)), suppress(ZeroDivisionError):
            lake.build(
                chance.choice(["ikyu", "ikyu", "stocks"]),
                chance.choice([None, days("2021-03-05"), days(world.time().date(), "2021-03-07")]),
            )
    for name in ("stocks", "ikyu"):
        lake.ok("run", name)
        settled, versions = lake.dump(name), lake.versions(name)
        assert "Nothing to do" in lake.ok("run", name, "--dry-run").out
        lake.ok("run", name)
        assert lake.versions(name) == versions
        lake.set(home="scratch")
        lake.build(name)
        assert lake.dump(name) == settled
        lake.set(home=".daylake")


def test_a_dry_run_and_status_see_a_source_change_and_commit_nothing(lake):
    lake.set(stocks__source=lake.write("A.csv", JANUARY + FEBRUARY))
    assert "stocks.gold: 2021-01-04 to 2021-02-02: never built" in lake.ok("run", "stocks", "--dry-run").out
    assert not (lake.home / "tables").exists()
    lake.ok("run", "stocks")
    before = sorted((lake.home / "tables").rglob("*"))
    lake.write("A.csv", JANUARY.replace("12.25", "1") + FEBRUARY)
    assert lake.ok("run", "stocks", "--dry-run").out.splitlines()[1:] == [
        "  stocks.bronze: 2021-01-05: its input rows changed",
        "  stocks.silver: 2021-01-05: it reads days that will be rebuilt",
        "  stocks.gold: 2021-01-04 to 2021-01-31: it reads days that will be rebuilt",
    ]
    assert " 30        0      1 " in lake.ok("status", "stocks").out
    assert sorted((lake.home / "tables").rglob("*")) == before


@pytest.mark.parametrize(
    "broken",
    [
        "select * replace ((revenue + (day = '2021-03-10')::int)::decimal(18, 4) as revenue) from ikyu.session_facts",
        "select * replace (if(day = '2021-03-10', session_id::int::varchar, hotel_id) as hotel_id) from ikyu.session_facts",
    ],
    ids=["audit", "error"],
)
def test_a_day_that_fails_holds_up_no_other_and_is_built_once_mended(lake, broken):
    use_site(lake, [Event(at(f"03-{day:02} 10:00"), "v") for day in range(1, 21)])
    copy = copy_model(lake, "ikyu.dwh", "select * from ikyu.session_facts", broken)
    assert "2021-03-10" in lake.fails("run", "ikyu")
    assert lake.rows("select count(*), count(*) filter (day = '2021-03-10') from ikyu.dwh") == [(19, 0)]
    assert "ikyu.dwh failed on 2021-03-10" in lake.ok("status", "ikyu").out
    copy.unlink()
    assert (
        "ikyu.dwh: 2021-03-01 to 2021-03-09, 2021-03-11 to 2021-03-20: its SQL or a setting changed"
        in lake.ok("run", "ikyu", "--dry-run").out
    )
    assert "failed on" not in lake.ok("run", "ikyu").out and lake.rows(TOTALS) == [(20, 0, 0)]


def test_the_sensor_catches_up_in_bounded_runs_and_then_rests(lake, monkeypatch):
    monkeypatch.setattr(automation, "MAX_DAYS_PER_RUN", 20)
    lake.set(stocks__source=lake.write("A.csv", JANUARY + FEBRUARY), stocks__end="2021-12-31")
    daemon, job = Daemon(lake), "monthly_highest_stock_price"
    assert daemon.tick("stocks_sensor") == [("discover_stocks", True)]
    assert daemon.tick("stocks_sensor") == [
        (job, "2021-01-04", "2021-01-23", True),
        (job, "2021-01-24", "2021-02-02", True),
    ]
    assert daemon.tick("stocks_sensor") == daemon.tick("stocks_schedule") == "Every day is up to date."
    lake.write("A.csv", "<html>")
    assert daemon.tick("stocks_sensor") == [("discover_stocks", False)]
    assert "A.csv was refused" in daemon.tick("stocks_sensor")


def test_the_schedule_alone_takes_in_new_and_late_data(lake):
    lake.set(stocks__source=lake.write("A.csv", JANUARY), stocks__end="2021-12-31")
    lake.ok("run", "stocks")
    lake.write("A.csv", JANUARY.replace("10.5", "99") + FEBRUARY + "2021-06-01,1,1\n")
    Daemon(lake).tick("stocks_schedule")
    assert [row[1:3] for row in lake.rows(GOLD)] == [("2021-01-04", 99), ("2021-02-01", 9), ("2021-06-01", 1)]


def test_the_sensor_sees_a_change_and_a_deletion_on_a_database_server(lake, postgres):
    bookings = [Booking(name, "u1", at(f"03-0{day} 10:00")) for day, name in enumerate("ab", 1)]
    lake.set(ikyu__database=postgres, ikyu__logs="none", ikyu__end="2021-03-31")
    write_database(postgres, bookings)
    lake.ok("run", "ikyu")
    daemon = Daemon(lake)
    assert daemon.tick("ikyu_sensor") == "Every day is up to date."
    write_database(postgres, bookings[1:])
    assert daemon.tick("ikyu_sensor") + daemon.tick("ikyu_sensor") == [
        ("discover_ikyu", True),
        ("ikyu_etl", "2021-03-02", "2021-03-02", True),
    ]
    assert lake.rows(TOTALS) == [(0, 1, 100)]


def test_late_data_alerts_once_but_samples_do_not(lake):
    posts = []
    with serve_http(lambda request: (posts.append(request.body()), request.answer(200))) as url:
        lake.set(alerts__webhook=url)
        assert "No rows" not in lake.ok("status").out
        lake.set(stocks__source=lake.write("A.csv", JANUARY))
        lake.ok("run", "stocks")
        daemon = Daemon(lake)
        assert (
            daemon.tick("stocks_sensor")
            == daemon.tick("stocks_sensor")
            == "No rows of stocks have arrived for the days after 2021-01-06."
        )
    assert len(posts) == 1
    check = dg.AssetCheckKey(key("stocks.gold"), "data_is_fresh")
    assert (
        "after 2021-01-06"
        in daemon.instance.get_latest_asset_check_evaluation_record(check).evaluation.description
    )


@pytest.mark.parametrize(
    ("last_days", "quiet", "word"),
    [
        ([100], 0, None),
        ([0], 0, "No rows"),
        ([10], 0, "collapsed"),
        ([100, 0, 0, 5], 3, None),
        ([0, 0, 0, 0], 3, "No rows"),
        ([5, 0, 0, 5], 3, "collapsed"),
    ],
)
def test_a_gap_is_a_fault_only_beyond_the_quiet_days(last_days, quiet, word):
    rows = dict(zip(days("2021-01-01", "2021-12-31"), [100] * 20 + last_days, strict=False))
    gap = describe_gap("x", {day: count for day, count in rows.items() if count}, max(rows), quiet)
    assert word in gap if word else gap is None


@pytest.mark.parametrize(
    ("settings", "off"),
    [
        ({}, set()),
        (
            {
                "ikyu__bigquery__dataset": "p.d",
                "glue__job": "j",
                "ikyu__database": "none",
                "ikyu__logs": "logs",
            },
            {"ikyu_sensor", "ikyu_schedule", "glue_schedule"},
        ),
        (
            {"engine": "databricks", "databricks__job_id": 1},
            {"ikyu_sensor", "ikyu_schedule", "stocks_sensor", "stocks_schedule", "reports_sensor"},
        ),
    ],
)
def test_automation_starts_on_unless_it_would_cost_money(lake, settings, off):
    lake.set(automation="auto", **settings)
    repository = load_code_location().get_repository_def()
    assert {
        one.name
        for one in [*repository.sensor_defs, *repository.schedule_defs]
        if one.default_status.name == "STOPPED"
    } == off


def test_a_new_instance_learns_the_built_days_and_never_the_samples(lake):
    lake.build("stocks")
    sample = Daemon(lake, catches_up=False)
    assert sample.tick("lake_sync") == "Reported 1,087 built days." and len(sample.days("stocks.gold")) == 362
    assert sample.tick("lake_sync") == "Dagster knows every built day."
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    lake.ok("run", "stocks")
    assert (len(Daemon(lake).days("stocks.gold")), len(sample.days("stocks.gold"))) == (3, 362)


def test_the_real_daemon_follows_late_logs_and_old_cancellations_with_nobodys_help(lake):
    events = [
        Event(at("03-01 23:40"), "v", "u1"),
        Event(at("03-02 00:30"), "v"),
        Event(at("03-15 12:00"), "w", path="/hotels/h1"),
    ]
    bookings = [Booking("old", "u1", at("03-08 12:00"), 500), Booking("new", "u1", at("03-20 12:00"), 7)]
    use_site(lake, events, bookings)
    lake.set(home=lake.home, automation="on", sensor_seconds=2, stocks__end="2023-01-03")
    revenue = "select sum(revenue) from reports.hotel_daily"
    for name in ("workspace.yaml", "dagster.yaml"):
        lake.write(name, (ROOT / name).read_text())
    with serve(lake, "dagster", "dev"):
        wait_for(
            lambda: read_tables(lake) == reference(events, bookings, TOKYO) and lake.one(revenue) == 507,
            "the catch-up",
        )
        files = lake.snapshot("ikyu.dwh").periods
        events.append(Event(at("03-02 00:05"), "v"))
        lake.write("logs/late.log", events[-1].line())
        bookings[0] = bookings[0]._replace(status="cancelled")
        write_database("sqlite:///site.db", bookings)
        wait_for(
            lambda: read_tables(lake) == reference(events, bookings, TOKYO) and lake.one(revenue) == 7,
            "the corrections",
        )
    assert lake.rows("select count(*) from ikyu.sessions") == [(2,)]
    now = lake.snapshot("ikyu.dwh").periods
    assert [day for day in files if files[day] != now.get(day)] and {
        day for day in files if files[day] == now.get(day)
    } == {"2021-03-15", "2021-03-20"}


def test_a_new_or_misinformed_instance_gets_the_lakes_days_and_checks(lake):
    def accepted():
        check = dg.AssetCheckKey(key("stocks.landed"), "source_accepted")
        return daemon.instance.get_latest_asset_check_evaluation_record(check).status.name

    lake.set(stocks__source="in", stocks__end="2021-01-31")
    lake.write("in/A.csv", JANUARY + "2021-01-07,null,1\n")
    bad = lake.write("in/B.csv", "<html>")
    lake.fails("run")
    daemon = Daemon(lake)
    daemon.tick("lake_sync")
    assert accepted() == "FAILED"
    assert daemon.latest("stocks.landed")["rejected rows"].records[0].data == {
        "reason": "has no open",
        "rows": "1",
        "such as": "A.csv:5",
    }
    bad.unlink()
    lake.ok("run")
    daemon.tick("lake_sync")
    assert accepted() == "SUCCEEDED"

    def count_red():
        gold = load_code_location().resolve_assets_def(key("stocks.gold")).specs_by_key[key("stocks.gold")]
        found = daemon.instance.get_status_by_partition(
            gold.key, daemon.days("stocks.gold"), gold.partitions_def
        )
        return sum(status.name == "FAILED" for status in found.values())

    with mock.patch.object(materializing, "apply", lambda *_: 1 / 0):
        assert not materialize("monthly_highest_stock_price", "2021-01-05", instance=daemon.instance).success
    assert count_red() == 1
    daemon.tick("lake_sync")
    assert count_red() == 0
    lake.write("in/A.csv", JANUARY.replace("10.5", "99"))
    daemon.settle("stocks_sensor")
    assert "A.csv" in daemon.instance.get_runs(limit=1)[0].tags["daylake/cause"]

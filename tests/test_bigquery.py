import signal

import pytest

from daylake.services.bigquery import tables
from tests.support.bigquery import use_bigquery
from tests.support.site import Booking, Event, at, use_site
from tests.support.webserver import wait_for

COUNTS = "select (select count(*) from warehouse_access_log), (select sum(page_views) from sessions), (select sum(page_views) from dwh)"


@pytest.fixture
def built(lake):
    """A lake and a dataset that agree, and then a late event."""
    use_site(
        lake,
        [Event(at("03-01 10:00"), "v"), Event(at("03-04 10:00"), "v")],
        [Booking("a", "u1", at("03-01 10:00"))],
    )
    with use_bigquery(lake) as fake:
        lake.ok("run", "ikyu")
        lake.write("logs/late.log", Event(at("03-01 10:10"), "v").line())
        yield fake


def count(fake):
    return fake.database.execute(COUNTS).fetchone()


@pytest.mark.slow
def test_sessions_computed_in_bigquery_give_the_same_tables(lake):
    lake.use_sample_site()
    lake.set(home="duckdb")
    lake.build("ikyu")
    expected = lake.digest("ikyu")
    lake.set(home="bigquery")
    with use_bigquery(lake) as fake:
        lake.ok("run", "ikyu")
        lake.ok("run", "ikyu", "--from", "2017-11-01", "--to", "2017-11-02")
    assert lake.digest("ikyu") == expected
    assert count(fake) == (
        lake.one("select count(*) from ikyu.access_log"),
        *(lake.one(f"select sum(page_views) from ikyu.{name}") for name in ("sessions", "dwh")),
    )
    assert fake.database.execute("select sum(revenue) from dwh").fetchone()[0] == lake.one(
        "select sum(revenue) from ikyu.dwh"
    )
    assert fake.loads.total() == 6 and not [name for name in fake.tables if "arriving" in name]
    assert fake.tables["warehouse_access_log"]["timePartitioning"] == {"type": "DAY", "field": "day"}


def test_more_days_than_one_job_may_change_go_in_parts(lake, monkeypatch):
    monkeypatch.setattr(tables, "MAX_PARTITIONS", 4)
    use_site(lake, [Event(at(f"03-{day:02} 10:00"), "v") for day in range(1, 10)])
    with use_bigquery(lake) as fake:
        lake.ok("run", "ikyu")
    assert count(fake) == (9, 9, 9) and fake.loads.total() == 3


@pytest.mark.parametrize(
    ("kind", "end"),
    [
        ("load", "invalid"),
        ("script", "quotaExceeded"),
        ("query", "bytesBilledLimitExceeded"),
        ("query", "hang"),
    ],
)
@pytest.mark.slow
def test_a_failed_or_overdue_job_changes_no_session_and_the_next_run_makes_it_up(lake, built, kind, end):
    before = lake.dump("ikyu")["ikyu.dwh"]
    lake.set(ikyu__bigquery__timeout_seconds=3)
    built.ends = {kind: [end]}
    assert ("Gave up" if end == "hang" else f"ended as {end}") in lake.fails("run", "ikyu")
    assert (
        count(built)[1:] == (2, 2)
        and lake.dump("ikyu")["ikyu.dwh"] == before
        and len(built.cancelled) == (end == "hang")
    )
    lake.ok("run", "ikyu")
    assert count(built) == (3, 3, 3)


def test_throttling_and_lost_answers_double_nothing(lake, built):
    built.faults, built.ends = ["drop", None, 429, "drop", 503], {"script": ["rateLimitExceeded"]}
    lake.ok("run", "ikyu")
    assert count(built) == (3, 3, 3) and built.faults == []


def test_a_cancel_reaches_bigquery(lake, built):
    built.ends = {"query": ["hang"]}
    process = lake.spawn("daylake", "run", "ikyu")
    wait_for(lambda: not built.ends["query"], "the query")
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=60)
    assert len(built.cancelled) == 1 and count(built)[1:] == (2, 2)


def test_a_copy_gains_the_columns_that_it_lacks(lake, built):
    built.database.execute("alter table dwh drop utm_campaign")
    built.tables["dwh"]["schema"]["fields"].pop()
    lake.ok("run", "ikyu", "--from", "2021-03-01")
    assert built.database.execute("select count(*) > count(utm_campaign) from dwh").fetchone() == (True,)

import signal

import pytest

from daylake.services.bigquery import tables
from tests.support.bigquery import serve_read_api, use_bigquery
from tests.support.shipped import copy_model
from tests.support.site import Booking, Event, at, use_site
from tests.support.webserver import wait_for
from tests.support.workspace import PATIENCE

pytestmark = pytest.mark.slow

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
        assert lake.build("ikyu") == []
        lake.write("logs/late.log", Event(at("03-01 10:10"), "v").line())
        yield fake


def count(fake):
    return fake.database.execute(COUNTS).fetchone()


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


def test_a_users_copy_of_the_sessions_is_computed_here_and_then_exported(lake, built):
    assert lake.project.graph.tables["ikyu.sessions"].compute
    copy_model(lake, "ikyu.sessions")
    assert not lake.project.graph.tables["ikyu.sessions"].compute
    assert lake.build("ikyu") == [] and count(built) == (3, 3, 3)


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
def test_a_failed_or_overdue_job_changes_no_session_and_the_next_run_makes_it_up(lake, built, kind, end):
    before = lake.dump("ikyu")["ikyu.dwh"]
    lake.set(ikyu__bigquery__timeout_seconds=10 if end == "hang" else PATIENCE)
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
    built.faults = ["drop", None, 429, "drop", 503]
    built.ends = {
        "script": ["rateLimitExceeded", "jobBackendError"],
        "load": ["backendError"],
        "query": ["internalError", "jobRateLimitExceeded"],
    }
    lake.ok("run", "ikyu")
    assert count(built) == (3, 3, 3) and built.faults == [] and not any(built.ends.values())


def test_a_job_that_always_breaks_is_started_four_times(lake, built):
    built.ends = {"query": ["internalError"] * 5}
    assert "ended as internalError" in lake.build("ikyu")[0] and len(built.ends["query"]) == 1


def test_expired_days_are_refused_and_loaded_again_once_the_expiry_is_lifted(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v")])
    with use_bigquery(lake) as fake:
        fake.default_expiry_ms = 60 * 86_400_000
        assert "warehouse_access_log has dropped 2021-03-01" in lake.build("ikyu")[0]
        assert fake.loads.total() == 1
        fake.default_expiry_ms = None
        del fake.tables["warehouse_access_log"]["timePartitioning"]["expirationMs"]
        assert lake.build("ikyu") == []
    assert count(fake) == (1, 1, 1)


@pytest.mark.parametrize("may_stream", [True, False])
def test_results_come_as_arrow_unless_the_role_is_missing(lake, may_stream):
    pytest.importorskip("google.cloud.bigquery_storage")
    use_site(lake, [Event(at("03-01 10:00"), "v"), Event(at("03-01 10:10"), "v")])
    with use_bigquery(lake) as fake, serve_read_api(fake) as address:
        fake.may_stream = may_stream
        lake.set(ikyu__bigquery__read_endpoint=address)
        assert lake.build("ikyu") == []
    assert lake.rows("select day, page_views from ikyu.sessions") == [("2021-03-01", 2)]
    assert any(name in fake.jobs for name in fake.paged) != may_stream


def test_a_cancel_reaches_bigquery(lake, built):
    built.ends = {"query": ["hang"]}
    process = lake.spawn("daylake", "run", "ikyu")
    wait_for(lambda: not built.ends["query"], "the query")
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=PATIENCE)
    assert len(built.cancelled) == 1 and count(built)[1:] == (2, 2)


def test_a_copy_gains_the_columns_that_it_lacks(lake, built):
    built.database.execute("alter table dwh drop utm_campaign")
    built.tables["dwh"]["schema"]["fields"].pop()
    lake.ok("run", "ikyu", "--from", "2021-03-01")
    assert built.database.execute("select count(*) > count(utm_campaign) from dwh").fetchone() == (True,)

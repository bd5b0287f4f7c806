import json
import os
import sqlite3
import tempfile
import time
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import dagster as dg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daylake.orchestration.definitions import load_code_location
from tests.support.shipped import FILES, copy_model
from tests.support.site import TOTALS, Booking, Event, at, read_tables, reference, use_site
from tests.support.webserver import serve
from tests.support.workspace import Workspace, days

TOKYO = ZoneInfo("Asia/Tokyo")
GAP = 3 * 3600
STEPS = st.sampled_from([0, 1, 3600, GAP - 1, GAP, GAP, GAP + 1])
USERS = st.sampled_from([None, "u1", "u2"])


@st.composite
def sites(draw):
    """Activity around the night on which New York's clocks go back, and at either zone's midnight."""
    origin = datetime(2021, 11, 5, draw(st.sampled_from([4, 15])), tzinfo=UTC)
    events = [Event(origin + timedelta(seconds=GAP * n), "tireless", draw(USERS)) for n in range(1, 27)]
    for visitor in draw(st.lists(st.sampled_from(["1", "01", "v"]), min_size=3, max_size=8)):
        now = origin + timedelta(
            days=draw(st.integers(1, 3)), seconds=draw(st.sampled_from([-GAP, -1, 0, 40_000]))
        )
        for step in draw(st.lists(STEPS, min_size=1, max_size=5)):
            now += timedelta(seconds=step)
            events.append(Event(now, visitor, draw(USERS)))
    bookings = [
        Booking(
            f"b{number}",
            draw(USERS),
            draw(st.sampled_from(events)).time + timedelta(seconds=draw(STEPS)),
            2**number,
            draw(st.sampled_from(["h1", "h2"])),
            draw(st.sampled_from(["confirmed", "confirmed", "cancelled"])),
        )
        for number in range(12)
    ]
    return events, bookings


@pytest.fixture
def far_host(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Pacific/Chatham")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/New_York"])
@pytest.mark.slow
@settings(max_examples=3)
@given(sites(), st.randoms())
def test_sessions_and_dwh_match_the_reference_in_any_order_of_runs(far_host, zone, site, chance):
    events, bookings = site
    with tempfile.TemporaryDirectory() as folder, Workspace(folder) as lake:
        use_site(lake, chance.sample(events, len(events)), bookings)
        lake.set(ikyu__timezone=zone, ikyu__session_gap_seconds=GAP, home="range")
        lake.build("ikyu")
        assert read_tables(lake) == reference(events, bookings, ZoneInfo(zone), timedelta(seconds=GAP))
        expected, whole = lake.dump("ikyu"), lake.project.graph.read().calendars["ikyu"].data
        lake.build("ikyu", whole)
        assert lake.dump("ikyu") == expected
        lake.set(home="shuffled")
        for day in chance.sample(list(whole), len(whole)):
            lake.build("ikyu", days(day))
        assert lake.dump("ikyu") == expected


@pytest.mark.slow
def test_the_sample_matches_the_reference(lake):
    lake.ok("run", "ikyu", "--sample")
    site = lake.home / "sample" / "sources" / "ikyu"
    lines = [line for path in (site / "logs").iterdir() for line in path.read_text().splitlines()]
    rows = [json.loads(line) for line in lines if line.endswith("}")]
    pages = [
        row for row in rows if row["status"] == 200 and not row["path"].endswith((".css", ".js", ".jpg"))
    ]
    events = [Event(datetime.fromisoformat(row["time"]), row["visitor_id"], row["user_id"]) for row in pages]
    sold = "select hotel_id, sum(total_price) from bookings where status not in ('cancelled', 'no-show', 'pending') group by 1 order by 1"
    by_hotel = "select hotel_id, sum(revenue) from ikyu.dwh where bookings > 0 group by 1 order by 1"
    assert lake.rows(by_hotel) == sqlite3.connect(site / "site.db").execute(sold).fetchall()
    assert lake.one("select sum(page_views) from ikyu.daily") == sum(
        "Bot" not in row["user_agent"] for row in pages
    )
    assert lake.one("select count(*) from ikyu.access_log") == len(rows) > len(pages)
    assert lake.one("select count(*) from ikyu.rejected") == len(lines) - len(rows) > 0
    expected = sorted((day, *rest) for day, _, _, *rest in reference(events, [], TOKYO)[0])
    assert (
        lake.rows("select day, started_at, ended_at, page_views from ikyu.sessions order by all") == expected
    )
    assert lake.one("select bool_or(is_bot) and bool_or(next_day_page_views > 0) from ikyu.sessions")


def test_the_job_has_the_articles_ten_edges_and_declares_its_reach(lake):
    graph = load_code_location().resolve_asset_graph()
    edges = {
        (parent.path[1], node.key.path[1])
        for node in graph.asset_nodes
        for parent in node.parent_keys
        if node.key.path[0] == "ikyu" and "landed" not in parent.path[1] and node.key.path[1] != "daily"
    }
    assert edges == {
        *[("hotels", "hotel_bookings"), ("bookings", "hotel_bookings"), ("users", "masked_users")],
        *[("access_log", "warehouse_access_log"), ("warehouse_access_log", "sessions")],
        *[("masked_users", "session_users"), ("sessions", "session_users"), ("session_facts", "dwh")],
        *[("hotel_bookings", "session_facts"), ("session_users", "session_facts")],
    }

    def read(child, parent):
        found = graph.get_parent_partition_keys_for_child(
            "2017-10-10", dg.AssetKey(["ikyu", parent]), dg.AssetKey(["ikyu", child])
        )
        keys = sorted(found.partitions_subset.get_partition_keys())
        return keys[0], keys[-1]

    assert read("sessions", "warehouse_access_log") == ("2017-10-08", "2017-10-11")
    assert read("session_facts", "session_users") == ("2017-10-08", "2017-10-12")
    assert read("hotel_bookings", "hotels") == ("2017-10-01", "2017-10-10")


def test_a_session_carries_what_analysts_ask_for(lake):
    user = {"user_id": "u1", "birth_date": date(1991, 3, 2), "gender": "female", "prefecture": "京都府"}
    use_site(lake, bookings=[Booking("b", "u1", at("03-02 00:10"), 123)], users=[user])
    first = Event(at("03-01 23:50"), "v", path="/z?q=1").line(
        referrer="https://www.google.co.jp/x", user_agent="iPhone Mobile"
    )
    paths = ["/hotels/h1", "/hotels/h2/rooms?x=1", "/hotels/h1/", "/hotelsearch"]
    rest = [
        Event(at("03-01 23:50") + timedelta(minutes=n), "v", "u1", path).line()
        for n, path in enumerate(paths)
    ]
    lake.write(
        "logs/access.log",
        first + "".join(rest) + Event(at("03-01 10:00"), "w").line(user_agent="Googlebot/2.1"),
    )
    lake.ok("run", "ikyu")
    visit = (
        "landing_page, exit_page, referrer_source, device, hotels_viewed, duration_seconds, is_bot, converted"
    )
    assert lake.rows(
        f"select day, {visit}, revenue, hotel_name, age_band, prefecture from ikyu.dwh order by started_at"
    ) == [
        (
            "2021-03-01",
            "/z",
            "/hotelsearch",
            "search",
            "mobile",
            2,
            180,
            False,
            True,
            123,
            "月見荘",
            "20-29",
            "京都府",
        ),
    ]


def test_building_a_day_corrects_the_neighbours_that_it_changes(lake):
    events = [
        Event(at("03-01 23:40"), "v", "u1"),
        Event(at("03-02 00:30"), "v"),
        Event(at("03-09 12:00"), "v"),
    ]
    bookings = [Booking("b", "u1", at("03-02 00:40"))]
    use_site(lake, events, bookings)
    lake.ok("run", "ikyu")
    late = Event(at("03-02 00:05"), "v")
    lake.write("logs/late.log", late.line())
    job = load_code_location().resolve_job_def("ikyu_etl")
    assert job.execute_in_process(partition_key="2021-03-02").success
    assert read_tables(lake) == reference([*events, late], bookings, TOKYO)
    assert len(read_tables(lake)[1]) == 2


def test_unknown_hotels_and_users_keep_their_revenue_and_warn(lake):
    use_site(
        lake,
        bookings=[
            Booking("a", "ghost", at("03-01 10:00"), 5),
            Booking("b", "u1", at("03-01 11:00"), 7, "gone"),
        ],
    )
    warnings = lake.ok("run", "ikyu").err
    assert "fails known_hotels: 1 bad rows" in warnings and "fails known_users: 1 bad rows" in warnings
    assert lake.rows(TOTALS) == [(0, 2, 12)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "sound", "broken"),
    [
        ("ikyu.sessions", "count(*) as page_views", "count(distinct time) as page_views"),
        (
            "ikyu.session_facts",
            "{{ attributed() }}",
            "select * replace (null::varchar as session_id) from ({{ attributed() }})",
        ),
        ("ikyu.session_facts", "where status = 'confirmed'", ""),
        ("ikyu.session_facts", "else sessions.page_views end", "else 1 end"),
        ("ikyu.dwh", "select *", "select * replace ((revenue + 0.01)::decimal(18, 4) as revenue)"),
    ],
    ids=range(5),
)
def test_audits_block_a_transform_that_loses_or_moves_anything(lake, table, sound, broken):
    bookings = [
        Booking("a", "u1", at("03-02 00:10")),
        Booking("b", "u1", at("03-01 09:00"), status="cancelled"),
    ]
    use_site(lake, [Event(at("03-01 23:50"), "v", "u1")] * 2, bookings)
    lake.build("ikyu")
    before = lake.dump("ikyu")
    copy_model(lake, table, sound, broken)
    (problem,) = lake.build("ikyu", days("2021-03-01", "2021-03-02"))
    assert f"{table} was not published: the audit" in problem and "2021-03-01" in problem
    assert lake.dump("ikyu") == before


def test_totals_that_differ_from_the_sources_fail_the_run(lake):
    use_site(lake, bookings=[Booking("a", "u1", at("03-01 10:00"), 5)])
    copy_model(lake, "ikyu.bookings", "select *", "select * replace (total_price * 2 as total_price)")
    assert "revenue: 10.0000 in the DWH, 5.0000 in the sources" in lake.fails("run", "ikyu")


@pytest.mark.slow
def test_a_backfill_of_some_days_from_the_ui_is_right_in_an_empty_home(lake):
    events = [
        Event(at(f"03-{day:02} 23:50") + timedelta(minutes=m), "v", "u1")
        for day in range(1, 12)
        for m in (0, 20)
    ]
    bookings = [Booking(f"b{day}", "u1", at(f"03-{day:02} 00:30")) for day in range(2, 12)]
    use_site(lake, events, bookings)
    os.environ["DAYLAKE_IKYU__END"] = "2021-03-12"
    with serve(lake, "daylake", "dev") as server:
        backfill = server.backfill(
            [name for name in FILES if name.startswith("ikyu")], days("2021-03-05", "2021-03-06")
        )
        assert server.finish_backfill(backfill) == "COMPLETED_SUCCESS"
    built = [row for row in read_tables(lake)[1] if "2021-03-05" <= row[0] <= "2021-03-06"]
    assert built == [
        row for row in reference(events, bookings, TOKYO)[1] if "2021-03-05" <= row[0] <= "2021-03-06"
    ]
    assert len(built) == 2

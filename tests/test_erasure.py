from datetime import date

import psycopg
import pytest

from tests.support.leaks import find_leaks
from tests.support.site import TOTALS, Booking, Event, at, key, use_site

USER, PLACE = "user-8472-x", "Neverland"
EVENTS = [
    Event(at("03-01 10:00"), "v", USER, "/hotels/h1"),
    Event(at("03-01 10:00"), "w", "other"),
    Event(at("03-09 10:00"), "v", USER),
]
BOOKINGS = [Booking("a", USER, at("03-01 10:10"), 500), Booking("b", "other", at("03-01 10:10"), 7)]
USERS = [
    {"user_id": USER, "prefecture": PLACE, "birth_date": date(1984, 7, 23)},
    {"user_id": "other", "prefecture": "京都府"},
]
DWH = "select session_id is null, user_key, prefecture, page_views, revenue from ikyu.dwh order by all"
AFTER = [
    (False, key("user", "other"), "京都府", 1, 7),
    (True, None, None, 0, 500),
]


@pytest.mark.slow
def test_an_erased_person_is_nowhere_and_does_not_come_back(lake, postgres):
    use_site(lake, EVENTS, BOOKINGS, users=USERS)
    lake.set(ikyu__warehouse=postgres)
    lake.ok("run", "reports")
    lake.ok("run", "ikyu", "--from", "2021-03-01", "--to", "2021-03-02")
    traces = [USER, key("user", USER), PLACE]
    assert len({secret for secret, _ in find_leaks(lake.home, traces)}) == 2

    (lake.folder / "site.db").rename("away.db")
    receipt = lake.ok("erase", USER).out
    assert (
        "ikyu.dwh: 2 rows" in receipt and "ikyu.landed_users: 1 rows" in receipt and "What remains" in receipt
    )
    assert find_leaks(lake.home, traces, receipt) == [] and lake.rows(DWH) == AFTER
    with psycopg.connect(postgres) as connection:
        assert connection.execute("select count(user_key), sum(revenue) from dwh").fetchone() == (1, 507)

    use_site(lake, EVENTS, BOOKINGS, users=USERS)
    lake.write("logs/new.log", Event(at("03-09 10:01"), "v", USER).line())
    lake.ok("run", "ikyu", "--from", "2021-03-01")
    assert find_leaks(lake.home, traces) == [] and lake.rows(TOTALS) == [(1, 2, 507)]
    assert lake.rows("from ikyu.rejected") == []
    assert "no longer kept" in lake.fails("rollback", "ikyu.landed_users", 1)


def test_a_person_can_be_erased_before_their_rows_arrive(lake):
    use_site(lake, EVENTS, BOOKINGS, users=USERS)
    assert "No row had this id" in lake.ok("erase", USER).out
    lake.build("ikyu")
    assert lake.rows(DWH) == AFTER


@pytest.mark.slow
def test_an_erasure_that_cannot_reach_a_warehouse_says_so(lake, postgres):
    use_site(lake, EVENTS, BOOKINGS, users=USERS)
    lake.set(ikyu__warehouse=postgres)
    lake.ok("run", "ikyu")
    with psycopg.connect(postgres) as connection:
        connection.execute("alter table dwh add constraint known check (user_key is not null)")
    assert "The erasure is not finished" in lake.fails("erase", USER)

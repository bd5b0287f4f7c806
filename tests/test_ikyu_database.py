import csv
import sqlite3
from contextlib import closing
from decimal import Decimal

import psycopg
import pytest
import sqlglot

from ikyu_etl.extracts import EXTRACTS
from ikyu_etl.settings import Queries
from tests.support.postgres import PASSWORD
from tests.support.site import TOTALS, Booking, Event, at, use_site, write_database
from tests.support.webserver import free_port
from tests.support.workspace import ROOT, days

BOOKINGS = [
    Booking("007", "u1", at("03-01 00:00"), Decimal("0.10")),
    Booking("7", "u1", at("03-20 23:59"), Decimal("0.20")),
]
BOOKED = "select day, booking_id, total_price::varchar from ikyu.bookings order by all"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, lake):
    found = request.getfixturevalue("postgres") if request.param == "postgres" else "sqlite:///site.db"
    lake.set(ikyu__database=found, ikyu__logs="none")
    write_database(found, BOOKINGS)
    return found


def test_rows_show_their_current_state_with_exact_money_and_text_ids(lake, url):
    lake.build("ikyu")
    assert lake.rows(BOOKED) == [("2021-03-01", "007", "0.1000"), ("2021-03-20", "7", "0.2000")]
    assert lake.one("select sum(revenue)::varchar from ikyu.dwh") == "0.3000"
    write_database(
        url, [BOOKINGS[0]._replace(status="cancelled")], hotels=[{"hotel_id": "h1", "name": "New"}]
    )
    lake.build("ikyu")
    assert lake.rows("select status, hotel_name from ikyu.hotel_bookings") == [("cancelled", "New")]
    assert lake.rows("from ikyu.dwh") == []


def test_a_booking_that_moves_to_another_day_is_not_doubled(lake, url):
    lake.build("ikyu")
    write_database(url, [BOOKINGS[0], BOOKINGS[1]._replace(booked_at=at("03-02 12:00"))])
    lake.build("ikyu", days("2021-03-02"))
    assert [row[:2] for row in lake.rows(BOOKED)] == [("2021-03-01", "007"), ("2021-03-02", "7")]
    assert lake.rows(TOTALS) == [(0, 2, 0.3)]


def test_a_query_that_names_a_range_is_read_for_all_time_even_in_a_run_of_one_day(lake, url):
    query = "select * from bookings where :everything = 1 and booked_at >= :start and booked_at < :end"
    lake.set(ikyu__queries__bookings=query)
    lake.build("ikyu")
    write_database(url, [booking._replace(total_price=5) for booking in BOOKINGS])
    lake.build("ikyu", days("2021-03-20"))
    assert lake.rows("select total_price::varchar from ikyu.landed_bookings") == [("5.0000",)] * 2


def test_a_bad_row_is_rejected_by_its_id(lake, url):
    write_database(url, [*BOOKINGS, Booking("x", "u1", at("03-02 12:00"), status=None)])
    lake.build("ikyu")
    assert lake.rows("select file, reason from ikyu.rejected") == [
        ("database:bookings", "booking x: has no status")
    ]


@pytest.mark.slow
def test_a_failing_database_is_explained_without_secrets_and_changes_nothing(lake, postgres):
    lake.set(ikyu__database=postgres, ikyu__logs="none")
    write_database(postgres, BOOKINGS)
    lake.build("ikyu")
    before = lake.versions("ikyu")
    twice = "select *, 1 from bookings union all select *, 2 from bookings"
    for settings, cause in [
        ({"ikyu__database": postgres.replace(PASSWORD, "hunter2")}, "password authentication failed"),
        ({"ikyu__database": f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x"}, "Connection refused"),
        (
            {"ikyu__database": f"mssql://me:hunter2@127.0.0.1:{free_port()}/x"},
            "Could not read the database at mssql+pymssql://me:***@",
        ),
        ({"ikyu__database": "postgresql://me:x@hunter2@127.0.0.1/x"}, "%40"),
        ({"ikyu__database": "sqlite:///missing.db"}, "does not exist"),
        (
            {"ikyu__database": postgres, "ikyu__queries__bookings": "select booking_id from bookings"},
            "no column hotel_id",
        ),
        ({"ikyu__queries__bookings": "select price from bookings"}, 'column "price" does not exist'),
        ({"ikyu__queries__bookings": twice}, "rows with the same booking_id"),
    ]:
        lake.set(**settings)
        result = lake.call("run", "ikyu")
        assert result.code == 1 and cause in result.err
        assert "hunter2" not in result.err and PASSWORD not in result.err
        assert lake.versions("ikyu") == before


def test_one_source_alone_is_an_error_unless_the_other_is_none(lake):
    lake.set(ikyu__logs="logs")
    assert 'ikyu.database is not set; set it too, or set it to "none"' in lake.fails("run", "ikyu")


@pytest.mark.parametrize("extract", EXTRACTS, ids=lambda extract: extract.name)
def test_the_extracts_are_valid_t_sql(extract):
    query = sqlglot.parse_one(extract.load_query(Queries()), dialect="tsql")
    assert tuple(query.named_selects) == extract.columns


@pytest.mark.slow
def test_another_schema_is_mapped_by_the_queries_in_the_docs(lake, shared):
    with closing(sqlite3.connect("site.db")) as database, database:
        for name in ("hotel", "customer", "reserve"):
            header, *rows = csv.reader((shared / "hotel-bookings" / f"{name}.csv").read_text().splitlines())
            database.execute(f"create table {name} ({', '.join(header)})")
            database.executemany(f"insert into {name} values ({', '.join('?' * len(header))})", rows)
    section = (ROOT / "docs" / "ikyu.md").read_text().split("## Another schema")[1]
    lake.write("daylake.toml", section.split("```toml")[1].split("```")[0])
    assert lake.build("ikyu") == []
    assert lake.rows(TOTALS) == [(0, 4030, sum(int(row[-1]) for row in rows))]
    assert lake.rows("select count(hotel_area), (select count(*) from ikyu.masked_users) from ikyu.dwh") == [
        (4030, 1000)
    ]


@pytest.mark.slow
def test_the_warehouse_follows_the_dwh_without_doubling_and_recovers(lake, postgres):
    def load():
        with psycopg.connect(postgres) as connection:
            return connection.execute(
                "select day::text, page_views, revenue, hotel_name from dwh order by 1, 2"
            ).fetchall()

    name = 'a "b",\n\\.\n'
    use_site(lake, [Event(at("03-05 10:00"), "v")], BOOKINGS, hotels=[{"hotel_id": "h1", "name": name + "c"}])
    lake.set(ikyu__warehouse=postgres)
    lake.ok("run", "ikyu")
    lake.ok("run", "ikyu", "--from", "2021-03-01", "--to", "2021-03-10")
    expected = [
        ("2021-03-01", 0, Decimal("0.1"), name + "c"),
        ("2021-03-05", 1, 0, None),
        ("2021-03-20", 0, Decimal("0.2"), name + "c"),
    ]
    assert load() == expected

    write_database("sqlite:///site.db", [BOOKINGS[0]._replace(total_price=9)])
    with psycopg.connect(postgres) as connection:
        connection.execute("alter table dwh add constraint cheap check (revenue < 5)")
    assert "Could not load dwh" in lake.fails("run", "ikyu")
    assert load() == expected
    with psycopg.connect(postgres) as connection:
        connection.execute("alter table dwh drop constraint cheap")
    lake.ok("run", "ikyu")
    assert load() == [("2021-03-01", 0, 9, "月見荘"), expected[1]]

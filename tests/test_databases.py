"""Database servers as they are: their odd values, their snapshots, and mass deletion."""

from contextlib import nullcontext

import pytest
import sqlalchemy as sa

from daylake import DaylakeError
from daylake.ingest.database import open_database
from daylake.project import landing
from daylake.services.databases import connect, parse_url
from tests.support.site import Booking, at, key, use_site, write_database

UUID = "6f9619ff-8b86-d011-b42d-00c04fc964ff"
SCHEMA = """
    create table hotels (hotel_id int, name text, area text, created_at {time}, updated_at {time});
    create table users (user_id {uuid}, birth_date date, gender text, prefecture text, created_at {time}, updated_at {time});
    create table bookings (
        booking_id int, hotel_id int, user_id {uuid}, booked_at {time}, checkin_date date, checkout_date date,
        guests int, total_price {money}, status text, updated_at {time}
    )
"""
POSTGRES = SCHEMA.format(time="timestamp", uuid="uuid", money="money")
BOOKED = "booking_id, hotel_id, user_id, booked_at, checkin_date, checkout_date, guests, total_price, status, updated_at"
REVENUE = "select sum(revenue) from ikyu.dwh"


def execute(url, script):
    with sa.create_engine(parse_url(url, "url"), poolclass=sa.NullPool).begin() as connection:
        for statement in script.split(";"):
            connection.exec_driver_sql(statement)


def book(number, user="null", booked="'2021-03-01 10:00'", checkout="null"):
    return f"insert into bookings ({BOOKED}) values ({number}, 1, {user}, {booked}, null, {checkout}, 1, 1234.5, 'Paid', '2021-03-{number:02}')"


@pytest.mark.parametrize("kind", ["postgres", pytest.param("mariadb", marks=pytest.mark.slow)])
def test_money_uuids_and_endless_or_zero_dates(lake, kind, request):
    url = request.getfixturevalue(kind)
    schema, user, odd = {
        "postgres": (POSTGRES, f"'{UUID}'", "'infinity'"),
        "mariadb": (
            SCHEMA.format(time="datetime", uuid="binary(16)", money="decimal(12,2)"),
            f"x'{UUID.replace('-', '')}'",
            "'0000-00-00'",
        ),
    }[kind]
    hotels = f"insert into hotels values (1, 'Inn', null, {odd}, '0001-01-01')"
    execute(url, ";".join([schema, hotels, book(1, user, checkout=odd), book(2), book(3, booked=odd)]))
    use_site(lake)
    lake.set(ikyu__database=url)
    lake.ok("run", "ikyu")
    assert lake.rows("select hotel_name, user_key, revenue from ikyu.dwh order by booking_id") == [
        ("Inn", key("user", UUID), 1234.5),
        ("Inn", None, 1234.5),
    ]
    assert lake.rows("select reason from ikyu.rejected") == [("booking 3: booked_at is not a time",)]


def test_queries_share_one_snapshot_and_have_a_time_limit(lake, postgres):
    execute(postgres, f"{POSTGRES}; {book(1)}")
    with open_database(parse_url(postgres, "url"), "url") as database:
        counts = []
        for _ in range(2):
            counts += next(database.read("bookings", "select count(*) as n from bookings"))["n"].to_pylist()
            execute(postgres, book(2))
    assert counts == [1, 1]
    lake.set(ikyu__database=postgres, ikyu__logs="none", ikyu__timeout_seconds=1)
    lake.set(ikyu__queries__hotels="select * from hotels where (select pg_sleep(30)) is not null")
    assert "timeout" in lake.fails("run", "ikyu")


def test_a_sensor_fetches_only_updated_rows_unless_some_have_gone(lake, postgres):
    def discover():
        project = lake.project
        found = landing.ingest_sources(
            project, [project.graph.sources["ikyu.landed_bookings"]], is_quick=True
        )
        return found["ikyu.landed_bookings"].counts["rows read"], lake.one(
            "select sum(total_price) from ikyu.landed_bookings"
        )

    execute(postgres, ";".join([POSTGRES, *map(book, range(1, 21))]))
    lake.set(ikyu__database=postgres, ikyu__logs="none")
    assert discover() == (20, 20 * 1234.5)
    execute(
        postgres,
        f"{book(21)}; update bookings set total_price = 0, updated_at = '2021-04-01' where booking_id = 1",
    )
    assert discover() == (3, 20 * 1234.5)
    execute(postgres, "delete from bookings where booking_id = 2")
    assert discover() == (20, 19 * 1234.5)


def test_a_sensor_rejects_bad_new_rows_and_reads_a_booking_in_the_future_again(lake, postgres):
    def discover():
        source = lake.project.graph.sources["ikyu.landed_bookings"]
        return landing.ingest_sources(lake.project, [source], is_quick=True)[source.table.name]

    execute(postgres, ";".join([POSTGRES, *map(book, range(1, 6))]))
    lake.set(ikyu__database=postgres, ikyu__logs="none")
    assert not discover().again_at
    execute(postgres, ";".join([book(6, booked="null"), book(7, booked="'2999-01-01'"), book(8)]))
    execute(postgres, "update bookings set updated_at = '2021-01-01' where booking_id = 7")
    assert discover().again_at
    assert lake.rows("select line, reason from ikyu.rejected order by line") == [
        (1, "booking 6: booked_at is not a time"),
        (2, "booking 7: booked_at is in the future"),
    ]
    assert discover().counts["rows read"] == 8


@pytest.mark.parametrize(("before", "after"), [(100, 3), (2, 0)])
def test_an_emptied_database_takes_no_revenue_without_consent(lake, before, after):
    bookings = [Booking(f"b{number}", None, at("03-01 10:00")) for number in range(before)]
    use_site(lake, bookings=bookings)
    lake.ok("run", "ikyu")
    write_database("sqlite:///site.db", bookings[:after])
    assert f"would delete {before - after}" in lake.fails("run", "ikyu") and lake.one(REVENUE) == 100 * before
    lake.ok("run", "ikyu", "--accept-deletions")
    assert (lake.one(REVENUE) or 0) == 100 * after


def test_sqlites_times_are_read_in_each_of_its_forms(lake):
    use_site(lake)
    times = ["1709287200", "'2024-03-01 19:00:00 +09:00'", "2460370.9166666665"]
    execute(
        "sqlite:///site.db",
        ";".join(book(n, booked=time, checkout="1711929600") for n, time in enumerate(times, 1)),
    )
    lake.ok("run", "ikyu")
    assert (
        lake.rows("select booked_at, checkout_date from ikyu.bookings")
        == [("2024-03-01T10:00:00Z", "2024-04-01")] * 3
    )


def test_an_odbc_driver_in_a_plain_url_is_refused(lake):
    lake.set(ikyu__database="mssql://u:p@127.0.0.1/site?driver=ODBC", ikyu__logs="none")
    assert "ODBC" in lake.fails("run", "ikyu")


@pytest.mark.parametrize(
    ("state", "is_read"), [(0, False), (1, True), (3, False)], ids=["off", "on", "being switched on"]
)
def test_sql_server_is_read_in_a_snapshot_or_not_at_all(monkeypatch, state, is_read):
    engine, url, sent = sa.create_engine("sqlite://"), parse_url("mssql://127.0.0.1/site", "url"), []
    with engine.begin() as stand_in:
        stand_in.connection.create_function("db_name", 0, lambda: "site")
        stand_in.exec_driver_sql("attach ':memory:' as sys")
        stand_in.exec_driver_sql(
            f"create table sys.databases as select 'site' as name, {state} as snapshot_isolation_state"
        )

    @sa.event.listens_for(engine, "before_cursor_execute", retval=True)
    def note(connection, cursor, statement, parameters, *_):
        sent.append(statement)
        return "select 1" if "isolation level" in statement else statement, parameters

    engine.dialect.name = "mssql"
    monkeypatch.setattr(sa, "create_engine", lambda *_, **__: engine)
    with connect(url, "url", "load a warehouse"):
        assert sent == []
    refusal = pytest.raises(DaylakeError, match="SET ALLOW_SNAPSHOT_ISOLATION ON")
    with nullcontext() if is_read else refusal, open_database(url, "url"):
        assert "set transaction isolation level snapshot" in sent[-1]

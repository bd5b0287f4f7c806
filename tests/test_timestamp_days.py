"""Tables whose day is a timestamp."""

from datetime import date

import pytest

import daylake
from daylake.engines.dialects import translate
from daylake.engines.duckdb import open_duckdb
from daylake.services.databases import connect, parse_url
from daylake.tables.declarations import Column, Table

SOURCE = 'import daylake\ntaps = daylake.file_source("in/*.csv", {})'
TAPS = """id,seen
1,2024-05-06T00:00:00Z
2,2024-05-06T14:59:59Z
3,2024-05-06T15:00:00Z
4,2024-05-07T23:59:59Z
"""
DAYS = [
    (None, "1969-12-31 23:59:59.999999Z", "1969-12-31"),
    ("UTC", "2024-05-07 00:00:00Z", "2024-05-07"),
    ("Asia/Tokyo", "2024-05-06 14:59:59.999999Z", "2024-05-06"),
    ("Asia/Tokyo", "2024-05-06 15:00:00Z", "2024-05-07"),
    ("America/New_York", "2024-03-10 04:30:00Z", "2024-03-09"),
    ("America/New_York", "2024-03-11 04:30:00Z", "2024-03-11"),
]


def declare(zone):
    return Table("m.t", "", (Column("seen", "timestamp"),), "seen", timezone=zone)


def count_days(lake, table):
    """By the ledger, how many rows each day of the month has."""
    return {day.day: found.rows for day, found in lake.snapshot(table).ledger.days.items() if found.rows}


@pytest.mark.parametrize(("zone", "instant", "day"), DAYS)
def test_a_day_is_the_date_in_the_tables_zone_whatever_the_sessions(zone, instant, day):
    with open_duckdb(200, None) as engine:
        engine.fetch("set timezone = 'Pacific/Honolulu'")
        found = engine.fetch(f"select {declare(zone).day_sql} from (select timestamptz '{instant}' as seen)")
    assert found == [(date.fromisoformat(day),)]


def test_a_model_files_its_rows_by_the_date_of_its_timestamp(lake):
    lake.write("in/a.csv", TAPS)
    lake.write("models/m/s.py", SOURCE.format('types={"seen": "timestamp", "id": "long"}'))
    lake.write("models/m/t.sql", "-- day: seen\n-- key: id\nfrom m.taps")
    lake.ok("run")
    assert count_days(lake, "m.t") == {6: 3, 7: 1}
    assert lake.rows("select hour(seen) from m.t order by id") == [(0,), (14,), (15,), (23,)]


@pytest.fixture
def taps(lake):
    lake.write("in/a.csv", TAPS)
    lake.write("models/m/s.py", SOURCE.format('day="seen", types={"seen": "timestamp", "id": "long"}'))


def move_to(lake, zone):
    """Add m.local, which has the taps with their days in this zone, since its inputs disagree."""
    lake.set(stocks__source=lake.write("A.csv", "date,open\n2024-05-06,1\n"), stocks__timezone="Europe/Paris")
    lake.write("daylake.toml", f'schemas.m.timezone = "{zone}"')
    lake.write("models/m/local.sql", "-- day: seen\nfrom m.taps where exists (from stocks.silver)")


def test_a_count_by_date_is_incremental(lake, taps):
    lake.write("models/m/t.sql", "select seen::date as day, count(*) as n from m.taps group by 1")
    lake.ok("run")
    before = lake.snapshot("m.t").ledger.days
    lake.write("in/b.csv", "id,seen\n5,2024-05-07T00:00:00Z\n")
    lake.ok("run")
    assert lake.rows("from m.t order by day") == [("2024-05-06", 3), ("2024-05-07", 2)]
    assert lake.snapshot("m.t").ledger.days[date(2024, 5, 6)] == before[date(2024, 5, 6)]


def test_a_model_takes_a_timestamp_as_its_day_only_when_told(lake, taps):
    lake.write("models/m/t.sql", "select id, seen, date_trunc('day', seen) as day from m.taps")
    lake.ok("run")
    assert lake.snapshot("m.t").table.day is None


def test_reading_by_days_gives_whole_days_of_the_tables_zone(lake, taps):
    move_to(lake, "Asia/Tokyo")
    lake.ok("run")
    assert list(daylake.read("m.taps", "2024-05-06", "2024-05-06")["id"]) == [1, 2, 3]
    assert list(daylake.read("m.local", "2024-05-06", "2024-05-06")["id"]) == [1, 2]
    lake.ok("export", "m.local", "out.csv", "--from", "2024-05-07", "--to", "2024-05-07")
    assert (lake.folder / "out.csv").read_text() == "id,seen\n3,2024-05-06 15:00:00+00\n"


def test_a_change_of_zone_files_the_rows_anew(lake, taps):
    move_to(lake, "Asia/Tokyo")
    lake.write("models/m/t.sql", "-- day: seen\nfrom m.local")
    lake.ok("run")
    assert count_days(lake, "m.local") == count_days(lake, "m.t") == {6: 2, 7: 1, 8: 1}
    move_to(lake, "America/New_York")
    lake.ok("run")
    assert count_days(lake, "m.local") == count_days(lake, "m.t") == {5: 1, 6: 2, 7: 1}
    assert lake.rows("select id from m.t order by id") == [(1,), (2,), (3,), (4,)]


def test_a_key_on_two_days_is_found_and_both_are_named(lake, taps):
    lake.write("models/m/t.sql", "-- day: seen\n-- key: id\nselect id % 3 as id, seen from m.taps")
    assert "2 bad rows on 2024-05-06 to 2024-05-07" in lake.fails("run")


def test_an_audit_that_selects_the_timestamp_names_its_day(lake, taps):
    move_to(lake, "Asia/Tokyo")
    lake.write("models/m/audits/late.sql", "select seen from m.local where id = 4")
    assert "1 bad rows on 2024-05-08" in lake.fails("run")


def test_a_declared_window_is_checked(lake, taps):
    sql = "-- day: seen\n-- reads: m.taps {}\nselect seen, lag(id) over (order by seen) as last from m.taps"
    lake.write("models/m/t.sql", sql.format("after=1"))
    assert "its rows for 2024-05-07 change" in lake.fails("run")
    lake.write("models/m/t.sql", sql.format("before=1"))
    lake.ok("run")
    assert lake.rows("select last from m.t order by seen") == [(None,), (1,), (2,), (3,)]


def test_a_pandas_table_has_a_timestamp_as_its_day(lake, taps):
    move_to(lake, "Asia/Tokyo")
    declared = '@daylake.table(inputs={"rows": daylake.Input("m.local")}, day="seen")'
    lake.write("models/m/p.py", f"import daylake\n{declared}\ndef t(rows):\n    return rows")
    lake.ok("run")
    lake.write("in/b.csv", "id,seen\n5,2024-05-07T14:00:00Z\n")
    lake.ok("run")
    assert count_days(lake, "m.t") == {6: 2, 7: 2, 8: 1}


@pytest.mark.parametrize("kind", ["sqlite", "postgres", pytest.param("mariadb", marks=pytest.mark.slow)])
def test_a_copy_in_a_database_replaces_whole_days(lake, taps, kind, request):
    url = "sqlite:///bi.db" if kind == "sqlite" else request.getfixturevalue(kind)
    move_to(lake, "Asia/Tokyo")
    lake.write(
        "daylake.toml",
        f'schemas.m.timezone = "Asia/Tokyo"\nexports.bi = {{url = "{url}", tables = "m.local"}}',
    )
    lake.ok("run")
    lake.write("in/a.csv", TAPS.replace("\n2,", "\n5,"))
    lake.ok("run")
    with connect(parse_url(url, "url"), "url", "read") as connection:
        assert sorted(connection.exec_driver_sql("select id from m_local").scalars()) == [1, 3, 4, 5]


@pytest.mark.slow
def test_spark_gives_the_same_days_whatever_its_sessions_zone(java):
    from pyspark.sql import SparkSession

    queries = [
        translate(
            f"select {declare(zone).day_sql} from (select timestamptz '{instant}' as seen)", "spark", {}
        )
        for zone, instant, _ in DAYS
    ]
    config = {"spark.sql.session.timeZone": "Pacific/Honolulu", "spark.ui.enabled": "false"}
    with SparkSession.builder.master("local[1]").config(map=config).getOrCreate() as spark:
        assert [str(spark.sql(sql).first()[0]) for sql in queries] == [day for _, _, day in DAYS]

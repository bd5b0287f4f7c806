"""Tables whose day is a timestamp."""

from datetime import date

import pytest

from daylake.engines.duckdb import open_duckdb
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

"""History, old versions, files and copies in databases."""

import csv
import json
import sqlite3
from contextlib import closing
from datetime import datetime

import openpyxl
import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
from deltalake import DeltaTable

import daylake
from daylake.storage.maintenance import vacuum
from tests.support.prices import FEBRUARY, JANUARY
from tests.support.site import Booking, Event, at, use_site

AWKWARD = """select '=1+1' as formula, '007' as id, 9007199254740993 as big, 1.5 as price, date '2021-01-04' as day,
    timestamptz '2021-01-04 09:00:00+09' as moment, [1, 2] as list, null::boolean as flag from stocks.gold"""


@pytest.fixture
def prices(lake):
    lake.set(stocks__source="A.csv", stocks__end="2021-12-31")
    return lake.write("A.csv", JANUARY)


def test_history_says_what_changed_and_as_of_gives_the_rows_as_they_were(lake, prices):
    lake.ok("run")
    prices.write_text(JANUARY.replace("12.25", "13"))
    lake.ok("run")
    later, earlier = json.loads(lake.ok("history", "stocks.silver", "--format", "json").out)
    assert later["days_changed"] == "2021-01-05" and "A.csv" in later["cause"]
    for moment, top in [(earlier["time"], 12.25), (later["time"], 13), ("2020-01-01", None)]:
        asked = lake.ok(
            "query", "select max(open) as top from stocks.silver", "--as-of", moment, "--format", "json"
        )
        assert json.loads(asked.out) == [{"top": top}]
    assert daylake.read("stocks.silver", as_of=datetime.fromisoformat(earlier["time"]))["open"].max() == 12.25
    assert "not a time" in lake.fails("query", "from stocks.silver", "--as-of", "yesterday")
    vacuum(lake.project.store, lake.project.graph.tables["stocks.silver"], 0)
    assert "no longer kept" in lake.fails("query", "from stocks.silver", "--as-of", earlier["time"])


def test_a_file_holds_the_values_exactly_and_no_formula(lake, prices):
    lake.write("models/mine/odd.sql", AWKWARD)
    lake.ok("run")
    for suffix in ("csv", "parquet", "xlsx"):
        assert "Wrote 1 rows" in lake.ok("export", "mine.odd", f"odd.{suffix}").out
    (row,) = csv.DictReader((lake.folder / "odd.csv").read_text().splitlines())
    assert [row[name] for name in ("formula", "id", "big")] == ["'=1+1", "007", "9007199254740993"]
    assert pd.read_parquet("odd.parquet")["big"].tolist() == [9007199254740993]
    _, cells = openpyxl.load_workbook("odd.xlsx").active.rows
    midnight = datetime(2021, 1, 4)
    assert [cell.value for cell in cells] == [
        "=1+1",
        "007",
        "9007199254740993",
        1.5,
        midnight,
        midnight,
        "[1,2]",
        None,
    ]
    assert cells[0].data_type == "s"
    assert "Wrote 2 rows" in lake.ok("export", "stocks.silver", "some.csv", "--from", "2021-01-05").out
    assert ".parquet" in lake.fails("export", "stocks.silver", "prices.json")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_copy_in_a_database_follows_rows_and_columns(lake, prices, kind, request):
    url = "sqlite:///bi.db" if kind == "sqlite" else request.getfixturevalue("postgres")
    lake.write(
        "daylake.toml", f'[exports.bi]\nurl = "{url}"\ntables = ["stocks.gold", "mine.top", "mine.odd"]'
    )
    lake.write("models/mine/odd.sql", AWKWARD)

    def read(sql):
        engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool)
        with engine.connect() as connection:
            return connection.exec_driver_sql(sql).fetchall()

    lake.write("models/mine/top.sql", "select max(open) as top from stocks.gold")
    lake.ok("run")
    prices.write_text(JANUARY.replace("12.25", "1") + FEBRUARY)
    lake.ok("run")
    assert read("select open from stocks_gold order by date") == [(11,), (9,)]
    assert read("select * from mine_top") == [(11,)] and read("select list from mine_odd") == [("[1,2]",)] * 2
    lake.write("models/mine/top.sql", "select ticker, min(open) as low from stocks.gold group by 1")
    lake.ok("run")
    assert read("select * from mine_top") == [("A", 9)]


def test_someone_elses_table_is_left_alone_and_the_lake_is_built_all_the_same(lake, prices):
    lake.write("daylake.toml", '[exports.bi]\nurl = "sqlite:///bi.db"\ntables = "stocks.gold"')
    with closing(sqlite3.connect("bi.db")) as connection:
        connection.executescript(
            "create table stocks_gold (date); insert into stocks_gold values ('2021-01-05')"
        )
        assert "did not make it" in lake.fails("run")
        assert connection.execute("select count(*) from stocks_gold").fetchone() == (1,)
    assert lake.one("select count(*) from stocks.gold") == 1


def test_other_readers_get_descriptions_and_show_tables_lists_the_landed_ones(lake, prices):
    lake.ok("run")
    fields = DeltaTable(lake.home / "tables/stocks/gold").schema().fields
    assert all(field.metadata["comment"] for field in fields[:4])
    assert ("stocks.landed",) in lake.rows("show tables") and lake.one(
        "select count(*) from stocks.landed"
    ) == 3


def test_a_warehouse_table_from_before_gains_the_new_columns(lake):
    use_site(lake, bookings=[Booking("a", "u1", at("03-01 10:00"))])
    lake.set(ikyu__warehouse="sqlite:///bi.db")
    with closing(sqlite3.connect("bi.db")) as connection:
        connection.execute("create table dwh (day date, revenue numeric, note text)")
        lake.ok("run", "ikyu")
        assert connection.execute("select revenue, note, booking_id from dwh").fetchall() == [
            (100, None, "a")
        ]


@pytest.mark.parametrize(
    ("first", "second", "more"),
    [
        ("m.a_b", "m_a.b", ""),
        ("m.a", "m.a_loaded_days", ""),
        ("m.a_b", "m_a.b", 'into = "Public"'),
        (f"m.{'a' * 61}1", f"m.{'a' * 61}2", ""),
    ],
    ids=range(4),
)
def test_two_exports_to_one_table_are_refused(lake, postgres, first, second, more):
    for name in (first, second):
        lake.write(f"models/{name.replace('.', '/')}.sql", "select 1 as v")
    places = [f'url = "{postgres}"\ntables = "{name}"' for name in (first, second)]
    lake.write(
        "daylake.toml", f"stocks.source = 'A.csv'\n[exports.x]\n{places[0]}\n[exports.y]\n{places[1]}\n{more}"
    )
    assert f"{first} (x) and {second} (y) would both write" in lake.fails("run")


def test_a_failed_load_does_not_quote_a_personal_value(lake, postgres):
    use_site(
        lake,
        [Event(at("03-01 10:00"), "v", "u1")],
        users=[{"user_id": "u1", "prefecture": "Neverland"}],
    )
    lake.set(ikyu__warehouse=postgres)
    with psycopg.connect(postgres) as connection:
        connection.execute("create table dwh (day date, prefecture int)")
    error = lake.fails("run", "ikyu")
    assert "InvalidTextRepresentation" in error and "Neverland" not in error

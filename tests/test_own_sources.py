"""`file_source` and `sql_source`."""

import gzip
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from tests.support.prices import JANUARY

TRADES = "Traded On,Ticker,Shares\n2024-01-30,007,1200\n2024-01-31,Öl,2\n"
TYPED = 'day="traded_on", types={"shares": "bigint"}'
ROWS = [("2024-01-30", "007", 1200), ("2024-01-31", "Öl", 2)]
ALL = "from mine.trades order by all"


def declare(lake, call):
    lake.skip_dagster().write(
        "models/mine/sources.py", f"import daylake\nimport pandas\n\ntrades = daylake.{call}\n"
    )


@pytest.fixture
def trades(lake):
    declare(lake, f'file_source("trades", {TYPED})')
    return lake.write("trades/a.csv", TRADES)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", TRADES.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.txt", TRADES.replace(",", "\t").encode("utf-16")),
        ("a.csv.gz", gzip.compress(TRADES.encode())),
        ("a.csv", TRADES.replace("1200", '"1,200.0"').replace("2024-01-30", "30 Jan 2024") + "\n\n"),
    ],
    ids=range(4),
)
def test_a_file_as_users_save_it_gives_the_same_rows(lake, trades, name, content):
    trades.unlink()
    lake.write(f"trades/{name}", content)
    lake.ok("run")
    assert lake.rows(ALL) == ROWS


def test_another_encoding_is_refused_until_it_is_named(lake, trades):
    trades.write_bytes(TRADES.encode("cp1252"))
    assert "encoding" in lake.fails("run")
    declare(lake, f'file_source("trades", {TYPED}, encoding="cp1252")')
    lake.ok("run")
    assert lake.rows(ALL) == ROWS


def test_renaming_deleting_and_emptying_files_neither_doubles_nor_loses_rows(lake, trades):
    lake.ok("run")
    moved = trades.rename(trades.with_name("b.csv"))
    lake.ok("run")
    assert lake.rows(ALL) == ROWS
    moved.write_text(TRADES.replace(",2\n", ",3\n"))
    lake.ok("run")
    assert lake.one("select sum(shares) from mine.trades") == 1203
    moved.unlink()
    lake.write("trades/c.csv", "Traded On,Ticker,Shares,Note\n2024-02-01,X,1,new\n")
    lake.ok("run")
    assert lake.rows("select sum(shares), count(note) from mine.trades") == [(1204, 1)]


def test_a_run_with_nothing_new_adds_no_version_to_a_landed_table(lake, trades):
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    for _ in range(2):
        lake.ok("run")
    assert [lake.snapshot(name).delta.version() for name in ("mine.landed_trades", "stocks.landed")] == [1, 1]


def test_a_bad_row_is_rejected_by_its_line(lake, trades):
    trades.write_text(TRADES + "2024-01-31,A,1\n" * 200 + "2024-01-31,B,many\n")
    assert "203 rows read = 202 published + 0 waiting + 1 rejected" in lake.ok("run").out
    assert lake.rows("select source, line from mine.rejected") == [("mine.trades", 204)]


def test_parse_reads_any_other_format(lake):
    declare(lake, 'file_source("trades/*.json", parse=lambda path: pandas.read_json(path), key="id")')
    lake.write("trades/a.json", pd.DataFrame({"id": [1, 2], "price": [0.5, None]}).to_json())
    lake.ok("run")
    assert lake.rows(ALL) == [(1, 0.5), (2, None)]


def test_a_query_shows_the_current_rows_and_a_large_loss_needs_consent(lake):
    def execute(script):
        with closing(sqlite3.connect("shop.db")) as connection:
            connection.executescript(script)

    values = ", ".join(f"({number}, 'north')" for number in range(30))
    execute(f"create table t (id integer, region text); insert into t values {values}")
    declare(lake, 'sql_source("sqlite:///shop.db", "select id, region from t", key=["id"])')
    lake.ok("run")
    execute("update t set region = 'south' where id = 0; delete from t where id = 1")
    lake.ok("run")
    assert lake.rows("select region, count(*) from mine.trades group by 1 order by 1") == [
        ("north", 28),
        ("south", 1),
    ]
    execute("delete from t where id > 9")
    assert "--accept-deletions" in lake.fails("run") and lake.one("select count(*) from mine.trades") == 29
    lake.ok("run", "--accept-deletions")
    assert lake.one("select count(*) from mine.trades") == 9


@pytest.mark.parametrize("header", ["id,item", "id,item,"])
def test_a_separator_at_the_end_of_each_line_is_no_column(lake, header):
    lake.write("models/mine/sources.py", "import daylake\nitems = daylake.file_source('items.csv')")
    lake.write("items.csv", f"{header}\n1,pen,\n2,ink,\n")
    lake.skip_dagster().ok("run")
    assert lake.rows("from mine.items order by 1") == [("1", "pen"), ("2", "ink")]

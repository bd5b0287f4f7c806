"""`file_source` and `sql_source`."""

import gzip
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from tests.support.leaks import find_leaks
from tests.support.prices import JANUARY

TRADES = "Traded On,Ticker,Shares\n2024-01-30,007,1200\n2024-01-31,Öl,2\n"
TYPED = 'day="traded_on", types={"shares": "bigint"}'
ROWS = [("2024-01-30", "007", 1200), ("2024-01-31", "Öl", 2)]
ALL = "from mine.trades order by all"


def declare(lake, call):
    lake.write("models/mine/sources.py", f"import daylake\nimport pandas\n\ntrades = daylake.{call}\n")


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
    lake.ok("run")
    assert lake.rows("from mine.items order by 1") == [("1", "pen"), ("2", "ink")]


PEOPLE = "email,born,city\nann@example.org,1971-03-09,Ise\nzed@example.org,Quillfeather,Nara\n"
TYPED_PEOPLE = 'file_source("people", key="email", types={"born": "date"}'


def test_personal_that_is_added_later_takes_effect_with_no_change_to_a_file(lake):
    def declare_people(more):
        lake.write("models/mine/sources.py", f"import daylake\npeople = daylake.{TYPED_PEOPLE}{more})")
        lake.ok("run")
        return [lake.snapshot(name).stored.shown_names for name in ("mine.people", "mine.reader")]

    def find_outside_rows():
        leaks = find_leaks(lake.home, ["ann@example.org", "1971-03-09", "Quillfeather"])
        return {secret for secret, where in leaks if "period=" not in where or "rejected" in where}

    lake.write("people/a.csv", PEOPLE)
    lake.write("models/mine/reader.sql", "-- key: who\nselect email as who, city from mine.people")
    everything = [["email", "born", "city"], ["who", "city"]]
    assert declare_people("") == everything and len(find_outside_rows()) == 3

    assert declare_people(', personal=["email", "born"]') == [["city"], ["city"]]
    assert find_outside_rows() == set()
    assert lake.rows("select line, reason from mine.rejected") == [(3, "born does not fit date")]
    assert lake.rows("from mine.reader") == [("ann@example.org", "Ise")]

    lake.write("people/b.csv", "email,born,city\nbob@example.org,1980-01-01,Uji\n")
    assert declare_people("") == everything
    assert lake.rows("select city from mine.reader order by 1") == [("Ise",), ("Uji",)]


@pytest.mark.parametrize(
    ("options", "name", "content", "advice"),
    [
        ('types={"v": "date"}', "a.csv", "v,w\nQuill,1\n", "v does not fit date"),
        ('types={"v": "date"}', "a.csv", "v,w\n03/09/1971,1\n", "date_order"),
        ('types={"v": "double"}', "a.csv", 'v\tw\n"1,971"\tx\n', "decimal_mark"),
        ("parse=lambda path: int(path.read_text())", "a.txt", "Quill", "ValueError"),
        ('day="v"', "a.csv", "v,w\n1971-03-09,1\n", "its day v is personal"),
        ("", "v=Quill/a.csv", "u,w\n1,2\n", "names of folders"),
        ("", "a.csv", "u,w\nQuill,2\n", "declares v as personal, but has no such column"),
    ],
    ids=range(7),
)
def test_a_source_is_refused_without_quoting_a_personal_value(lake, options, name, content, advice):
    declare(lake, f'file_source("trades", personal="v", {options})')
    lake.write(f"trades/{name}", content)
    error = lake.fails("run")
    assert advice in error and "Quill" not in error and "971" not in error


def test_a_personal_name_that_no_column_has_is_refused_though_nothing_else_changed(lake, trades):
    lake.ok("run")
    declare(lake, f'file_source("trades", {TYPED}, personal="tickers")')
    assert "Did you mean ticker?" in lake.fails("run")


def test_a_database_error_does_not_quote_a_personal_value(lake, postgres):
    query = "select name::int as name from (select 'Quill' || 'feather' as name) as people"
    declare(lake, f'sql_source("{postgres}", "{query}", personal="name")')
    error = lake.fails("run")
    assert "InvalidTextRepresentation" in error and "Quillfeather" not in error


def write_people(lake, *emails):
    with closing(sqlite3.connect(lake.folder / "shop.db")) as database, database:
        database.execute("create table people (id integer, email text)")
        database.executemany("insert into people values (?, ?)", enumerate(emails, 1))


MASKED = """
import daylake
import pyarrow as pa
import pyarrow.compute as pc

def keep_domains(rows):
    is_valid = pc.match_substring(rows["email"], "@").combine_chunks()
    places = pa.arange(0, len(rows))
    domains = pc.replace_substring_regex(rows["email"], ".*@", "")
    kept = pa.record_batch({"id": rows["id"].combine_chunks(), "domain": domains.combine_chunks()})
    rejects = [daylake.Reject(at, "has no domain") for at in places.filter(pc.invert(is_valid)).to_pylist()]
    return daylake.Batch(kept.filter(is_valid), places.filter(is_valid), rejects)

query = "select * from people where id > :after"
people = daylake.sql_source("sqlite:///shop.db", query, parameters={"after": 1}, parse=keep_domains)
"""


def test_a_query_takes_parameters_and_is_masked_before_it_lands(lake):
    write_people(lake, "a@one.example", "secret@two.example", "nobody", "b@three.example")
    lake.write("models/m/sources.py", MASKED)
    lake.ok("run")
    assert lake.rows("from m.people order by id") == [(2, "two.example"), (4, "three.example")]
    assert lake.rows("select line, reason from m.rejected") == [(2, "has no domain")]
    assert not find_leaks(lake.home, ["secret@"])


def test_a_query_whose_parse_fails_lands_nothing_and_quotes_no_row(lake):
    write_people(lake, "a@one.example", "secret@two.example")
    lake.write(
        "models/m/sources.py", MASKED.replace("places = ", 'places = int(rows["email"][0].as_py()) or ')
    )
    error = lake.fails("run")
    assert "parse failed" in error
    assert "secret" not in error

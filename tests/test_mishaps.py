"""No file, setting or mishap loses or invents a row."""

import bz2
import lzma
import random
import time
from datetime import date, timedelta

import pandas as pd
import pyarrow as pa
import pytest

from daylake.errors import BadFileError
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.typed import read_typed
from stock_pipeline import landing, merging
from stock_pipeline.prices import PriceReader
from stock_pipeline.settings import StockSettings
from stock_pipeline.sources import ticker_from_name
from tests.support.prices import JANUARY
from tests.support.workspace import PATIENCE

OPENS = "select ticker, date, open from stocks.silver order by all"
LINES = "".join(f"{number},An ordinary line\n" for number in range(70_000))


@pytest.fixture
def glue(lake):
    lake.set(glue__input="in")
    return lake


@pytest.fixture
def stocks(lake):
    lake.set(stocks__source="in")
    return lake


def write_opens(lake, name, first, *opens):
    rows = (f"{date(2024, 3, first) + timedelta(at)},{price}\n" for at, price in enumerate(opens))
    return lake.write(f"in/{name}", "date,open\n" + "".join(rows))


@pytest.mark.parametrize(
    ("encoding", "place"), [("cp932", "福岡"), ("cp1252", "São Paulo"), ("koi8_r", "Омск")]
)
def test_text_in_another_encoding_is_refused_until_it_is_named(glue, encoding, place):
    glue.write("in/a.csv", f"id,place\n1,x\n2,{place}\n".encode(encoding))
    glue.write("in/b.csv", "id,place\n3,Léman\n")
    assert all(word in glue.fails("run") for word in ("a.csv", "line 3", "glue.encoding"))
    glue.set(glue__encoding=encoding)
    glue.ok("run")
    assert glue.rows("select place from glue.logs order by id") == [("x",), (place,), ("Léman",)]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f'id,item\n0,"Inn\n{LINES * 2}'.encode(), "quote on line 2"),
        (b'id,item\n0,"Inn\n1,a\n2,b\n3,c\n4,d\n5,24"\n6,e\n', "quote on line 2"),
        (f"id,item\n{LINES * 3}".encode() + b"7,Caf\xe9\n", "line 210002"),
        (b"101,2024-03-01\n102,2024-03-02\n", "glue.columns"),
        (b"", None),
        (b"id,item\n", None),
    ],
    ids=range(6),
)
def test_a_file_that_goes_bad_or_empty_keeps_its_rows(glue, content, cause):
    glue.write("in/a.csv", "id,item\n1,pen\n")
    glue.ok("run")
    glue.write("in/a.csv", content)
    assert cause in glue.fails("run") if cause else glue.ok("run")
    assert glue.rows("from glue.logs") == [("1", "pen")]


def test_quotes_by_backslash_hive_folders_and_named_columns(glue):
    glue.set(glue__columns="id,note")
    glue.write("in/country=JP/a.csv", 'id,note\n1,"a \\"quiet\\" room, 24\\""\n')
    glue.write("in/country=FR/a.csv", '2,"C:\\files\\"\n')
    glue.ok("run")
    assert glue.rows("select id, note, country from glue.logs order by 1") == [
        ("1", 'a "quiet" room, 24"', "JP"),
        ("2", "C:\\files\\", "FR"),
    ]


def test_a_declared_column_is_found_in_any_spelling_and_must_exist(glue):
    glue.write("in/a.csv", 'id,Ordered On,Price\n1,2024/03/04,"1,234.50"\n2,2024/03/05,\\N\n')
    glue.set(glue__types='{"ordered_on": "date", "prize": "double"}')
    assert "prize" in glue.fails("run")
    glue.set(glue__types='{"ordered_on": "date", "price": "double"}')
    glue.ok("run")
    assert glue.rows("select max(ordered_on), sum(price) from glue.logs") == [("2024-03-05", 1234.5)]


def test_a_copy_is_a_duplicate_and_a_forgotten_file_stays_out(glue):
    for name, text in {"a": "1", "a (1)": "1", "b": "2"}.items():
        glue.write(f"in/{name}.csv", f"id,item\n{text},pen\n")
    assert "3 rows read = 2 published + 0 waiting + 0 rejected + 1 duplicates" in glue.ok("run").out
    glue.ok("forget", "glue", "--file", "b.csv")
    glue.ok("run")
    assert glue.rows("select id from glue.logs") == [("1",)]
    assert "no rows of the file" in glue.fails("forget", "glue", "--file", "c.csv")


@pytest.mark.parametrize("suffix", ["csv.bz2", "csv.xz", "csv.zst", "parquet"])
def test_other_containers_give_the_same_prices(stocks, suffix):
    packers = {
        "csv.bz2": bz2.compress,
        "csv.xz": lzma.compress,
        "csv.zst": lambda b: pa.compress(b, "zstd", True),
    }
    packers["parquet"] = lambda text: pd.read_csv(pa.BufferReader(text), parse_dates=["date"]).to_parquet()
    stocks.write(f"in/A.{suffix}", packers[suffix](JANUARY.encode()))
    stocks.ok("run")
    assert stocks.rows("select ticker, date, open from stocks.gold") == [("A", "2021-01-05", 12.25)]


@pytest.mark.parametrize("source", ["s3://lake/prices", "s3://lake/prices/*.csv", "s3://lake/prices/A.csv"])
def test_prices_are_read_from_object_storage(stocks, aws, source):
    aws.put("prices/A.csv", JANUARY)
    stocks.set(stocks__source=source)
    stocks.ok("run")
    assert stocks.rows("select ticker, open from stocks.gold") == [("A", 12.25)]


@pytest.mark.parametrize(
    ("name", "ticker"),
    [
        *(
            (name, "AAA")
            for name in ("AAA_2024-03-01.csv", "20240301_AAA.csv", "AAA_20200101_20241231 (2).csv")
        ),
        *((name, "AAA") for name in ("Copy of AAA.csv", "AAA - Copy (2).csv", "AAA copy 2.csv")),
        *((f"{ticker}.csv", ticker) for ticker in ("2002.T", "2020", "BRK-B", "600519.SS", "200012.SZ")),
    ],
)
def test_dates_and_copy_marks_are_no_part_of_a_ticker(name, ticker):
    assert ticker_from_name(name) == ticker


def test_a_renamed_file_or_a_corrected_setting_leaves_nothing_invented(stocks):
    stocks.set(stocks__date_order="month_first")
    path = stocks.write("in/download.csv", "date,open\n01/02/2024,10\n02/02/2024,11\n")
    stocks.ok("run")
    path = path.rename(path.with_name("AAA.csv"))
    stocks.ok("run")
    stocks.set(stocks__date_order="day_first")
    stocks.ok("run")
    assert stocks.rows(OPENS) == [("AAA", "2024-02-01", 10), ("AAA", "2024-02-02", 11)]
    path.unlink()
    stocks.set(stocks__date_order="month_first")
    assert all("AAA.csv is no longer" in stocks.fails("run") for _ in range(2))
    stocks.ok("forget", "stocks", "--file", "AAA.csv")
    stocks.ok("run")
    assert stocks.rows(OPENS) == []


def test_a_split_is_refused_until_the_whole_history_comes_and_a_small_restatement_warns(stocks):
    write_opens(stocks, "AAA.csv", 4, 500, 505, 510, 515)
    stocks.ok("run")
    write_opens(stocks, "AAA.csv", 6, 102, 103, 104)
    assert "split" in stocks.fails("run") and stocks.one("select min(open) from stocks.silver") == 500
    write_opens(stocks, "AAA.csv", 4, 100, 101, 102, 103, 104)
    assert "Warning" not in stocks.ok("run").out
    write_opens(stocks, "AAA.csv", 7, 103 * 0.98, 104 * 0.98, 20)
    said = stocks.ok("run").out
    assert "by a factor of 0.98" in said and "AAA on 2024-03-09 (0.196x)" in said


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["2024-01-28 23:00:00+00:00", "2024-01-29 23:00:00+00:00"], "2024-01-29"),
        (["2024-02-01T21:00:00Z", "2024-02-02T21:00:00Z"], "2024-02-01"),
        (["1706745600000", "1706832000000"], "2024-02-01"),
        (["1706454000", "1706540400"], "2024-01-29"),
        (["2024-01-29 23:00:00+00:00", "2024-01-30 23:00:00+00:00"], None),
    ],
)
def test_an_instant_is_the_exchanges_day(stocks, cells, first):
    stocks.write("in/A.csv", "date,open\n" + "".join(f"{cell},1\n" for cell in cells))
    if first is None:
        assert "stocks.timezone" in stocks.fails("run")
        stocks.set(stocks__timezone="Europe/Berlin")
    stocks.ok("run")
    assert stocks.rows(OPENS)[0][1] == (first or "2024-01-30")


def test_a_mistyped_year_waits_and_an_open_of_zero_is_none(stocks):
    stocks.write("in/A.csv", "date,open\n1994-03-04,10\n2024-03-05,11\n2024-03-06,12\n2024-03-07,0\n")
    said = stocks.ok("run").out
    assert "stocks.start" in said and "4 rows read = 2 published + 1 waiting + 1 rejected" in said
    stocks.set(stocks__start="1994-03-04", stocks__end="1994-03-31")
    stocks.ok("run")
    assert stocks.rows(OPENS) == [("A", "1994-03-04", 10)]


def test_a_run_with_nothing_new_opens_no_reader(stocks, monkeypatch):
    write_opens(stocks, "A.csv", 4, 1, 2)
    stocks.ok("run")
    monkeypatch.delattr(landing, "PriceLanding")
    assert "2 published" in stocks.ok("run").out


def test_a_jump_is_noticed_across_any_gap(stocks):
    stocks.write("in/A.csv", "date,open\n2023-09-01,10\n2023-09-04,10\n2024-03-04,20\n2024-03-05,20\n")
    stocks.write("in/B.csv", "date,open\n2024-03-01,10\n2024-03-04,15\n2024-03-05,22\n")
    said = stocks.ok("run")
    assert "Opens jump as at a split: A on 2024-03-04 (2x). They" in said.out + said.err


def test_a_row_in_the_future_is_judged_again(stocks, monkeypatch):
    write_opens(stocks, "A.csv", 4, 1, 1, 1, 1)
    with monkeypatch.context() as patch:
        patch.setattr(landing, "find_latest_day", lambda zone: date(2024, 3, 6))
        patch.setattr(merging, "RECHECK_SECONDS", 0.01)
        assert "1 rejected" in stocks.ok("run").out
    time.sleep(0.02)
    assert "4 published + 0 waiting + 0 rejected" in stocks.ok("run").out


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_mishaps_the_prices_are_what_the_files_last_said(stocks, seed, monkeypatch):
    chance, said, files = random.Random(seed), {}, {}

    def write(ticker):
        first = chance.randrange(1, 20)
        files[ticker] = {f"2024-03-{first + at:02}": 100 + chance.randrange(9) for at in range(3)}
        stocks.write(
            f"in/{ticker}.csv",
            f"date,open,note {chance.random()}\n" + "".join(f"{d},{p},\n" for d, p in files[ticker].items()),
        )
        said.update({(ticker, day): price for day, price in files[ticker].items()})

    write("T0")
    for step in range(1, 12):
        stocks.ok("run")
        assert stocks.rows(OPENS) == sorted((*place, price) for place, price in said.items())
        ticker = chance.choice(sorted(files)) if files else None
        path = stocks.folder / "in" / f"{ticker}.csv"
        action = (
            chance.choice(["new", "roll", "rename", "delete", "empty", "forget", "set", "kill", "clock"])
            if files
            else "new"
        )
        if action in ("new", "roll"):
            write(ticker if action == "roll" else f"T{step}")
        elif action == "rename":
            path.rename(path.with_stem(f"T{step}"))
            files[f"T{step}"] = files.pop(ticker)
            said.update({(f"T{step}", day): said.pop((ticker, day)) for day in files[f"T{step}"]})
        elif action == "set":
            stocks.set(stocks__decimal_mark=".")
        elif action == "kill":
            write(ticker)
            killed = stocks.spawn("python", "-m", "tests.support.crashing", chance.randrange(1, 9), "run")
            assert killed.wait(PATIENCE) == -9
            stocks.ok("upkeep")
        elif action == "clock":
            write(ticker)
            with monkeypatch.context() as patch:
                earlier = date.fromisoformat(sorted(files[ticker])[1])
                patch.setattr(landing, "find_latest_day", lambda zone, day=earlier: day)
                patch.setattr(merging, "RECHECK_SECONDS", 1e-6)
                stocks.ok("run")
        else:
            path.write_text("") if action == "empty" else path.unlink()
            del files[ticker]
            if action == "forget":
                stocks.ok("forget", "stocks", "--ticker", ticker)
                said = {place: price for place, price in said.items() if place[0] != ticker}


@pytest.mark.slow
def test_damaged_files_end_in_rows_or_a_named_refusal(tmp_path):
    chance, path, outcomes = random.Random(1), tmp_path / "a.csv", set()
    clean = (
        "date,open,volume\n" + "".join(f"2021-01-{day:02},{day}.5,{day}00\n" for day in range(1, 13))
    ).encode()
    pieces = [
        b'"',
        b",",
        b";",
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b"\\",
        b"-",
        b"e99",
        b"9" * 30,
        "２".encode(),
        b"",
    ]
    prices = PriceReader(StockSettings(), date(2024, 1, 1))

    def read_table():
        layout = Spelling("glue.{}").find_layout(path)
        types = {"date": "date", "open": "decimal(9,2)", "volume": "int"}
        typed = list(read_typed(path, layout, layout.name_columns(), types, {}))
        return [line for one in typed for line in [*one.lines.to_pylist(), *(r.line for r in one.rejects)]]

    def read_prices():
        found = prices.read(path, "A")
        return [*found.rows["line"].to_pylist(), *(reject.line for reject in found.rejects)]

    for _ in range(400):
        content = bytearray(clean)
        for _ in range(chance.randrange(1, 4)):
            at = chance.randrange(len(content))
            content[at : at + chance.randrange(3)] = chance.choice(pieces)
        path.write_bytes(content)
        for read in (read_table, read_prices):
            try:
                lines = read()
            except BadFileError:
                outcomes.add("refused")
            else:
                outcomes.add("read")
                assert len(set(lines)) == len(lines) and (len(lines) >= 8 or b'"' in content), content
    assert outcomes == {"read", "refused"}

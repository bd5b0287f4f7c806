import csv
import gzip
import random
from datetime import date

import pytest

from daylake.errors import BadFileError
from daylake.ingest import Input
from daylake.ingest.formats import cells, sheets
from stock_pipeline.batches import PriceParser
from stock_pipeline.prices import PriceReader
from stock_pipeline.settings import StockSettings
from stock_pipeline.sources import ticker_from_name
from tests.support.prices import HEADER, JANUARY


@pytest.fixture
def read(lake):
    def read(content, **options):
        prices = PriceReader(StockSettings(**options), date(2025, 1, 1)).read(lake.write("f", content), "F")
        rows = prices.rows.select(["ticker", "date", "open", "volume"]).to_pylist()
        return sorted((r["ticker"], str(r["date"]), r["open"], r["volume"]) for r in rows), prices.rejects

    return read


def test_every_vendor_layout_gives_the_expected_gold(lake, shared):
    shapes = shared / "stocks" / "shapes"
    _, *rows = csv.reader((shapes / "expected_gold.csv").read_text().splitlines())
    expected = [(day, float(price), int(volume)) for day, price, volume in rows]
    found = {}
    for path in (shapes / "accept").iterdir():
        lake.set(stocks__source=path, home=path.stem)
        assert lake.build("stocks") == []
        found[path.name] = lake.rows("select date, open, volume from stocks.gold order by 1")
    assert len(found) == 12
    assert found == dict.fromkeys(found, expected)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ambiguous_dates", "ambiguous.*stocks.date_order"),
        ("error_page", "web page"),
        ("intraday", "intraday"),
        ("no_open_column", "no open column"),
    ],
)
def test_unusable_exports_are_refused_for_their_cause(read, shared, name, cause):
    with pytest.raises(BadFileError, match=cause):
        read((shared / "stocks" / "shapes" / "refuse" / f"{name}.csv").read_bytes())


@pytest.mark.parametrize(
    "content",
    [
        JANUARY.replace("\n", "\r\n"),
        JANUARY.replace("\n", "\r"),
        JANUARY.replace("\n", ",\n"),
        JANUARY.replace(",", "\t").encode("utf-16"),
        JANUARY.replace(",", ";").replace(".", ","),
        JANUARY.encode("utf-8-sig"),
        JANUARY.strip(),
        gzip.compress(JANUARY.encode()),
        "Prices of F\n\n" + JANUARY + ",,\nSource: a vendor\n",
        JANUARY.replace(HEADER, " Date , OPEN ($), Vol.\n"),
    ],
    ids=range(10),
)
def test_ordinary_ways_of_saving_give_the_clean_rows(read, content):
    assert read(content) == read(JANUARY)
    assert len(read(content)[0]) == 3


def test_tickers_side_by_side(read):
    text = "Price,Open,Open,Volume,Volume\nTicker,NA,ALL,NA,ALL\nDate,,,,\n2021-01-04,1,,5,\n2021-01-05,2,3,6,7\n"
    expected = [("ALL", "2021-01-05", 3.0, 7), ("NA", "2021-01-04", 1.0, 5), ("NA", "2021-01-05", 2.0, 6)]
    assert read(text) == (expected, [])


def test_lines_are_counted_past_quoted_line_breaks(read):
    text = 'date,open,note\n2021-01-04,1,"a\nb"\n2021-01-05\n2021-01-06,,x\n2021-01-07,2,x\n2021-01-08,2,x\n'
    assert [line for line, _ in read(text)[1]] == [4, 5]


@pytest.mark.parametrize("row", ['2021-01-05,2,"x\n', '2021-01-05,"2,x\n'])
def test_a_quote_left_open_refuses_the_file_rather_than_hide_rows(read, row):
    with pytest.raises(BadFileError, match="quote on line 3"):
        read("date,open,note\n2021-01-04,1,x\n" + row + "2021-01-06,3,x\n")


@pytest.mark.parametrize("price", ["nan", "inf", "1e999", "1.2.3"])
def test_what_is_not_a_price_is_rejected(read, price):
    rows, rejects = read(JANUARY + f"2021-01-07,{price},1\n")
    assert (len(rows), [line for line, _ in rejects]) == (3, [5])


def test_settings_resolve_what_a_file_leaves_open(read):
    text = "Fecha\tApertura\n02/03/2021\t7,672\n"
    options = {"headers": {"date": ["Fecha"], "open": ["Apertura"]}, "date_order": "day_first"}
    with pytest.raises(BadFileError, match=r"stocks\.decimal_mark"):
        read(text, **options)
    assert read(text, **options, decimal_mark=",")[0] == [("F", "2021-03-02", 7.672, None)]


def test_a_mostly_bad_file_is_refused(read):
    with pytest.raises(BadFileError, match=r"2 of its 3 rows are bad.*line 3"):
        read(HEADER + "2021-01-04,1,1\n2021-01-05,x,1\n2021-01-06,y,1\n")


@pytest.mark.parametrize(
    ("name", "ticker"),
    [
        ("AAPL_data.csv", "AAPL"),
        ("us/BRK.B.csv", "BRK.B"),
        ("7203.T (1).CSV.gz", "7203.T"),
        ("001.tsv", "001"),
    ],
)
def test_the_ticker_in_a_files_name(name, ticker):
    assert ticker_from_name(name) == ticker


@pytest.mark.parametrize(
    ("ticker", "encoding"), [("Füvé", "utf-8"), ("トヨタ", "cp932"), ("Nestlé", "cp1252")]
)
def test_text_keeps_its_letters(read, ticker, encoding):
    assert read(f"date,open,name\n2021-01-04,1,{ticker}\n".encode(encoding))[0][0][0] == ticker


def test_files_give_the_same_rows_together_alone_or_in_pieces(tmp_path, monkeypatch):
    reader, chance, files = PriceReader(StockSettings(), date(2024, 1, 1)), random.Random(1), []
    odd = [
        "2021-03-01,,5",
        "2021-03-02,0,5",
        "2999-01-01,1,5",
        "2021-03-03,1,-5",
        "",
        "2021-03-04,1",
        "2021-03-05,1,2,3",
    ]
    for number in range(40):
        rows = [
            f"2021-01-{day:02},{chance.randrange(1, 99)}.5,{day}" for day in range(1, chance.randrange(2, 9))
        ]
        rows += chance.sample(odd, chance.randrange(3))
        chance.shuffle(rows)
        path = tmp_path / f"{number}.csv"
        path.write_text(chance.choice(["\n", "\r\n"]).join(["Date,Open,Volume", *rows, ""]), newline="")
        files.append(Input(f"t{number}", path))

    def describe(batches):
        rows = [(one.rows.to_pylist(), one.lines.to_pylist(), one.rejects) for one in batches]
        return [[item for one in rows for item in one[at]] for at in range(3)]

    parser = PriceParser(reader, str.upper)
    together = {name: describe(found) for name, found in parser.parse_together(files, tmp_path).items()}
    plain = [given for given in files if given.name in together]
    assert len(together) > 15 and {one.name: describe(parser.parse(one)) for one in plain} == together
    monkeypatch.setattr(cells, "BLOCK_BYTES", 48)
    monkeypatch.setattr(sheets, "JOINED_BLOCKS", 1)
    assert {one.name: describe(parser.parse(one)) for one in plain} == together
    # One file's thousands must not decide what another's commas mean.
    files[0].path.write_text("Date,Open,Volume\n2021-01-01,1.5,1.000\n")
    assert not parser.parse_together(files, tmp_path)


def test_a_file_that_is_given_up_early_is_counted_truly(read):
    with pytest.raises(BadFileError, match="10,002 of its 10,003 rows are bad; the first is line 3"):
        read("Date,Open\n2021-01-04,1\n" + "2021-01-05,x\n" * 10_002)


def test_tickers_side_by_side_share_one_reading_of_the_dates(read):
    rows, _ = read("Price,Open,Open\nTicker,A,B\n01/02/2021,1,2\n13/02/2021,1,\n")
    assert [row[:2] for row in rows] == [("A", "2021-02-01"), ("A", "2021-02-13"), ("B", "2021-02-01")]


def test_letters_multiply_in_prices(read):
    rows, _ = read("Date,Open,Volume\n2021-01-04,1.5K,2.5M\n2021-01-05,2,1B\n")
    assert [row[2:] for row in rows] == [(1500, 2_500_000), (2, 10**9)]


def test_a_two_digit_year_of_a_price_is_never_in_the_future(read):
    year = date.today().year + 5
    rows, _ = read(f"Date,Open\n01/20/{year % 100},1\n", date_order="month_first")
    assert rows[0][1] == f"{year - 100}-01-20"


def test_the_order_that_is_set_for_other_files_leaves_german_dates_alone(read):
    assert read("Datum;Erster\n01.02.2021;1,5\n", date_order="month_first")[0][0][1] == "2021-02-01"


def test_files_that_were_joined_with_their_headers_have_no_rejected_rows(read):
    assert read(JANUARY + HEADER + "2021-01-07,1,1\n") == read(JANUARY + "2021-01-07,1,1\n")

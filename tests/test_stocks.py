import csv
import tempfile

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import daylake
from daylake.tables.days import Window
from tests.support.prices import ASSETS, FEBRUARY, GOLD, HEADER, JANUARY, SILVER, highest_opens, read_clean
from tests.support.workspace import Workspace, days


@pytest.fixture
def prices(lake):
    lake.set(stocks__source="prices")
    lake.write("prices/ACME.csv", JANUARY + FEBRUARY)
    return lake


def test_real_prices_give_the_expected_gold(lake, shared):
    lake.set(stocks__source=shared / "stocks" / "sp500")
    output = lake.ok("run", "stocks").out
    _, *expected = csv.reader((shared / "stocks" / "sp500_expected_gold.csv").read_text().splitlines())
    assert lake.rows(GOLD) == sorted(
        (t, day, float(price), int(volume)) for t, day, price, volume in expected
    )
    assert lake.one("select count(*) from stocks.silver") == 48_321
    assert lake.rows("select reason, count(*) from stocks.rejected group by 1") == [("has no open", 6)]
    assert "48,327 rows read = 48,321 published + 0 waiting + 6 rejected + 0 duplicates" in output


def test_the_sample_is_right_and_never_meets_a_users_rows(lake):
    assert "sample data" in lake.ok("run", "stocks", "--sample").out
    assert lake.rows(GOLD) == highest_opens(read_clean(lake.home / "sample" / "sources" / "stocks"))
    lake.set(stocks__source=lake.write("ACME.csv", JANUARY))
    lake.ok("run", "stocks")
    assert lake.rows(GOLD) == [("ACME", "2021-01-05", 12.25, 200)]


PERIOD = list(days("2020-12-29", "2021-02-02"))
SERIES = st.dictionaries(
    st.sampled_from(PERIOD), st.sampled_from([1.5, 2.0, 2.25, 9.0]), min_size=1, max_size=12
)


@settings(max_examples=4)
@given(st.dictionaries(st.sampled_from(["A", "001", "1", "BRK.B"]), SERIES, min_size=1), st.randoms())
@pytest.mark.slow
def test_any_order_of_runs_gives_the_same_tables(market, chance):
    def write():
        for ticker, series in market.items():
            lake.write(
                f"in/{ticker}.csv", HEADER + "".join(f"{d},{price},7\n" for d, price in series.items())
            )
        return [
            (ticker, str(day), price, 7) for ticker, series in market.items() for day, price in series.items()
        ]

    with tempfile.TemporaryDirectory() as folder, Workspace(folder) as lake:
        rows = write()
        dated = [day for series in market.values() for day in series]
        whole = Window(min(dated), max(dated))
        lake.set(stocks__source="in", home="range")
        lake.build("stocks", whole)
        expected = lake.dump("stocks")
        assert expected["stocks.gold"] == highest_opens(rows)
        lake.build("stocks", whole)
        assert lake.dump("stocks") == expected

        lake.set(home="shuffled")
        for day in chance.sample(list(whole), len(whole)):
            lake.build("stocks", days(day))
        assert lake.dump("stocks") == expected

        ticker = chance.choice(sorted(market))
        day = chance.choice(sorted(market[ticker]))
        market[ticker][day] = chance.choice([0.5, 99.0])
        rows = write()
        lake.build("stocks", days(day))
        assert lake.rows(GOLD) == highest_opens(rows)


def test_one_day_in_an_empty_home_builds_its_whole_month_and_the_rest_waits(prices):
    output = prices.ok("run", "stocks", "--from", "2021-01-06", "--to", "2021-01-06").out
    assert prices.rows(GOLD) == [("ACME", "2021-01-05", 12.25, 200)]
    assert "5 rows read = 3 published + 2 waiting" in output


def test_a_run_with_nothing_to_do_commits_nothing(prices):
    prices.ok("run", "stocks")
    before = prices.versions("stocks")
    prices.write("prices/ACME.csv", JANUARY + FEBRUARY)
    prices.ok("run", "stocks")
    assert prices.versions("stocks") == before


def test_a_correction_moves_its_months_gold_row_and_leaves_other_months_files(prices, monkeypatch):
    monkeypatch.setattr("daylake.storage.periods.YEAR_ROWS", 0)
    prices.ok("run", "stocks")
    files = [prices.snapshot(table).periods["2021-02"] for table in ASSETS]
    prices.write("prices/ACME.csv", JANUARY.replace("12.25", "1.25") + FEBRUARY)
    prices.ok("run", "stocks")
    assert prices.rows(GOLD) == [("ACME", "2021-01-06", 11.0, 300), ("ACME", "2021-02-01", 9.0, 400)]
    assert [prices.snapshot(table).periods["2021-02"] for table in ASSETS] == files


def test_earlier_prices_move_the_first_day(prices):
    prices.ok("run", "stocks")
    prices.write("prices/OLD.csv", HEADER + "1969-12-31,2,1\n")
    prices.set(stocks__start="1969-12-31", stocks__end="1970-01-31")
    prices.ok("run", "stocks")
    assert prices.rows(GOLD)[-1] == ("OLD", "1969-12-31", 2.0, 1)


def test_bad_rows_are_rejected_with_file_line_and_reason(prices):
    bad = "2021-01-07,,1\n2021-02-30,1,1\n\n2021-01-08,abc,1\n2021-01-11,1\n"
    prices.write("prices/ACME.csv", JANUARY + bad + FEBRUARY)
    prices.ok("run", "stocks")
    assert prices.rows("from stocks.rejected order by line") == [
        ("ACME.csv", 5, "has no open"),
        ("ACME.csv", 6, "'2021-02-30' is not a date"),
        ("ACME.csv", 8, "the open 'abc' is not a number"),
        ("ACME.csv", 9, "has 2 cells where the header has 3"),
    ]
    assert prices.rows("select line from stocks.bronze order by 1") == [(2,), (3,), (4,), (10,), (11,)]
    prices.write("prices/ACME.csv", JANUARY + FEBRUARY)
    prices.ok("run", "stocks")
    assert prices.rows("from stocks.rejected") == []


def test_a_refused_file_keeps_its_rows_and_others_still_reach_gold(prices):
    prices.ok("run", "stocks")
    before = prices.rows(GOLD)
    prices.write("prices/ACME.csv", "<html>Too many requests</html>")
    prices.write("prices/NEW.csv", JANUARY)
    for _ in range(2):
        assert "ACME.csv was refused: it is a web page" in prices.fails("run", "stocks")
    assert prices.rows(GOLD) == [*before, ("NEW", "2021-01-05", 12.25, 200)]


@pytest.mark.parametrize("kept", [len(HEADER), len(JANUARY) - 2, len(JANUARY) - 4, len(JANUARY) + 6, None])
def test_a_truncated_or_vanished_file_erases_nothing(prices, kept):
    prices.ok("run", "stocks")
    before = prices.rows(SILVER)
    path = prices.write("prices/ACME.csv", (JANUARY + FEBRUARY)[:kept])
    if kept is None:
        path.unlink()
    prices.ok("run", "stocks", "--from", "2021-01-01", "--to", "2021-02-28")
    assert prices.rows(SILVER) == before


def test_a_file_cut_inside_its_ticker_invents_no_ticker(prices):
    prices.write("prices/ACME.csv", "date,open,Name\n2021-01-04,1,ACME\n2021-01-05,2,ACME\n2021-01-06,3,AC")
    prices.ok("run", "stocks")
    assert prices.rows(GOLD) == [("ACME", "2021-01-05", 2.0, None)]


def test_files_that_disagree_fail_the_run_until_one_goes(prices):
    prices.ok("run", "stocks")
    before = prices.rows(SILVER)
    prices.write("prices/new/ACME.csv", HEADER + "2021-01-04,10.5,100\n2021-01-05,50,200\n")
    for _ in range(2):
        assert "ACME.csv and new/ACME.csv disagree on ACME on 2021-01-05" in prices.fails("run", "stocks")
        assert prices.rows(SILVER) == before
    (prices.folder / "prices" / "ACME.csv").unlink()
    prices.ok("run", "stocks")
    assert prices.rows(GOLD) == [("ACME", "2021-01-05", 50.0, 200), ("ACME", "2021-02-01", 9.0, 400)]


def test_files_that_agree_are_counted_as_duplicates(prices):
    prices.write("prices/A/ACME.csv", "date,open\n2021-01-04,10.5\n")
    assert (
        "6 rows read = 5 published + 0 waiting + 0 rejected + 1 duplicates" in prices.ok("run", "stocks").out
    )
    assert prices.rows(SILVER)[0] == ("ACME", "2021-01-04", 10.5, 100)


def test_an_open_outside_its_range_is_kept_and_flagged(lake):
    prices = lake
    lake.set(stocks__source="prices")
    prices.write("prices/ACME.csv", "date,open,high,low\n2021-01-04,20,12,9\n2021-01-05,10,12,9\n")
    assert "fails open_within_range: 1 bad rows on 2021-01-04" in prices.ok("run", "stocks").err
    assert prices.rows(GOLD) == [("ACME", "2021-01-04", 20.0, None)]


def test_read_gives_a_typed_dataframe_of_the_days_asked(prices):
    prices.ok("run", "stocks")
    frame = daylake.read("stocks.silver", "2021-01-05", "2021-02-01")
    assert frame["volume"].tolist() == [200, 300, 400]
    assert frame["date"].dt.day.tolist() == [5, 6, 1]
    with pytest.raises(daylake.DaylakeError, match=r"stocks\.gold"):
        daylake.read("stocks.platinum")


@pytest.mark.slow
def test_more_prices_than_the_memory_holds_are_landed(lake):
    lake.write("prices/empty.csv", "ticker,date,open\n")
    rows = "select 'T' || range // 1000 as ticker, date '2020-01-01' + range::int % 1000 as date, 1.5 as open"
    duckdb.execute(f"copy ({rows} from range(2_000_000)) to 'prices/all.csv'")
    lake.set(stocks__source="prices", memory_mb=200)
    assert lake.land("stocks.landed", "count(*)") == ([], [(2_000_000,)])

"""Users' SQL and pandas models, and their audits."""

import shutil

import pandas as pd
import pytest

import daylake
from daylake.orchestration.definitions import load_code_location
from tests.support.dagster import Daemon, key, materialize
from tests.support.leaks import find_leaks
from tests.support.site import Booking, Event, at, use_site
from tests.support.workspace import ROOT

PRICES = "date,open\n2024-01-03,1\n2024-01-04,2\n2024-01-05,3\n2024-01-08,4\n2024-01-09,5\n2024-02-01,6\n"
OPENS = "select ticker, date, open from stocks.silver"
SUMS = "select ticker, date, sum(open) over (partition by ticker order by date rows {}) as total from stocks.silver"


@pytest.fixture
def prices(lake):
    lake.set(stocks__source="in", stocks__end="2024-06-30")
    lake.write("in/AAA.csv", PRICES)


def model(lake, name, text):
    lake.write(f"models/mine/{name}" + ("" if "." in name else ".sql"), text)


def test_the_examples_run(lake):
    shutil.copytree(ROOT / "examples", lake.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    assert "Warning" not in lake.ok("run").err
    assert lake.one("select mean_close from mine.moving_average where date = '2024-02-01'") == 12
    assert lake.rows("select month, round(change, 2) from mine.monthly_returns order by 1") == [
        ("2024-01-01", None),
        ("2024-02-01", 0.25),
        ("2024-03-01", 0.2),
    ]
    assert lake.rows("from mine.spent order by day") == [("2024-01-30", 40), ("2024-02-29", -30)]
    lake.ok("status", "--check")


@pytest.mark.parametrize(
    ("window", "frame"),
    [
        ("before=3", "3 preceding"),
        ("before=9", "between current row and 1 following"),
        ("month", "1 preceding"),
    ],
)
def test_a_window_that_is_too_short_publishes_nothing_until_it_is_mended(lake, prices, window, frame):
    model(lake, "sums", f"-- reads: stocks.silver {window}\n{SUMS.format(frame)}")
    assert "its window on stocks.silver" in lake.fails("run")
    assert lake.one("select count(*) from mine.sums") == 0
    model(lake, "sums", f"-- reads: stocks.silver before=40 after=40\n{SUMS.format(frame)}")
    lake.ok("run")
    assert lake.rows("from mine.sums order by all") == lake.rows(f"{SUMS.format(frame)} order by all")
    lake.ok("status", "--check")


def test_a_window_that_new_data_outgrows_is_caught(lake, prices):
    model(lake, "sums", f"-- reads: stocks.silver before=30\n{SUMS.format('1 preceding')}")
    lake.ok("run")
    lake.write("in/AAA.csv", PRICES + "2024-05-01,7\n")
    assert "2024-05-01" in lake.fails("run")
    assert lake.one("select count(*) from mine.sums") == 6


def test_comments_and_layout_make_nothing_stale_and_a_dollar_is_text(lake, prices):
    model(lake, "opens", "select '$usd' as unit, date from stocks.silver")
    lake.ok("run")
    versions = lake.versions("mine")
    model(lake, "opens", "-- Prices.\nSELECT\n    '$usd' AS unit, /* when */ date\nFROM stocks.silver;\n")
    lake.ok("run")
    assert lake.versions("mine") == versions and lake.one("select distinct unit from mine.opens") == "$usd"


def test_a_key_holds_across_days_however_they_are_built(lake, prices):
    model(lake, "opens", f"-- key: ticker\n{OPENS}")
    lake.ok("run", "mine", "--from", "2024-01-03", "--to", "2024-01-03")
    assert "unique_key" in lake.fails("run", "mine", "--from", "2024-01-04", "--to", "2024-01-04")
    assert lake.one("select count(*) from mine.opens") == 1


def test_readers_keep_the_old_shape_until_the_new_one_is_whole(lake, prices):
    model(lake, "opens", OPENS)
    lake.ok("run")
    before = lake.rows("from mine.opens order by all")
    model(lake, "opens", "select date, if(open = 6, error('no'), open) as fresh from stocks.silver")
    assert "2024-02-01" in lake.fails("run")
    assert lake.rows("from mine.opens order by all") == before


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        ("bad.sql", "select opne from stocks.silver", "opne"),
        ("bad.sql", "select * from stocks.silvr", "did you mean stocks.silver"),
        ("bad.sql", "select * from mine.bad", "reads itself"),
        ("bad.sql", "drop table stocks.silver", "SELECT"),
        ("bad.sql", "select * from read_csv('in/AAA.csv')", "file_source"),
        ("bad.sql", f"-- key: nope\n{OPENS}", "nope"),
        ("bad.sql", f"-- reads: stocks.silver before=x\n{OPENS}", "before"),
        ("bad.py", "import daylake, nothing_of_the_kind", "nothing_of_the_kind"),
        ("bad.py", "import daylake\nraise SystemExit(3)", "SystemExit"),
    ],
)
def test_a_broken_model_is_named_and_takes_nothing_else_down(lake, prices, file, text, cause):
    model(lake, file, text)
    model(lake, "opens", OPENS)
    errors = lake.fails("run")
    assert file in errors and cause in errors
    assert lake.one("select count(*) from mine.opens") == 6
    assert key("mine.opens") in load_code_location().resolve_all_asset_keys()


def test_a_users_audit_blocks_its_days_or_warns(lake):
    lake.set(stocks__source="in")
    lake.write("in/AAA.csv", PRICES)
    model(lake, "opens", OPENS)
    model(lake, "audits/low.sql", "select * from mine.opens where open > 5")
    assert "low" in lake.fails("run")
    assert lake.one("select max(open) from mine.opens") == 5
    result = materialize("mine_models", "2024-02-01")
    assert [check.check_name for check in result.get_asset_check_evaluations() if not check.passed] == ["low"]
    model(lake, "audits/low.sql", "-- severity: warn\nselect * from mine.opens where open > 5")
    assert "low" in lake.ok("run").err
    assert lake.one("select max(open) from mine.opens") == 6


def test_a_pandas_table_follows_corrections_and_its_code(lake, prices):
    code = """import daylake

@daylake.table(key=["ticker", "date"], inputs={"prices": daylake.Input("stocks.silver", before=30)})
def steps(prices):
    return prices.assign(step=prices.groupby("ticker")["open"].diff())[["ticker", "date", "step"]]
"""
    model(lake, "steps.py", code)
    model(lake, "total", "select sum(step) as total from mine.steps")
    lake.ok("run")
    assert lake.one("from mine.total") == 5
    lake.write("in/AAA.csv", PRICES.replace(",6", ",7"))
    lake.ok("run")
    assert lake.one("from mine.total") == 6
    model(lake, "steps.py", code.replace(".diff()", ".diff() * 2"))
    lake.ok("run")
    assert lake.one("from mine.total") == 12
    model(lake, "steps.py", code.replace("before=30", "before=1"))
    assert "too short" in lake.fails("run")
    model(lake, "steps.py", code.replace('["open"]', '["opne"]'))
    assert "steps.py" in lake.fails("run") and lake.one("from mine.total") == 12


@pytest.mark.slow
def test_the_sensor_keeps_a_model_current_and_reports_only_changed_days(lake):
    lake.set(stocks__source="in", stocks__end="2024-02-01")
    lake.write("in/AAA.csv", PRICES)
    model(lake, "opens", OPENS)
    model(lake, "count", "select count(*) as days, max(open) as top from mine.opens")
    lake.ok("run")
    daemon = Daemon(lake)
    stored = daemon.instance.fetch_materializations(key("mine.opens"), limit=1).records[0].storage_id
    lake.write("in/AAA.csv", PRICES.replace("04,2", "04,9"))
    daemon.settle("stocks_sensor", "mine_sensor")
    assert lake.rows("from mine.count") == [(6, 9)]
    assert daemon.instance.get_materialized_partitions(key("mine.opens"), after_cursor=stored) == {
        "2024-01-04"
    }
    (origin,) = daemon.latest("mine.opens")["dagster/column_lineage"].deps_by_column["open"]
    assert (origin.asset_key, origin.column_name) == (key("stocks.silver"), "open")


@pytest.mark.slow
def test_personal_columns_stay_out_of_previews_and_erasure_reaches_old_versions(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v", "u1")], [Booking("a", "u1", at("03-01 10:00"))])
    model(lake, "people", "select upper(user_key) as who, count(*) as views from ikyu.access_log group by 1")
    lake.ok("run", "mine")
    who = lake.one("select who from mine.people")
    shown = str(Daemon(lake).latest("mine.people"))
    assert "views" in shown and who not in shown
    lake.ok("erase", "u1")
    assert lake.rows("from mine.people") == [(None, 1)]
    assert not find_leaks(lake.home, [who])


def test_a_model_reads_the_glue_table(lake):
    lake.set(glue__input="logs")
    lake.write("logs/a.csv", "time,level\n2024-01-01T10:00:00,info\n")
    model(lake, "levels", "select level, count(*) as lines from glue.logs group by 1")
    lake.ok("run")
    lake.write("logs/b.csv", "time,level\n2024-01-02T10:00:00,info\n")
    lake.ok("run")
    assert lake.rows("from mine.levels") == [("info", 2)]


@pytest.mark.slow
def test_a_moving_average_of_real_prices_equals_pandas(lake, shared):
    lake.set(stocks__source=shared / "stocks" / "sp500")
    model(lake, "average", (ROOT / "examples/models/mine/moving_average.sql").read_text())
    lake.ok("run")
    expected = daylake.read("stocks.silver").groupby("ticker")["close"].rolling(20, min_periods=1).mean()
    found = daylake.read("mine.average")["mean_close"]
    assert len(found) > 48_000
    pd.testing.assert_series_equal(found, expected, check_index=False, check_names=False, check_dtype=False)

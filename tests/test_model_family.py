"""Any order of runs and corrections gives what the same SQL gives when run once over all the rows."""

import random
from datetime import date, timedelta

import duckdb
import pytest

from tests.support.workspace import days

OVER = "over (partition by ticker order by date"
FAMILY = {
    "row_wise": "select ticker, date, {{ times('open') }} as twice from stocks.silver where open > $floor",
    "by_day": "select date as day, count(*) as tickers, sum(open) as total from stocks.silver group by 1",
    "by_month": """select ticker, date_trunc('month', date)::date as day, max(open) as top
        from stocks.silver group by all""",
    "by_week": """select ticker, date_trunc('week', date)::date as day, sum(open) as total
        from stocks.silver group by all""",
    "top_of_month": """select ticker, date, open from stocks.silver
        qualify open = max(open) over (partition by ticker, year(date), month(date))""",
    "around": f"""select ticker, date,
        sum(open) {OVER} range between interval 1 week preceding and interval 2 days following) as total
        from stocks.silver""",
    "returned": """select ticker, date from stocks.silver a where exists (
        from stocks.silver b where b.ticker = a.ticker and b.date between a.date - 3 and a.date - 1)""",
    "seen": "-- kind: view\nselect ticker, date, open + 1 as more from stocks.silver where open < 28",
    "seen_later": f"""-- kind: view
        with step as (select ticker, date + 2 as date, more from mine.seen)
        select ticker, date, sum(more) {OVER} range interval 3 days preceding) as total from step""",
    "through_views": """with step as (from mine.seen_later)
        select ticker, date, total - more as gap from step join mine.seen using (ticker, date)""",
    "moved_weeks": "select ticker, day - 9 as day, total from mine.by_week",
    "by_declared_month": """-- reads: stocks.silver month
        select ticker, date_trunc('month', date)::date as day, min(open) as low from stocks.silver group by all""",
    "running": f"select ticker, date, sum(open) {OVER}) as total from stocks.silver",
    "back": f"""-- reads: stocks.silver before=$back
        select ticker, date, sum(open) {OVER} range interval $back days preceding) as total from stocks.silver""",
    "ahead": f"""-- reads: stocks.silver after=4
        select ticker, date, max(open) {OVER} range between current row and interval 4 days following) as top
        from stocks.silver""",
    "next_open": f"select ticker, date, lead(open) {OVER}) as following from stocks.silver",
    "shifted": "select ticker, date + 3 as date, open from stocks.silver",
    "joined": "select ticker, date, back.total - ahead.top as gap from mine.back join mine.ahead using (ticker, date)",
    "day_before": """select a.ticker, a.date, a.open - b.open as change
        from stocks.silver a left join stocks.silver b on a.ticker = b.ticker and a.date = b.date + 1""",
    "above_mean": "select ticker, date from stocks.silver where open > (select avg(open) from stocks.silver)",
    "undated": "select ticker, max(total) as top, count(*) as days from mine.running group by 1",
    "share": "select ticker, date, twice / top as share from mine.row_wise join mine.undated using (ticker)",
    "lowest": "select ticker, date from (((from stocks.silver)) order by open, ticker, date limit 3)",
    "highest": "select ticker, date from stocks.silver qualify rank() over (order by open desc) <= 3",
}
MACROS = "{% macro times(column) %}\n{{ column }} -- A comment.\n* $factor\n{% endmacro %}"
BY_HAND = {"{{ times('open') }}": "open * 2", "$floor": "3", "$back": "5"}
FIRST = date(2024, 1, 22)


def run_once(prices):
    connection = duckdb.connect()
    connection.execute("create schema stocks; create schema mine")
    connection.execute("create table stocks.silver (ticker text, date date, open double)")
    connection.executemany("insert into stocks.silver values (?, ?, ?)", [(*k, v) for k, v in prices.items()])
    found = {}
    for name, sql in FAMILY.items():
        for short, written_out in BY_HAND.items():
            sql = sql.replace(short, written_out)
        connection.execute(f"create table mine.{name} as\n{sql}")
        rows = connection.execute(f"from mine.{name} order by all").fetchall()
        found[f"mine.{name}"] = [tuple(str(v) if isinstance(v, date) else v for v in row) for row in rows]
    return found


def read_all(lake):
    return {f"mine.{name}": lake.rows(f"from mine.{name} order by all") for name in FAMILY}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_models_equal_their_sql_run_once(lake, seed):
    rng, prices = random.Random(seed), {}
    lake.set(stocks__source="in")
    lake.write("daylake.toml", "vars = { factor = 2, floor = 3, back = 5 }")
    lake.write("macros/times.sql", MACROS)

    def pick_day(span):
        return FIRST + timedelta(rng.randrange(span))

    def correct(span, count):
        prices.update({(rng.choice("AB"), pick_day(span)): rng.randint(1, 30) for _ in range(count)})
        lines = [f"{ticker},{day},{price}\n" for (ticker, day), price in sorted(prices.items())]
        lake.write("in/prices.csv", "ticker,date,open\n" + "".join(lines))

    correct(20, 20)
    unwritten = list(FAMILY)
    for span in (20, 30, 45):
        for name in [unwritten.pop(0) for _ in range(len(FAMILY) // 3)]:
            lake.write(f"models/mine/{name}.sql", FAMILY[name])
        for _ in range(2):
            first, last = sorted(rng.choice(list(prices))[1] for _ in range(2))
            window = days(first, rng.choice([first, last]))
            lake.ok(
                "run", rng.choice(["mine", "mine", "stocks"]), "--from", window.first, "--to", window.last
            )
            correct(span, 3)
    lake.ok("run")
    assert read_all(lake) == run_once(prices)
    correct(45, 1)
    lake.ok("run")
    assert read_all(lake) == run_once(prices)
    assert not lake.project.graph.tables["mine.through_views"].is_whole
    assert "Nothing to do" in lake.ok("run", "mine", "--dry-run").out.split("mine")[-1]

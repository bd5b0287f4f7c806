"""What is broken, or cannot be checked, holds its table back."""

import random
from datetime import UTC, timedelta

import pytest

from daylake import Input
from daylake.transform import graph
from tests.support.leaks import find_leaks
from tests.support.site import Booking, Event, at, use_site

SOURCE = "import daylake\na = daylake.file_source('in', types={'v': 'int'})"


@pytest.fixture
def numbers(lake):
    lake.write("in/a.csv", "id,v\n1,10\n")
    lake.write("models/m/s.py", SOURCE)
    lake.write("models/m/t.sql", "select id, v from m.a")


@pytest.mark.parametrize(
    "audit",
    [
        "select id from m.t where w < 0",
        "select id from m.tt where v < 0",
        "selct id frm m.t",
        "select 'id from t",
        "-- severity: fatal\nselect id from m.t where v < 0",
        "select id from m.t where v < (select n from m.absent)",
        "select id from m.t where v < 0 and error('x')",
        b"select id from m.t where v < 0 -- \xe9",
    ],
)
def test_a_broken_audit_holds_back_the_rows_that_it_was_holding(lake, numbers, audit):
    lake.write("models/m/audits/positive.sql", "select id from m.t where v < 0")
    lake.ok("run")
    lake.write("in/b.csv", "id,v\n2,-5\n")
    lake.write("models/m/audits/positive.sql", audit)
    lake.fails("run")
    assert lake.rows("from m.t") == [("1", 10)]
    lake.write("models/m/audits/positive.sql", "select id from m.t where v < -9")
    lake.ok("run")
    assert lake.one("select count(*) from m.t") == 2


def test_a_broken_warning_holds_nothing_back(lake, numbers):
    lake.write("models/m/audits/positive.sql", "-- severity: warn\nselect id from m.t where w < 0")
    assert "positive.sql" in lake.fails("run")
    assert lake.rows("from m.t") == [("1", 10)]


def test_new_columns_wait_for_a_reader_that_they_would_break(lake, numbers):
    lake.write("models/m/all_of_it.sql", "select * from m.t")
    lake.write("models/other/total.sql", "select sum(v) as total from m.all_of_it")
    lake.ok("run")
    lake.write("models/m/t.sql", "select id, v as amount from m.a")
    assert "total.sql" in lake.fails("run")
    assert lake.rows("select v from m.t") == lake.rows("select v from m.all_of_it") == [(10,)]
    lake.write("models/other/total.sql", "select sum(amount) + 1 as total from m.all_of_it")
    lake.ok("run")
    assert lake.one("from other.total") == 11


def test_a_reader_that_is_broken_anyway_holds_no_new_columns_back(lake, numbers):
    lake.write("models/m/total.sql", "select sum(v) as total from m.t")
    lake.ok("run")
    lake.write("models/m/total.sql", "select sum(typo) as total from m.t")
    lake.write("models/m/t.sql", "select id, v as amount from m.a")
    lake.fails("run")
    assert lake.one("select amount from m.t") == 10


def test_a_functions_new_columns_wait_for_its_reader(lake, numbers):
    code = "import daylake\n@daylake.table(inputs={'t': 'm.t'})\ndef f(t):\n    return t.rename(columns={'v': '%s'})"
    lake.write("models/m/f.py", code % "one")
    lake.write("models/m/total.sql", "select sum(one) as total from m.f")
    lake.ok("run")
    lake.write("models/m/f.py", code % "two")
    assert "total.sql" in lake.fails("run")
    assert lake.one("select one from m.f") == 10


def test_a_project_that_a_type_has_mended_passes_at_once(lake):
    lake.write("a.csv", "v\n100\n")
    lake.write("models/raw/s.py", "import daylake\na = daylake.file_source('a.csv')")
    lake.write("models/stg/s.sql", "select v / 100 as v from raw.a")
    lake.write("models/mart/m.sql", "select * from stg.s")
    lake.fails("run")
    lake.write("models/raw/s.py", "import daylake\na = daylake.file_source('a.csv', types={'v': 'int'})")
    lake.ok("run")
    assert lake.one("from mart.m") == 1


@pytest.mark.slow
def test_a_window_that_is_too_short_is_caught_at_any_size(lake):
    """A customer comes back after 100 days, among 1.2 million rows."""
    orders = """select date '2024-01-01' + (i % {days})::int as day, if(i in (0, 100), -1, i) as customer
        from range(1200000) as t (i) where i % {days} < {shown}"""
    lake.write("models/m/orders.sql", orders.format(days=101, shown=100))
    earlier = (
        "select day, customer, lag(day) over (partition by customer order by day) as earlier from m.orders"
    )
    lake.write("models/m/returns.sql", f"-- reads: m.orders before=30\n{earlier}")
    lake.ok("run")
    lake.write("models/m/orders.sql", orders.format(days=101, shown=101))
    assert "2024-04-10" in lake.fails("run")
    assert lake.one("select count(*) from m.returns where customer = -1") == 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_shipped_windows_pass_the_check(lake, monkeypatch, seed):
    rng, start = random.Random(seed), at("03-01 00:00")
    monkeypatch.setattr(Input, "is_checked", property(lambda window: not window.is_whole))
    # One visitor never rests for four days, and the others come around midnight.
    events = [Event(start + timedelta(minutes=20 * n), "restless", "u1") for n in range(300)]
    times = [start + timedelta(days=rng.randrange(1, 8), minutes=rng.randrange(-60, 60)) for _ in range(200)]
    events += [Event(time, f"v{rng.randrange(9)}", rng.choice([None, "u1", "u2"])) for time in times]
    bookings = [Booking(str(n), rng.choice(["u1", "u2"]), time) for n, time in enumerate(times[:40])]
    use_site(lake, events, bookings)
    prices = (f"2024-{month:02}-{day:02},{rng.randint(1, 9)}\n" for month in (1, 2) for day in range(1, 29))
    lake.write("in/AAA.csv", "date,open\n" + "".join(prices))
    lake.set(stocks__source="in")
    lake.ok("run", "ikyu", "stocks")
    assert all(table.checks_windows for table in lake.project.graph.tables.values() if table.sql)
    assert lake.one("select sum(page_views) from ikyu.dwh") == len(events)


def test_a_sum_past_64_bits_says_how_to_keep_it(lake):
    sums = "select sum(n){} as n from (values (6000000000000000001), (6000000000000000002)) as t (n)"
    lake.write("models/m/t.sql", sums.format(""))
    assert "::decimal(38, 0)" in lake.fails("run")
    lake.write("models/m/t.sql", sums.format("::decimal(38, 0)"))
    lake.ok("run")
    assert lake.one("select n::varchar from m.t") == "12000000000000000003"


def use_people(lake):
    users = [{"user_id": "u1", "prefecture": "Zzyzxken"}]
    use_site(
        lake, [Event(at("03-02 03:00"), "v", "u1")], [Booking("a", "u1", at("03-02 03:00"))], users=users
    )


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("t.sql", "select prefecture::int as code from ikyu.users"),
        ("t.sql", "select day, error(prefecture) as code from ikyu.users"),
        ("audits/t.sql", "select day from ikyu.users where strptime(prefecture, '%Y') is null"),
        (
            "t.py",
            "import daylake\n@daylake.table(inputs={'u': 'ikyu.users'})\ndef t(u):\n    int(u.prefecture[0])",
        ),
    ],
)
def test_an_error_quotes_no_personal_value(lake, file, text):
    use_people(lake)
    lake.write(f"models/m/{file}", text)
    errors = lake.fails("run")
    assert "personal value" in errors
    leaks = find_leaks(lake.home, ["Zzyzxken"], errors, lake.ok("status").out)
    assert [where for _, where in leaks if ".parquet" not in where] == []


def test_a_model_and_a_query_run_in_the_zone_of_their_days(lake):
    use_people(lake)
    lake.write("in/AAA.csv", "date,open\n2021-03-02,1\n")
    lake.set(stocks__source="in", schemas='{"local": {"timezone": "America/New_York"}}')
    both = "select hour(booked_at) as h from ikyu.bookings, stocks.silver"
    lake.write("models/m/times.sql", "select max(booked_at) as booked_at from ikyu.bookings")
    lake.write("models/m/hours.sql", "select booked_at::date as booked_on, hour(booked_at) as h from m.times")
    lake.write("models/m/both.sql", both)
    lake.write("models/local/both.sql", both)
    lake.write(
        "models/m/f.py",
        "import daylake\n@daylake.table(inputs={'t': 'm.times'})\n"
        "def f(t):\n    return t.assign(h=t.booked_at.dt.hour, booked_at=t.booked_at.dt.tz_localize(None))",
    )
    lake.ok("run", "m", "local")
    assert lake.rows("from m.hours") == [("2021-03-02", 3)]
    assert lake.rows("from m.f") == [("2021-03-01T18:00:00Z", 3)]
    assert lake.one("select hour(booked_at) from m.times") == 3
    assert [lake.one(sql) for sql in (both, "from m.both", "from local.both")] == [18, 18, 13]


FUNCTION = """import daylake, pandas as pd
@daylake.table(inputs=%s)
def rate(**given):
    return pd.DataFrame({"v": [int(open("rate.txt").read())]})
"""


def test_a_function_with_no_inputs_is_called_by_each_run(lake):
    lake.write("models/m/f.py", FUNCTION % "{}")
    for rate in (100, 3):
        lake.write("rate.txt", str(rate))
        lake.ok("run")
        assert lake.one("from m.rate") == rate
    lake.ok("status", "--check")


def test_a_function_with_no_window_is_called_again_each_day_and_when_asked(lake, numbers, monkeypatch):
    lake.write("models/m/f.py", FUNCTION % "{'t': 'm.t'}")
    found, tomorrow = [], graph.read_clock("UTC") + timedelta(days=1)
    for rate, flags in enumerate([(), (), ("--from", "2024-01-01"), ()]):
        if rate == 3:
            monkeypatch.setattr(graph, "read_clock", lambda zone: tomorrow.astimezone(UTC))
        lake.write("rate.txt", str(rate))
        lake.ok("run", "m", *flags)
        found.append(lake.one("from m.rate"))
    assert found == [0, 0, 2, 3]


@pytest.mark.parametrize(
    ("result", "rows"),
    [
        ("t[t.v > 0].assign(tier=pd.cut(t.v, [0, 12]))[['tier']]", [("(0, 12]",)]),
        ("t.groupby(pd.cut(t.v, [0, 12]).rename('tier'), observed=True).v.sum()", [("(0, 12]", 10)]),
        ("t.set_index('id', drop=False)", [("1", 10)]),
        ("t.describe()", "index has labels"),
        ("t.set_index('id').assign(id='other')", "index and its column id differ"),
    ],
)
def test_a_frames_labels_and_bands_are_kept_or_refused(lake, numbers, result, rows):
    lake.write(
        "models/m/f.py",
        f"import daylake, pandas as pd\n@daylake.table(inputs={{'t': 'm.t'}})\ndef f(t):\n    return {result}",
    )
    if isinstance(rows, str):
        assert rows in lake.fails("run")
    else:
        lake.ok("run")
        assert lake.rows("from m.f") == rows


def test_an_audit_holds_back_a_pandas_table(lake, numbers):
    table = "import daylake\n@daylake.table(inputs={'t': 'm.t'})\ndef signed(t):\n    return t.assign(v=t['v'] * %d)"
    lake.write("models/m/signed.py", table % 1)
    lake.write("models/m/limits.sql", "select 0 as lowest")
    lake.write(
        "models/m/audits/high.sql", "-- table: m.signed\nselect v from m.signed, m.limits where v < lowest"
    )
    lake.ok("run")
    lake.write("models/m/signed.py", table % -1)
    assert "the audit high found 1 bad rows" in lake.fails("run")
    assert lake.one("select v from m.signed") == 10

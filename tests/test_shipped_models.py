"""The pipelines' tables are models, and what they need every model can have."""

import pytest

from daylake.transform.charts import read_charts
from tests.support.prices import FEBRUARY, GOLD, JANUARY
from tests.support.shipped import copy_model
from tests.support.site import Booking, Event, at, use_site

SOURCE = "import daylake\na = daylake.file_source('in', day='day', types={'v': 'int'}, personal=['mail'])"


@pytest.fixture
def numbers(lake):
    lake.write(
        "in/a.csv", "day,v,mail\n2024-01-01,1,a@x.example\n2024-01-01,5,b@y.example\n2024-01-02,,c@x.example"
    )
    lake.write("models/m/s.py", SOURCE)


def test_a_copy_replaces_the_shipped_model_until_it_is_deleted(lake):
    lake.set(stocks__source=lake.write("A.csv", JANUARY + FEBRUARY))
    lake.ok("run")
    highest = lake.rows(GOLD)
    copy = copy_model(lake, "stocks.gold", "max(open)", "min(open)")
    lake.ok("run")
    lowest = "select min(open) from stocks.silver group by month(date) order by min(date)"
    assert [(row[2],) for row in lake.rows(GOLD)] == lake.rows(lowest)
    assert lake.rows(GOLD) != highest
    copy.unlink()
    lake.ok("run")
    assert lake.rows(GOLD) == highest


@pytest.mark.parametrize("table", ["hotels", "sessions", "session_facts", "daily"])
def test_a_copy_in_another_schema_has_the_macros_and_variables_of_its_pipeline(lake, table):
    use_site(lake, [Event(at("03-01 23:50"), "v", "u1")], [Booking("a", "u1", at("03-02 00:10"))])
    copy_model(lake, f"ikyu.{table}", to="mine.copy")
    lake.ok("run", "mine")
    lake.ok("run", "ikyu")
    assert lake.rows("from mine.copy order by all") == lake.rows(f"from ikyu.{table} order by all") != []


def test_a_broken_copy_stops_only_its_readers(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v", "u1")], [Booking("a", "u1", at("03-01 10:10"))])
    copy_model(lake, "ikyu.sessions", "from classified", "from nowhere")
    assert "models/ikyu/sessions.sql" in lake.fails("run")
    assert lake.one("select count(*) from ikyu.hotel_bookings") == 1
    assert "sessions.sql" in lake.ok("status").out


def test_not_null_holds_back_the_day_that_lacks_a_value(lake, numbers):
    lake.write("models/m/t.sql", "-- not null: v\nselect day, v from m.a")
    assert "required_values" in lake.fails("run")
    assert lake.rows("select v from m.t order by v") == [(1,), (5,)]


def test_totals_and_counts_that_are_added_later_cover_the_built_days(lake, numbers):
    lake.write("models/m/t.sql", "select day, v from m.a")
    lake.ok("run")
    lake.write("models/m/t.sql", "-- daily totals: v\n-- daily count: large = v > 2\nselect day, v from m.a")
    lake.ok("run")
    days = lake.snapshot("m.t").ledger.days
    assert [days[day].totals for day in sorted(days)] == [{"v": "6", "large": "1"}, {"v": "0", "large": "0"}]


def test_a_chart_has_each_days_sum_and_prose_about_charts_is_left_alone(lake, numbers):
    header = "-- chart: see the wiki\n-- daily totals: v\n-- daily chart: All = v\n-- daily chart: v by large"
    lake.write("models/m/t.sql", f"{header}\nselect day, v, v > 2 as large from m.a")
    lake.ok("run")
    snapshot = lake.snapshot("m.t")
    first, charts = min(snapshot.ledger.days), read_charts(snapshot, 200)
    assert charts["chart of all"].lines["v"][first] == 6
    assert charts["chart of v by large"].lines == {"false": {first: 1}, "true": {first: 5}}


def test_a_header_says_which_columns_are_not_personal(lake, numbers):
    columns = "split_part(mail, '@', 2) as domain, length(mail) as size, upper(mail) as loud"
    lake.write(
        "models/m/t.sql", f"-- not personal: size\n-- coarsened: domain\nselect day, {columns} from m.a"
    )
    lake.ok("run")
    found = [column.personal for column in lake.snapshot("m.t").table.columns]
    assert found == [None, "coarsened", None, "sensitive"]


@pytest.mark.parametrize(
    ("sql", "says"),
    [
        ("-- not null: nope\nselect day from m.a", "nope"),
        ("-- daily totals: mail\nselect day, mail from m.a", "daily total mail"),
        ("-- daily count: some = v\nselect day, v from m.a", "NAME = CONDITION"),
        ("-- daily chart: v by mail\nselect day, v, mail from m.a", "mail, which is personal"),
        ("-- daily chart: day\nselect day, v from m.a", "a column of numbers"),
        ("-- daily chart: v per day\nselect day, v from m.a", "COLUMN by COLUMN"),
        ("-- files by: week\nselect day from m.a", "by day or by month"),
        ("-- unity views: v a;b{}\nselect day, v from m.a", "unity views"),
        ("select day, $first_built as start from m.a", "unchecked"),
    ],
)
def test_a_wrong_line_names_its_fault(lake, numbers, sql, says):
    lake.write("models/m/t.sql", sql)
    assert says in lake.fails("run")


def test_an_audit_of_the_batch_sees_only_the_days_being_built(lake, numbers):
    lake.write("models/m/t.sql", "select day, v from m.a")
    audit = "-- scope: batch\nselect day from m.t where (select count(*) from m.t) > 3"
    lake.write("models/m/audits/small.sql", audit)
    lake.ok("run")
    lake.write("in/b.csv", "day,v,mail\n2024-02-01,1,d@x.example")
    lake.ok("run")
    lake.write("in/c.csv", "day,v,mail\n" + "".join(f"2024-03-01,{n},e@x.example\n" for n in range(4)))
    assert "the audit small found 4 bad rows on 2024-03-01" in lake.fails("run")

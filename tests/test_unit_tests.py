"""`daylake test` and `daylake check`."""

import re

import pytest

from tests.support.shipped import copy_model
from tests.support.workspace import ROOT

SOURCE = "import daylake\norders = daylake.file_source('in', types={'cents': 'bigint'})"
PANDAS = """
import daylake

@daylake.table(inputs={"orders": "shop.orders"})
def doubled(orders):
    return orders.assign(cents=orders["cents"] * 2)
"""


@pytest.fixture
def shop(lake):
    lake.write("models/shop/sources.py", SOURCE)
    lake.write("models/shop/net.sql", "select id, cents, note from shop.orders where status = 'paid'")


def write_test(lake, given, expect, model="net", source="shop.orders"):
    test = f'{{name: it, model: {model}, given: [{{input: "{source}", {given}}}], expect: {{{expect}}}}}'
    lake.write("models/shop/tests/it.yml", f"unit_tests: [{test}]")


def test_the_example_in_the_docs_passes_with_no_data(lake, shop):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/changing.md").read_text(), re.S)[1]
    lake.write("models/shop/tests/net.yml", example)
    assert "Tests: 1 passed" in lake.ok("test").out
    assert not lake.home.exists()


def test_a_failure_shows_the_rows_side_by_side(lake, shop):
    given = "rows: [{id: 1, cents: 5, status: paid}, {id: 2, cents: 6, status: paid}]"
    write_test(lake, given, "rows: [{id: 1, cents: 5}, {id: 2, cents: 7}]")
    result = lake.call("test")
    assert result.code == 1
    assert re.search(r"expected id +cents +\| +got id +cents", result.out)
    assert re.search(r"\n! +2 +7 +\| +2 +6\n", result.out)


@pytest.mark.parametrize(
    ("given", "expect", "passes"),
    [
        ("rows: [{status: paid}, {status: paid}]", "rows: [{cents: null}]", False),
        ("rows: [{status: paid}, {status: paid}]", "rows: [{cents: null}, {}]", True),
        ("rows: [{status: paid}]", "rows: []", False),
        ("rows: [{status: open}]", "rows: []", True),
        ("rows: [{status: paid, cents: 2}]", "rows: [{cents: 2.4}]", False),
        ('format: csv, rows: "status,cents\\npaid,3"', "rows: [{cents: 3}]", True),
        ("format: sql, rows: select 'paid' as status", "format: sql, rows: select null as cents", True),
    ],
)
def test_rows_are_compared_as_a_multiset(lake, shop, given, expect, passes):
    write_test(lake, given, expect, source="source('shop', 'orders')")
    result = lake.call("test")
    assert (result.code == 0) == passes, result.out


@pytest.mark.parametrize(
    ("given", "expect", "source", "says"),
    [
        ("rows: []", "rows: [{nope: 1}]", "orders", "has no column nope"),
        ("rows: []", "rows: []", "shop.other", "does not read shop.other"),
        ("rows: [{cents: many}]", "rows: []", "orders", "many"),
        ("rws: []", "rows: []", "orders", "rws"),
        ("rows: [", "rows: []", "orders", "not valid YAML"),
    ],
)
def test_a_wrong_test_names_its_fault_in_test_and_in_check(lake, shop, given, expect, source, says):
    lake.write("in/a.csv", "id,cents,note,status\n1,1,x,paid\n")
    write_test(lake, given, expect, source=source)
    assert says in lake.call("test").out
    assert says in lake.fails("check")


def test_a_pandas_table_is_tested_before_it_has_ever_run(lake, shop):
    lake.write("models/shop/tables.py", PANDAS)
    write_test(lake, "rows: [{cents: 4}]", "rows: [{cents: 8}]", "doubled")
    lake.ok("test")
    write_test(lake, "rows: [{cents: 4}]", "rows: [{cents: 9}]", "doubled")
    assert lake.call("test").code == 1


def test_a_view_may_be_given_or_be_seen_through(lake, shop):
    lake.write("models/shop/paid.sql", "-- kind: view\nselect cents from shop.orders where status = 'paid'")
    lake.write("models/shop/total.sql", "select sum(cents) as cents from shop.paid")
    write_test(lake, "rows: [{cents: 4, status: paid}, {cents: 5}]", "rows: [{cents: 4}]", "total")
    lake.ok("test")
    write_test(lake, "rows: [{cents: 4}, {cents: 5}]", "rows: [{cents: 9}]", "total", "ref('paid')")
    lake.ok("test")


def test_the_shipped_tests_pass_and_leave_a_users_version_alone(lake):
    assert "Tests: 4 passed" in lake.ok("test", "--sample").out
    copy_model(lake, "stocks.gold", "max(open)", "min(open)")
    assert "Tests: 3 passed" in lake.ok("test", "--sample").out


@pytest.mark.parametrize("command", [["check"], ["run", "--dry-run"]])
def test_a_model_that_cannot_bind_fails_in_a_fresh_home(lake, shop, command):
    lake.write("in/a.csv", "id,cents,status\n1,1,paid\n")
    assert re.search("net.sql.*note", lake.fails(*command))
    lake.write("in/a.csv", "id,cents,note,status\n1,1,x,paid\n")
    lake.ok(*command)
    assert lake.project.store.list_tables() == []


def test_check_binds_the_readers_of_a_pandas_table_that_has_never_run(lake):
    lake.write("in/a.csv", "cents\n1\n")
    lake.write("models/shop/sources.py", SOURCE)
    lake.write("models/shop/tables.py", PANDAS)
    lake.write("models/shop/reader.sql", "select nope from shop.doubled")
    assert "reader.sql" in lake.fails("check")


def test_what_cannot_be_checked_has_not_passed(lake, shop):
    assert "shop.net could not be checked" in lake.fails("check")

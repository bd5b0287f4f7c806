"""`daylake add`, which writes a source for some files."""

import runpy

import pytest

ORDERS = """Order ID,Customer,Placed,Total,Weight,Gift,Due,Zip
1,007,2024-01-30,"1,200.50",0.125,true,01/02/2024,10115
2,12,2024-01-31,3,2,false,03/04/2024,20095
"""


def load(file, name):
    return runpy.run_path(str(file))[name]


def test_the_written_source_has_types_a_day_and_a_key_and_runs(lake):
    folder = lake.write("Orders/a.csv", ORDERS).parent
    assert 'Left as text: "due"' in lake.ok("add", str(folder)).out
    source = load(folder.parent / "models/raw/orders.py", "orders")
    assert (source.path, source.day, source.key) == ("Orders", "placed", ("order_id",))
    assert source.types == {
        "order_id": "bigint",
        "placed": "date",
        "total": "decimal(18,2)",
        "weight": "double",
        "gift": "boolean",
    }
    lake.ok("run")
    assert lake.rows("select customer, total::varchar from raw.orders order by order_id") == [
        ("007", "1200.50"),
        ("12", "3.00"),
    ]


def test_a_later_file_can_rule_out_a_type_a_day_and_a_key(lake):
    folder = lake.write("in/a.csv", "id,n,at\n1,5,2024-01-01\n2,6,2024-01-02\n").parent
    lake.write("in/b.csv", "id,n,at\n2,05,\n")
    lake.ok("add", str(folder), "--name", "shop.t")
    lake.ok("run")
    assert lake.rows("select id, n from shop.t order by all") == [(1, "5"), (2, "05"), (2, "6")]


def test_json_strings_stay_text_unless_they_are_times(lake):
    file = lake.write("events.jsonl", '{"id": "1", "n": 2, "at": "2024-05-06T08:00:00Z"}\n')
    lake.ok("add", str(file))
    source = load(file.parent / "models/raw/events.py", "events")
    assert (source.types, source.day, source.key) == ({"at": "timestamp"}, "at", ("id",))
    lake.ok("run")
    assert lake.rows("select id, n from raw.events") == [("1", 2)]


def test_file_names_and_headings_stay_text(lake):
    file = lake.write('2024 a"+str(1)+"\\\n\'é.csv', '"x"": 1}) #",b\n1,2\n')
    lake.ok("add", str(file))
    lake.ok("run")
    assert lake.rows("select x_1, b from raw.files_2024_a_str_1") == [(1, 2)]


@pytest.mark.parametrize("taken", ["models/raw/a.py", "models/raw/a.sql"])
def test_it_never_overwrites(lake, taken):
    mine = lake.write(taken, "select 1 as n")
    assert "exists already" in lake.fails("add", str(lake.write("a.csv", ORDERS)))
    assert [(file.name, file.read_text()) for file in mine.parent.iterdir()] == [(mine.name, "select 1 as n")]


@pytest.mark.parametrize("name", ["orders", "a.b.c", "../x.y", "a.class", "temp.a", "a.1b"])
def test_a_name_that_would_not_load_is_refused(lake, name):
    file = lake.write("a.csv", ORDERS)
    assert "cannot name" in lake.fails("add", str(file), "--name", name)
    assert not list(file.parent.rglob("*.py"))

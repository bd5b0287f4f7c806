"""`daylake diff` says what the next run would do, and publishes nothing."""

import json
import re

import pytest

from tests.support.leaks import find_leaks

SOURCE = "import daylake\nt = daylake.file_source('in', day='day', types={'v': 'bigint'}, personal=['mail'])"
ROWS = "day,id,v,mail\n2024-01-01,1,10,ann@x.example\n2024-01-02,2,20,bob@x.example\n2024-02-03,3,30,cy@x.example\n"
NET = "-- key: id\nselect day, id, v, mail from m.t"


@pytest.fixture
def shop(lake):
    lake.write("in/a.csv", ROWS)
    lake.write("models/m/s.py", SOURCE)
    lake.write("models/m/net.sql", NET)
    lake.write("models/m/total.sql", "select sum(v) as v from m.net")
    lake.write("models/m/count.sql", "select count(*) as n from m.net")
    lake.write("models/m/twice.sql", "select n * 2 as n from m.count")
    lake.ok("run")


def diff(lake, *arguments):
    found = json.loads(lake.call("diff", "--format", "json", *arguments).out)
    return found | {"tables": {table["table"]: table for table in found["tables"]}}


def test_rows_are_counted_by_key_with_their_days_and_totals(lake, shop):
    rows = "select day, id, least(v, 17) as v, mail from m.t where id <> '1'"
    lake.write("models/m/net.sql", f"-- key: id\n{rows} union all select date '2024-01-02', '9', 1, null")
    net = diff(lake)["tables"]["m.net"]
    assert (net["added"], net["removed"], net["changed"], net["changed_values"]) == (1, 1, 2, {"v": 2})
    assert net["days"] == ["2024-01-01", "2024-01-02", "2024-02-03"]
    assert net["totals"] == {"v": {"before": 60, "after": 35}}
    assert net["audits"]["passed"] == ["required_values", "unique_key"]
    assert lake.one("from m.total") == 60


def test_it_stops_at_a_reader_whose_rows_are_the_same(lake, shop):
    lake.write("models/m/net.sql", NET.replace(" v,", " v + 1 as v,"))
    found = diff(lake)
    assert (sorted(found["tables"]), found["same"]) == (["m.net", "m.total"], ["m.count"])


def test_without_a_key_a_changed_row_is_one_removed_and_one_added(lake, shop):
    lake.write("models/m/all.sql", "select v // 100 as v from m.t")
    lake.ok("run")
    lake.write("models/m/all.sql", "select v // 30 as v from m.t")
    table = diff(lake)["tables"]["m.all"]
    assert (table["added"], table["removed"], table["changed"]) == (1, 1, 0)


def test_new_retyped_and_removed_columns_are_named(lake, shop):
    lake.write("models/m/net.sql", "-- key: id\nselect day, id, v::double as v, 1 as one from m.t")
    net = diff(lake)["tables"]["m.net"]
    assert net["columns"] == {
        "v": {"before": "long", "after": "double"},
        "mail": {"before": "string", "after": None},
        "one": {"before": None, "after": "long"},
    }
    assert (net["changed"], net["totals"]["one"]) == (0, {"before": None, "after": 3})


def test_a_new_table_has_only_added_rows(lake, shop):
    lake.write("models/m/new.sql", "select day, v from m.t")
    new = diff(lake)["tables"]["m.new"]
    assert (new["added"], new["removed"], new["totals"]["v"]) == (3, 0, {"before": None, "after": 60})


@pytest.mark.parametrize("style", ["text", "markdown", "json"])
def test_no_personal_value_is_shown(lake, shop, style):
    lake.write("models/m/net.sql", "-- key: mail\nselect day, id, v + 1 as v, mail || '!' as mail from m.t")
    shown = lake.ok("diff", "--format", style).out
    assert "31" in shown
    assert "x.example" not in shown


def test_users_text_stays_text_in_markdown(lake, shop):
    text = "a`|\\|<img src=x>@team [l](u)\n# h"
    lake.write("models/m/odd.sql", f"select '{text}' as \"<b>|x\"")
    shown = lake.ok("diff", "--format", "markdown").out
    outside = re.sub(r"(`+) .*? \1", "", shown)
    assert "@team" in shown
    assert not re.search(r"<|@|\[|\n# h", outside)
    assert {line.count("|") for line in shown.splitlines() if "img" in line} == {3}


def test_an_audit_that_would_block_fails_the_diff(lake, shop):
    lake.write("models/m/net.sql", "-- check: v < 25\n" + NET)
    result = lake.call("diff")
    assert result.code == 1
    assert "found 1 bad rows on 2024-02-03" in result.out


def test_the_next_run_adopts_the_files_and_changes_only_the_days_that_differ(lake, shop):
    lake.write("models/m/net.sql", NET.replace(" v,", " least(v, 25) as v,"))
    lake.ok("diff")
    built = {event.name: event for event in lake.apply() if getattr(event, "days", ())}
    assert sorted(built) == ["m.count", "m.net", "m.total"]
    assert all(event.is_adopted for event in built.values())
    assert [str(day) for day in built["m.net"].changed] == ["2024-02-03"]
    assert lake.rows("select v from m.net order by v") == [(10,), (20,), (25,)]
    assert not any(getattr(event, "days", ()) for event in lake.apply())


@pytest.mark.parametrize(
    ("file", "text", "total"),
    [("in/a.csv", ROWS.replace(",10,", ",11,"), 56), ("models/m/net.sql", NET.replace(" v,", " 1 as v,"), 3)],
)
def test_nothing_is_adopted_that_has_moved_since(lake, shop, file, text, total):
    lake.write("models/m/net.sql", NET.replace(" v,", " least(v, 25) as v,"))
    lake.ok("diff")
    lake.write(file, text)
    lake.ok("run")
    assert lake.one("from m.total") == total


def test_marking_a_column_personal_removes_what_a_diff_has_kept(lake, shop):
    lake.write("in/b.csv", "day,id,v,mail\n2024-03-01,only-in-the-diff,1,d@x.example\n")
    lake.ok("diff")
    (lake.folder / "in" / "b.csv").unlink()
    lake.write("models/m/s.py", SOURCE.replace("['mail']", "['mail', 'id']"))
    lake.ok("run")
    assert not find_leaks(lake.home, ["only-in-the-diff"])

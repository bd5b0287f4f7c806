"""A view stores nothing, and whatever reads it sees through it."""

import pytest

import daylake
from daylake.errors import DaylakeError
from daylake.orchestration.definitions import load_definitions
from tests.support.dagster import key, materialize, open_instance

SOURCE = """import daylake
t = daylake.file_source("in", day="day", types={"v": "bigint"}, personal=["who"])
"""
VIEW = """-- Twice the value.
-- kind: view
with base as (from m.t)
select
    day,
    who,
    v * 2 as w,  -- Doubled.
    w + 1 as odd
from base;  -- The end.
"""
PANDAS = """import daylake

@daylake.table(inputs={"rows": daylake.Input("m.v")})
def framed(rows):
    return rows[["day", "who", "w"]]
"""


@pytest.fixture(autouse=True)
def view(lake):
    lake.write("models/m/s.py", SOURCE)
    lake.write("in/a.csv", "day,who,v\n2024-01-01,ann,1\n2024-01-02,bob,2\n")
    lake.write("models/m/v.sql", VIEW)


def test_a_view_is_read_but_not_stored(lake):
    lake.write("models/lone/big.sql", "-- kind: view\nselect day, w from m.v where w > 2")
    lake.ok("run", "lone.big")
    assert lake.rows("select w, (select count(*) from m.v) from lone.big") == [(4, 2)]
    assert daylake.read("m.v", "2024-01-02")["odd"].tolist() == [5]
    assert lake.ok("query", "from m.v", "--as-of", "2020-01-01", "--format", "json").out.strip() == "[]"
    assert ("lone.big",) in lake.rows("show tables")
    assert not {"m.v", "lone.big"} & set(lake.project.store.list_tables())
    assert "is a view" in lake.fails("export", "m.v", "v.csv")
    assert "is a view" in lake.fails("history", "m.v")
    lake.ok("run", "lone")
    lake.ok("status", "--check")


@pytest.mark.parametrize("file", ["framed.sql", "framed.py"])
def test_a_reader_is_incremental_inherits_through_the_view_and_follows_its_changes(lake, file):
    lake.write(f"models/m/{file}", PANDAS if file.endswith("py") else "select day, who, w from m.v")
    lake.ok("run")
    table = lake.project.graph.tables["m.framed"]
    assert [(one.table, one.describe()) for one in table.inputs] == [("m.t", "the same day")]
    assert table.shown_names == ["day", "w"]
    assert table.lineage["w"] == (("m.t", "v"),) and table.pick("w")[0].description == "Doubled."
    lake.write("models/m/v.sql", VIEW.replace("Doubled", "Twofold"))
    assert "Nothing to do" in lake.ok("run", "--dry-run").out
    lake.write("models/m/v.sql", VIEW.replace("* 2", "* 3"))
    lake.ok("run")
    assert lake.rows("select w from m.framed order by day") == [(3,), (6,)]


def test_a_function_gets_all_the_rows_of_a_view_that_reads_other_days(lake):
    total = "-- kind: view\nselect day, who, sum(v) over (order by day) as w from m.t"
    lake.write("models/m/v.sql", total)
    lake.write("models/m/framed.py", PANDAS.replace('"m.v"', '"m.v", checked=False'))
    lake.ok("run")
    lake.write("in/b.csv", "day,who,v\n2024-01-03,cy,4\n")
    lake.ok("run")
    assert lake.rows("select w from m.framed order by day") == [(1,), (3,), (7,)]


def test_the_names_in_a_view_keep_their_meaning_in_a_reader(lake):
    reader = """with base as (select 100 as w), t as (select 7 as v)
        select v.day, v.odd, 'm.v' as label from base, t, m.v join "M"."v" as again using (day)"""
    lake.write("models/m/r.sql", reader)
    lake.ok("run")
    assert lake.rows("select odd, label from m.r order by day") == [(3, "m.v"), (5, "m.v")]


def test_a_step_of_one_name_in_the_view_and_its_reader_is_proved_apart(lake):
    lake.write("models/m/v.sql", "-- kind: view\nwith s as (select day + 2 as day, v from m.t) from s")
    lake.write("models/m/r.sql", "with s as (select day + 1 as day, v from m.v) from s union all from m.v")
    shadowed = "with s as (select day + 9 as day from m.t) from (with s as (from s) from s)"
    lake.write("models/m/unclear.sql", shadowed)
    lake.ok("run")
    tables = lake.project.graph.tables
    assert tables["m.r"].inputs[0].describe() == "before=3" and tables["m.unclear"].is_whole


@pytest.mark.parametrize("kind", ["table", "view"])
def test_a_view_with_times_runs_only_in_its_own_zone(lake, kind):
    lake.set(stocks__source="prices", stocks__timezone="Asia/Tokyo")
    lake.write("prices/a.csv", "ticker,date,open\nA,2024-01-02,1\n")
    local = "select date, to_timestamp(72000)::date::text as local from stocks.silver"
    lake.write("models/m/tokyo.sql", f"-- kind: view\n{local}")
    lake.write("models/m/utc.sql", "-- kind: view\nselect to_timestamp(72000)::date::text as local")
    lake.write("models/m/plain.sql", "-- kind: view\nselect 1 as one")
    lake.write("models/m/good.sql", f"-- kind: {kind}\nselect local from m.tokyo, m.plain")
    lake.write("models/m/bad.sql", f"-- kind: {kind}\nselect utc.local from m.utc, stocks.silver")
    assert "m.utc works with times in UTC" in lake.fails("run")
    assert lake.one("from m.good") == daylake.read("m.good")["local"][0] == "1970-01-02"
    assert lake.one("from m.utc") == "1970-01-01"
    assert "m.utc works with times in UTC" in lake.fails("query", "from m.utc, m.tokyo")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("o.sql", "-- references: v m.v.w\nselect day, v from m.t"),
        ("audits/known.sql", "-- table: m.o\nselect day from m.o where v not in (select w from m.v)"),
    ],
)
def test_an_audit_reads_a_view(lake, file, text):
    lake.write("models/m/o.sql", "select day, v from m.t")
    lake.write(f"models/m/{file}", text)
    assert "2024-01-01" in lake.fails("run")
    assert lake.rows("select v from m.o") == [(2,)]
    lake.write("models/m/v.sql", VIEW.replace("* 2", "* 1"))
    lake.ok("run")
    assert lake.one("select count(*) from m.o") == 2


def test_what_a_view_cannot_honour_is_refused(lake):
    lines = {"key": "day", "check": "v > 0", "references": "v m.t.v", "reads": "m.t before=1"}
    for word, value in lines.items():
        lake.write(f"models/m/with_{word}.sql", f"-- kind: view\n-- {word}: {value}\nfrom m.t")
    lake.write("models/m/odd.sql", "-- kind: ephemeral\nfrom m.t")
    lake.write("models/m/sent.sql", "-- kind: view\nfrom m.t")
    lake.write("models/m/audits/of_view.sql", "from m.v where w < 0")
    lake.write("daylake.toml", '[exports.db]\nurl = "sqlite:///copy.db"\ntables = ["m.sent"]')
    broken = {name: one.cause for name, one in lake.project.broken.items()}
    assert all(f"cannot have `-- {word}:`" in broken[f"m.with_{word}"] for word in lines)
    assert "table or view" in broken["m.odd"]
    assert "cannot be exported" in broken["m.sent"]
    assert "audit a model that reads it" in broken["m.audits_of_view"]


def test_a_table_that_becomes_a_view_leaves_no_rows_to_be_read(lake):
    lake.write("models/m/v.sql", "select day, v as w from m.t")
    lake.ok("run")
    lake.write("models/m/v.sql", VIEW)
    assert lake.one("select sum(w) from m.v") == daylake.read("m.v")["w"].sum() == 6
    assert "m.v (2 rows) is left over" in lake.ok("status").out
    lake.write("models/m/v.sql", VIEW.replace("v * 2", "nope"))
    assert "nope" in lake.fails("query", "from m.v")


def test_a_view_that_fails_says_why(lake):
    lake.write("models/m/v.sql", "-- kind: view\nselect ('x' || v)::int as w from m.t")
    lake.ok("run")
    with pytest.raises(DaylakeError, match=r"m\.v could not be read: Conversion"):
        daylake.read("m.v")


def test_new_columns_wait_for_a_view_that_they_would_break(lake):
    lake.write("models/m/o.sql", "select day, v from m.t")
    lake.write("models/m/v.sql", "-- kind: view\nselect v from m.o")
    lake.ok("run")
    lake.write("models/m/o.sql", "select day, v as amount from m.t")
    assert "keeps its old columns" in lake.fails("run")


@pytest.mark.slow
def test_the_ui_shows_a_view_between_its_input_and_its_reader(lake):
    lake.write("models/m/r.sql", "select day, w from m.v")
    lake.ok("run")
    graph = load_definitions().resolve_asset_graph()
    shown = graph.get(key("m.v"))
    assert (shown.parent_keys, shown.child_keys) == ({key("m.t")}, {key("m.r")})
    assert shown.description == "Twice the value." and not shown.is_materializable
    assert shown.metadata["dagster/column_schema"].columns[2].description == "Doubled. From m.t.v."
    lake.write("models/m/v.sql", VIEW.replace("* 2", "* 3"))
    assert materialize("m_models", "2024-01-02", instance=open_instance(lake)).success
    assert lake.one("select max(w) from m.r") == 6

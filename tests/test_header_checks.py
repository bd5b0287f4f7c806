"""The checks in a model's header, and the comments that describe its columns."""

import pytest

from daylake.orchestration.definitions import load_definitions
from tests.support.dagster import key

SOURCES = """import daylake
t = daylake.file_source("in", day="day", types={"v": "bigint"})
people = daylake.file_source("people")
"""


@pytest.fixture(autouse=True)
def orders(lake):
    lake.write("models/m/s.py", SOURCES)
    lake.write("in/a.csv", "day,id,who,v\n2024-01-01,a,ann,1\n2024-01-02,b,bob,-2\n2024-01-03,c,,\n")
    lake.write("people/a.csv", "name,town\nann,Ayr\n,Rye\n")


def test_a_check_holds_back_only_the_bad_days_and_null_passes(lake):
    lake.write("models/m/o.sql", "-- check: id <> 'z'\n-- check: v > 0 -- No refunds.\nfrom m.t")
    error = lake.fails("run")
    assert "m.o " in error and "v > 0" in error and "2024-01-02" in error
    assert lake.rows("select id from m.o order by 1") == [("a",), ("c",)]


def test_a_new_check_covers_the_days_that_were_built(lake):
    lake.write("models/m/o.sql", "from m.t")
    lake.ok("run")
    lake.write("daylake.toml", "vars.floor = 0")
    lake.write("models/m/o.sql", "-- check: v > $floor\nfrom m.t")
    assert "2024-01-02" in lake.fails("run")


def test_a_reference_is_checked_again_when_the_other_table_changes(lake):
    lake.write("models/m/o.sql", "-- references: who m.people.name\nfrom m.t")
    assert "who is in m.people.name" in lake.fails("run")
    assert lake.rows("select id from m.o order by 1") == [("a",), ("c",)]
    lake.write("people/a.csv", "name,town\nann,Ayr\nbob,Rye\n")
    lake.ok("run")
    assert lake.one("select count(*) from m.o") == 3
    lake.write("people/a.csv", "name,town\nanne,Ayr\nbob,Rye\n")
    assert "2024-01-01" in lake.fails("run")


def test_a_reference_to_an_input_notices_a_change_on_another_day(lake):
    lake.write(
        "models/m/o.sql", "-- references: parent m.t.id\nselect day, 'a' as parent from m.t where v < 0"
    )
    lake.ok("run")
    assert load_definitions().resolve_asset_graph().get(key("m.o")).parent_keys == {key("m.t")}
    lake.write("in/a.csv", "day,id,who,v\n2024-01-01,z,ann,1\n2024-01-02,b,bob,-2\n2024-01-03,c,,\n")
    assert "2024-01-02" in lake.fails("run")


def test_a_model_may_refer_to_itself(lake):
    lake.write(
        "models/m/o.sql", "-- references: up m.o.id\nselect day, id, if(v < 0, 'z', id) as up from m.t"
    )
    assert "2024-01-02" in lake.fails("run")
    assert lake.rows("select id from m.o order by 1") == [("a",), ("c",)]


def test_a_line_that_cannot_run_breaks_its_model(lake):
    lake.ok("run")
    causes = {
        "check: nope > 0": "nope",
        "check: v >": "cannot be read",
        "check:": "cannot be read",
        "check: v": "true or false",
        "check: count(*) > 0": "aggregate",
        "check: who in (select name from m.people)": "its own row",
        "references: who people": "of the form",
        "references: nope m.people.name": "nope",
        "references: who m.people.nope": "nope",
        "references: who m.absent.name": "does not exist",
    }
    for number, line in enumerate(causes):
        lake.write(f"models/m/o{number}.sql", f"-- Orders.\n-- check: v > -9\n-- {line}\nfrom m.t")
    broken = lake.project.broken
    for number, cause in enumerate(causes.values()):
        assert str(broken[f"m.o{number}"]).startswith(f"models/m/o{number}.sql: line 3,")
        assert cause in str(broken[f"m.o{number}"]).partition("`: ")[2]


def test_the_checks_keep_their_names_in_the_ui(lake):
    def list_names(header):
        lake.write("models/m/o.sql", f"{header}\nfrom m.t")
        return {one.name for one in load_definitions().resolve_asset_graph().get(key("m.o")).check_keys}

    lake.ok("run")
    plain = list_names("")
    names = list_names("-- check: v > 0\n-- check: v < 0\n-- references: who m.people.name")
    assert len(names - plain) == 3
    assert list_names("-- references: who  m.people.name\n-- check: V<0\n-- check: v>0") == names


DESCRIBED = """-- Orders.
with doubled as (
    select *, v * 2 as twice -- Double.
    from m.t
)
select
    day, -- When.
    -- The rest.
    id,
    case when v > 0 then 1 -- Paid.
    end as sign,
    twice,
    v + 1 as v /* One more. */
from doubled
"""


def test_a_comment_describes_its_column_and_those_that_pass_it_on(lake):
    def describe(name):
        schema = load_definitions().resolve_asset_graph().get(key(name)).metadata["dagster/column_schema"]
        return [column.description.partition("From ")[0].strip() for column in schema.columns]

    lake.write("models/m/o.sql", DESCRIBED)
    lake.write("models/m/p.sql", "select day, a.twice as two, a.v / 2 as v from m.o a join m.t using (day)")
    lake.ok("run")
    assert describe("m.o") == ["When.", "", "", "Double.", "One more."]
    assert describe("m.p") == ["When.", "Double.", ""]
    lake.write("models/m/o.sql", DESCRIBED.replace("Double", "Twofold"))
    assert describe("m.p")[1] == "Twofold."
    assert "Nothing to do" in lake.ok("run", "--dry-run").out

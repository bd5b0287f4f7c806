"""Variables, macros and subfolders in the models folder."""

import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pytest

from daylake.orchestration.location import Location
from daylake.project.models.files import find_models
from daylake.settings.listing import render_toml

DOLLARS = "{% macro dollars(column) %}\n-- In dollars.\n({{ column }}\n / 100)\n{% endmacro %}"
TEXTS = [
    "it's",
    "a\\",
    "\\'; --",
    "$x $first_day $$",
    "{{ f() }}",
    "a\nb\r\u2028",
    "/*/ */",
    '"é"',
    "null",
    "",
]


def write(lake, settings="", macros="", **models):
    lake.write("daylake.toml", settings)
    lake.write("macros/all.sql", macros)
    for name, sql in models.items():
        lake.write(f"models/m/{name}.sql", sql)


def expand(lake, name="m.a"):
    found = find_models(lake.project.settings)
    assert not found.broken
    return found.models[name].declared


def list_broken(lake):
    return {name: str(broken) for name, broken in lake.project.broken.items()}


def list_rebuilt(lake):
    before = lake.versions("m")
    lake.ok("run")
    return [name for name, version in lake.versions("m").items() if version != before[name]]


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("7", 7),
        ("-7", -7),
        ("0.1", Decimal("0.1")),
        ("-12345678901234567890.123", Decimal("-12345678901234567890.123")),
        ("1e-7", Decimal("0.0000001")),
        ("1e300", 1e300),
        ("-inf", float("-inf")),
        ("true", True),
        ("2024-02-29", date(2024, 2, 29)),
        ("2024-02-29T01:02:03.5", datetime(2024, 2, 29, 1, 2, 3, 500000)),
        ("2024-02-29T09:00:00+09:00", datetime(2024, 2, 29, tzinfo=UTC)),
        ("[1, -2]", [1, -2]),
        ("[]", []),
        ("[2024-01-01]", [date(2024, 1, 1)]),
    ],
)
def test_a_variable_has_the_type_that_the_file_gives_it(lake, written, value):
    write(lake, f"vars.x = {written}", a="select $x as v")
    (found,) = duckdb.sql(expand(lake)).to_arrow_table()["v"].to_pylist()
    assert (type(found), found) == (type(value), value)


def test_text_is_never_sql(lake):
    settings = "".join(f"vars.t{n} = {render_toml(text)}\n" for n, text in enumerate(TEXTS))
    each = ", ".join(f"$t{n}" for n in range(len(TEXTS)))
    macros = "{% macro all() %}$all{% endmacro %}"
    sql = f"select [{each}] as v, {{{{ all() }}}} as w, 1-$n as n, $t0 in $all as found"
    write(lake, f"{settings}vars.all = {render_toml(TEXTS)}\nvars.n = -2", macros, a=sql)
    lake.ok("run")
    assert lake.rows("select unnest(v), unnest(w), n, found from m.a") == [(t, t, 3, True) for t in TEXTS]


@pytest.mark.parametrize("key", ["$n", "($n)", "$t, $n"])
def test_a_variable_is_neither_a_name_nor_a_position(lake, key):
    grouped = f"select count(*) as n from range(3) group by {key}"
    write(lake, 'vars = { n = 1, t = "s" }', a=grouped, b="with s as (select 1 as v) select * from $t")
    assert "models/m/b.sql" in lake.fails("run")
    assert lake.one("from m.a") == 3


@pytest.mark.parametrize("header", ["-- check: v <> $x\n", "/* Costs $much.\n * check: v <> $x */\n"])
def test_a_header_expression_takes_variables(lake, header):
    write(lake, 'vars.x = "*/\\n"', a=f"{header}select 1 as v")
    assert expand(lake) == header.replace("$x", "('' || chr(42) || '/' || chr(10) || '')") + "select 1 as v"


def test_a_window_is_proved_through_a_variable(lake):
    lake.write("in/a.csv", "ticker,date,open\nA,2024-01-02,1\n")
    total = "sum(open) over (order by date range interval $n days preceding)"
    write(lake, 'stocks.source = "in"\nvars.n = 6', a=f"select date, {total} as v from stocks.silver")
    assert [source.before for source in lake.project.graph.tables["m.a"].inputs] == [6]


def test_sql_with_no_macro_is_unchanged_and_needs_no_jinja(lake, monkeypatch):
    sql = """-- Costs $x, {{ f() }}.
        select {'a': {'b': 1}} as s, map {{'k': 1}: 2} as m, '$x {{ f() }}' as "$x {{ f() }}", 1 as a$x,
        $q$ $x {{ $q$ as t, e'\\' $x' as u, $first_day::date as first /* {% $x */"""
    write(lake, "vars.x = 1", "{% broken", a=sql)
    monkeypatch.setitem(sys.modules, "daylake.project.models.macros", None)
    assert expand(lake) == sql


@pytest.mark.parametrize(
    ("written", "given", "literal"),
    [
        ("0.5", "2", "2.0"),
        ("1", "-2", "(-2)"),
        ('"a"', "007", "('007')"),
        ('"a"', '["b"]', """('["b"]')"""),
        ("true", "false", "False"),
        ("2024-01-01", "2025-02-03", "date '2025-02-03'"),
        ("[1, 0.5]", "[3]", "[3.0]"),
    ],
)
def test_the_environment_overrides_a_variable_in_its_type(lake, written, given, literal):
    write(lake, f"vars.my_x = {written}", a="select $my_x")
    lake.set(vars__my_x=given)
    assert expand(lake) == f"select {literal}"


@pytest.mark.parametrize(
    ("settings", "given", "said"),
    [
        ("vars.x = 1", "1.5", "DAYLAKE_VARS__X must be"),
        ("vars.x = 1", "1; drop", "DAYLAKE_VARS__X must be"),
        ("vars.x = [1]", '["a"]', "DAYLAKE_VARS__X must be"),
        ("vars.x = 2024-01-01T00:00:00Z", "2024-01-01T00:00:00", "DAYLAKE_VARS__X must be"),
        ("vars.y = 1", "1", "Set x under [vars]"),
        ("vars.x.y = 1", "", "vars.x: use text"),
        ("vars.first_day = 1", "", "vars.first_day: a name"),
    ],
)
def test_a_wrong_variable_is_refused(lake, settings, given, said):
    write(lake, settings, a="select 1 as v")
    lake.set(vars__x=given)
    assert said in lake.fails("run")


def test_a_pipelines_schema_has_its_plain_settings(lake):
    write(lake, 'vars.hosts = 1\nikyu = { hosts = ["a.jp"], session_gap_seconds = 60 }')
    lake.write("models/ikyu/a.sql", "select $session_gap_seconds, $hosts, $start")
    assert duckdb.sql(expand(lake, "ikyu.a")).fetchall() == [(60, ["a.jp"], None)]


@pytest.mark.parametrize(
    "name", ["ikyu.masking_key", "ikyu.database", "ikyu.logs", "reports.url", "alerts.webhook"]
)
def test_a_secret_or_a_url_is_no_variable(lake, name):
    schema, setting = name.split(".")
    write(lake, 'ikyu.masking_key = "a long and secret key"\nreports.url = "https://example.com"')
    lake.write(f"models/{schema}/a.sql", f"select ${setting}")
    assert f"${setting} is not a variable" in find_models(lake.project.settings).broken[f"{schema}.a"].cause


def test_a_change_makes_stale_only_the_models_whose_sql_changes(lake):
    macros = DOLLARS + "{% macro fee(column) %}{{ share() }} * {{ dollars(column) }}{% endmacro %}"
    models = {"a": "select {{ fee(300) }} as v", "b": "select {{ dollars(50) }} as v", "c": "select $n as v"}
    write(lake, "vars = { rate = 0.5, n = 1 }", macros, **models)
    lake.write("macros/more/share.sql", "{% macro share() %}$rate{% endmacro %}")
    lake.ok("run")
    lake.set(vars__rate="2")
    assert list_rebuilt(lake) == ["m.a"]
    lake.write("macros/all.sql", macros.replace("In dollars.", "Not in cents.\n"))
    assert "Nothing to do" in lake.ok("run", "--dry-run").out
    outline = Location(lake.project).outline
    lake.write("macros/all.sql", macros.replace("100", "10"))
    assert Location(lake.project).outline != outline
    assert list_rebuilt(lake) == ["m.a", "m.b"]
    assert lake.dump("m") == {"m.a": [(60,)], "m.b": [(5,)], "m.c": [(1,)]}


def test_a_macros_output_joins_its_neighbours_as_written(lake):
    macros = "{% macro same(x) %} {{ x }} {% endmacro %}{% macro lines() %}'a''\n  b' -- Two.{% endmacro %}"
    sql = """select 1-{{ same(-2) }} as a_{{ same('b') }}, {{ lines() }} as t, {{ same("'}}'") }} as u,
        {{ same({'k': {'j': '$x'}}.k.j) }} as x"""
    write(lake, "vars.x = 5", macros, a=sql)
    assert duckdb.sql(f"select a_b, t, u, x from ({expand(lake)})").fetchall() == [(3, "a'\n  b", "}}", 5)]


@pytest.mark.parametrize(
    ("call", "body", "said"),
    [
        ("$rat", "", "line 2: $rat is not a variable; did you mean $rate?"),
        ("{{ f() }}", "$rat", "line 2: macros/bad.sql, line 3: $rat is not a variable; did you mean $rate?"),
        ("{{ dolars(1) }}", "", "line 2: 'dolars' is undefined; did you mean dollars?"),
        ("{{ dollars() }}", "", "line 2: macros/all.sql, line 3: parameter 'column' was not provided"),
        ("{{ dollars($rate) }}", "", "in quotes, as '$name'"),
        ("{{ dollars(1)", "", "line 2: "),
        ("{% if 1 %}", "", "line 2: `{% ... %}` belongs in a macro"),
        ("{{ f() }}", "{{ nope }}", "line 2: macros/bad.sql, line 3: 'nope' is undefined"),
        ("{{ f() }}", "{% if %}", "line 2: macros/bad.sql, line 3: Expected an expression"),
        ("{{ f() }}", "{{ 1 / 0 }}", "macros/bad.sql, line 3: division by zero"),
        ("{{ f() }}", "{{ ''.__class__ }}", "macros/bad.sql, line 3: access to attribute '__class__'"),
        ("{{ f() }}", "{{ [1, 2] | random }}", "No filter named 'random'"),
        ("{{ f() }}", "{{ f() }}", "macros/bad.sql, line 3: macros call each other more than 50 deep"),
        ("{{ f() }}", "{{ 'x' * 2000000 }}", "larger than the limit"),
        ("{{ f() }}", "{% for _ in range(2000) %}{{ 'x' * 1000 }}{% endfor %}", "larger than the limit"),
        (
            "{{ f() }}",
            "{% for _ in range(999) %}{% for _ in range(999) %}{% endfor %}{% endfor %}",
            "100,000",
        ),
        ("{{ f() }}", "'open", "not closed"),
        ("{{ f() }}", "1 /* open", "not closed"),
        ("{{ f() }}", "{% endmacro %}{% macro f() %}", "both define the macro f"),
        ("{{ dollars(\n1) }} + {{ dollars(2) }} as v,\n) x", "", "on line 4"),
    ],
)
def test_an_error_names_its_place_and_breaks_no_other_model(lake, call, body, said):
    write(lake, "vars.rate = 1", DOLLARS, a=f"select\n{call}", b="select {{ dollars(1) }} as v")
    lake.write("macros/bad.sql", f"\n{{% macro f() %}}\n{body}\n{{% endmacro %}}")
    ((name, message),) = list_broken(lake).items()
    assert name == "m.a"
    assert message.startswith("models/m/a.sql: ")
    assert said in message


@pytest.mark.parametrize(("limit", "said"), [("$limit", "small"), ("$limt", "did you mean $limit?")])
def test_an_audit_takes_variables_and_macros(lake, limit, said):
    write(lake, "vars.limit = 2", DOLLARS, a="select 300 as v")
    lake.write("models/m/audits/small.sql", "from m.a where {{ dollars('v') }} > " + limit)
    assert said in lake.fails("run")
    assert not lake.project.store.has_table("m.a") or lake.rows("from m.a") == []


def test_subfolders_only_sort_files(lake):
    write(lake, a="select 1 as v")
    lake.ok("run")
    (lake.folder / "models/m/a.sql").rename(lake.write("models/m/x/y/a.sql", ""))
    assert "Nothing to do" in lake.ok("run", "--dry-run").out
    lake.write("models/m/x/_step.py", "STEP = 2")
    python = "import daylake\nfrom ._step import STEP\n@daylake.table(inputs={'a': 'm.a'})\ndef b(a): return a + STEP"
    lake.write("models/m/x/more.py", python)
    lake.write("models/m/tests/conftest.py", "import daylake; 1 / 0")
    lake.write("models/m/x/audits/deep/positive.sql", "from m.a where v < 0")
    lake.ok("run")
    assert lake.dump("m") == {"m.a": [(1,)], "m.b": [(3,)]}
    assert [audit.name for audit in lake.project.graph.tables["m.a"].audits] == ["positive"]


def test_two_files_of_one_name_break_only_that_table(lake):
    write(
        lake, **{"x/a": "select $nope", "y/a": "select 2 as v", "b": "select 3 as v", "tests/b": "select 4"}
    )
    broken = list_broken(lake)
    assert sorted(broken) == ["m.a", "m.tests_b"]
    assert broken["m.a"] == "models/m/y/a.sql: models/m/x/a.sql declares m.a too."


@pytest.mark.parametrize("spare", ["old/my_model", "a/b/my_model", "my-model", "My Model"])
@pytest.mark.parametrize("sql", ["select 2 as v", "selec"])
def test_a_spare_or_misnamed_file_leaves_the_valid_model_alone(lake, spare, sql):
    write(lake, **{"my_model": "select 1 as v", spare: sql, "reader": "from m.my_model"})
    assert f"models/m/{spare}.sql" in lake.fails("run")
    assert lake.rows("from m.reader") == [(1,)]


def test_audits_of_one_name_each_guard_their_table(lake):
    write(lake, free="select 1 as v", **dict.fromkeys("abc", "select 1 as v"))
    for name in "abc":
        lake.write(f"models/m/{name}/audits/same.sql", f"from m.{name}")
    assert "declares m.same too" in lake.fails("run")
    assert [name for name, version in lake.versions("m").items() if version is not None] == ["m.free"]


@pytest.mark.parametrize("header", ["-- check: {}\n", "/*\n * check: {} */\n"])
def test_a_check_follows_its_variables(lake, header):
    check = header.format("{{ dollars('v') }} < $limit and t = $t")
    sql = f"{check}select\n  {{{{ dollars(30000) }}}} as v,  -- Costs $limit.\n  $t as t"
    write(lake, f"vars.limit = 4\nvars.t = {render_toml(''.join(TEXTS))}", DOLLARS, a=sql)
    lake.ok("run")
    assert lake.project.graph.tables["m.a"].columns[0].description == "Costs $limit."
    lake.set(vars__limit=3)
    assert "m.a" in lake.fails("run")

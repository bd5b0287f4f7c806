"""What is kept between runs of the models and their sources changes no result."""

import shutil

import pytest

from daylake.project.models import analyses, sql_models

SOURCE = 'import daylake\nt = daylake.file_source("in", day="day", types={"v": "bigint"})\n'
FILES = {
    "in/a.csv": "day,id,v\n2024-01-01,a,1\n2024-01-02,b,2\n",
    "models/m/sources.py": SOURCE,
    "models/m/one.sql": "-- All rows.\n-- key: id\nselect * from m.t where v > 0",
    "models/m/two.sql": """select day, id, sum(v) over (
        order by day range between interval 2 days preceding and current row) as v from m.one""",
    "models/m/ids.sql": "select distinct id, today() as seen from m.two",
    "models/m/audits/small.sql": "select day, v from m.two where v > 100",
}
LOADED = (
    "import sys; from daylake.cli.main import app; app(['run'], standalone_mode=False); "
    "print('loaded:', *sorted({'sqlglot', 'duckdb', 'pyarrow', 'pandas', 'rich'} & sys.modules.keys()))"
)


@pytest.fixture
def built(lake):
    for name, text in FILES.items():
        lake.write(name, text)
    lake.ok("run")
    return lake


@pytest.fixture
def analysed(built, monkeypatch):
    """The names of the models that are analysed from here on."""
    names, declare = [], sql_models.declare_sql_model
    monkeypatch.setattr(
        sql_models, "declare_sql_model", lambda name, *more: names.append(name) or declare(name, *more)
    )
    return names


def resolve(lake):
    project = lake.project
    return [vars(table) for table in project.graph.tables.values()], project.broken


def resolve_afresh(lake):
    shutil.rmtree(lake.home / "cache")
    return resolve(lake)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("models/m/one.sql", "-- Other words.\n-- key: id\nselect * from m.t where v > 0"),
        ("models/m/one.sql", "select day, id, v::double as v from m.t"),
        ("models/m/one.sql", "select day, id from m.t"),
        ("models/m/one.sql", "-- day: none\nselect * from m.t"),
        ("models/m/one.sql", "select * from m.absent"),
        ("models/m/sources.py", SOURCE.replace("types=", 'personal="id", types=')),
        ("models/m/audits/small.sql", "select v from m.two where v > 100"),
        ("models/m/audits/small.sql", "select absent from m.two"),
        ("in/b.csv", "day,id,v,more\n2024-01-03,c,3,x\n"),
    ],
)
def test_a_change_gives_the_tables_that_an_empty_cache_gives(built, name, text):
    before = resolve(built)
    built.write(name, text)
    built.call("run")
    assert before != resolve(built) == resolve_afresh(built)


def test_a_kept_table_equals_the_one_that_was_analysed(built):
    tables = built.project.graph.tables
    two, cache = tables["m.two"], analyses.Analyses(built.project.setup)
    with cache:
        inputs = {"m.one": tables["m.one"]}
        file = sql_models.SqlFile(two.model_file, two.sql)
        direct = sql_models.declare_sql_model("m.two", file, inputs, cache._bind(inputs), "UTC")
    assert vars(cache.declare_model("m.two", two.model_file, two.sql, inputs, "UTC")) == vars(direct)


def test_an_edit_that_keeps_the_columns_analyses_only_its_model(built, analysed):
    built.write("models/m/one.sql", FILES["models/m/one.sql"].replace("> 0", "> 1"))
    built.ok("run")
    assert (analysed, built.rows("select id from m.ids")) == (["m.one"], [("b",)])


def test_another_release_analyses_every_model_again(built, analysed, monkeypatch):
    monkeypatch.setattr(analyses, "fingerprint_release", lambda: "another")
    resolve(built)
    assert analysed == ["m.one", "m.two", "m.ids"]


@pytest.mark.parametrize(
    "damage", [lambda text: text[:99], lambda text: "[]", lambda text: text.replace("long", "date")]
)
def test_a_damaged_cache_changes_nothing(built, damage):
    before, file = resolve(built), built.home / "cache" / "models.json"
    file.write_text(damage(file.read_text()))
    assert resolve(built) == before


def test_the_cache_does_not_grow_with_edits(built, monkeypatch):
    monkeypatch.setattr(analyses, "SPARE_ENTRIES", 2)
    sizes = []
    for number in range(6):
        built.write("models/m/ids.sql", f"select {number} as n")
        resolve(built)
        sizes.append((built.home / "cache" / "models.json").stat().st_size)
    assert sizes[2] == sizes[-1]


def test_resolving_makes_no_home(lake):
    lake.write("models/m/one.sql", "select 1 as n")
    resolve(lake)
    assert not lake.home.exists()


def test_a_run_with_nothing_to_do_loads_no_engine_or_parser(lake):
    for name, text in FILES.items():
        lake.write(name, text.replace("today()", "1"))
    for number in range(25):
        lake.write(f"models/m/more_{number}.sql", "select id from m.t")
    lake.ok("run")
    assert lake.execute("python", "-c", LOADED).splitlines()[-1] == "loaded:"


def test_python_runs_once_in_a_run_that_changes_columns(built):
    built.write("models/m/sources.py", SOURCE + "with open('ran', 'a') as file: file.write('x')")
    built.write("in/b.csv", "day,id,v,more\n2024-01-03,c,3,x\n")
    built.ok("run")
    assert (built.folder / "ran").read_text() == "x"


def test_an_unchanged_source_is_read_again_when_its_table_has_gone(built):
    shutil.rmtree(built.home / "tables" / "m" / "landed_t")
    built.ok("run")
    assert built.one("select count(*) from m.landed_t") == 2

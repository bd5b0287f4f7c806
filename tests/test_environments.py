"""An environment holds what differs from production, follows it, and never changes it."""

import hashlib
import json
import os
import random
import shutil
import sqlite3
import time
from collections import Counter
from contextlib import closing

import pytest

from tests.support.leaks import find_leaks
from tests.support.site import Booking, Event, at, key, use_site
from tests.support.webserver import serve, wait_for
from tests.support.workspace import PATIENCE, Workspace

SOURCE = "import daylake\nt = daylake.file_source('in', day='day', types={'v': 'bigint'})"
EXPORT = 'exports.bi = {url = "sqlite:///bi.db", tables = ["m.total"]}'


@pytest.fixture
def shop(lake):
    lake.write("daylake.toml", EXPORT)
    lake.write("in/a.csv", "day,id,v\n2024-01-01,1,10\n2024-01-02,2,20\n")
    lake.write("models/m/s.py", SOURCE)
    lake.write("models/m/net.sql", "-- key: id\nselect day, id, v from m.t")
    lake.write("models/m/total.sql", "select sum(v) as v from m.net")
    lake.ok("run")


def cap(lake, limit=17):
    lake.write("models/m/net.sql", f"-- key: id\nselect day, id, least(v, {limit}) as v from m.t")


def read(lake, sql, env="trial"):
    return [
        tuple(row.values()) for row in json.loads(lake.ok("query", sql, "--env", env, "--format", "json").out)
    ]


def list_held(lake, env="trial"):
    return lake.project.in_environment(env).store.list_own_tables()


def read_export():
    with closing(sqlite3.connect("bi.db")) as database:
        return database.execute("select v from m_total").fetchall()


def digest_production(lake):
    files = [path for path in [*lake.home.rglob("*"), lake.folder / "bi.db"] if path.is_file()]
    return {
        path: hashlib.sha256(path.read_bytes()).digest()
        for path in files
        if not {"envs", "cache"} & set(path.relative_to(lake.folder).parts)
    }


def test_it_holds_only_what_differs_and_exports_nothing(lake, shop):
    cap(lake)
    before = digest_production(lake)
    lake.ok("run", "--env", "trial")
    assert read(lake, "from m.total") == [(27,)]
    assert list_held(lake) == ["m.net", "m.total"]
    assert digest_production(lake) == before
    assert "The environment trial holds m.net, m.total." in lake.ok("status").out


def test_it_follows_the_new_days_of_production(lake, shop):
    original = (lake.folder / "models/m/net.sql").read_text()
    lake.write("in/b.csv", "day,id,v\n2024-01-03,3,30\n")
    cap(lake)
    lake.ok("run", "--env", "trial")
    lake.write("models/m/net.sql", original)
    lake.write("in/c.csv", "day,id,v\n2024-01-04,4,1\n")
    lake.ok("run")
    cap(lake)
    lake.ok("run", "--env", "trial")
    assert (read(lake, "from m.total"), lake.one("from m.total")) == ([(45,)], 61)
    assert list_held(lake) == ["m.net", "m.total"]


def test_it_lets_go_of_the_tables_that_production_has_adopted(lake, shop):
    cap(lake)
    lake.ok("run", "--env", "trial")
    assert all(event.is_adopted for event in lake.apply() if event.name in ("m.net", "m.total"))
    lake.ok("run", "--env", "trial")
    assert (list_held(lake), read_export()) == ([], [(27,)])


def test_a_source_that_is_declared_otherwise_lands_there_alone(lake, shop):
    lake.write("models/m/s.py", SOURCE.replace("'v': 'bigint'", "'v': 'bigint', 'id': 'bigint'"))
    lake.ok("run", "--env", "trial")
    assert (read(lake, "select max(id) from m.net"), lake.one("select max(id) from m.net")) == ([(2,)], "2")


def test_a_function_that_has_landed_is_not_called(lake):
    call = "import daylake\n@daylake.source\ndef t():\n    open('calls', 'a').write('x')\n    yield {'v': 1}"
    lake.write("models/m/s.py", call)
    lake.ok("run")
    lake.ok("run", "--env", "trial")
    assert "was not called" in lake.ok("diff").out
    assert (lake.folder / "calls").read_text() == "x"


def test_a_mistyped_name_is_refused_and_so_is_work_on_production(lake, shop):
    assert "no environment tiral" in lake.fails("query", "from m.total", "--env", "tiral")
    assert "cannot name" in lake.fails("run", "--env", "../x")
    lake.set(env="trial")
    assert "works on production" in lake.fails("forget", "m", "--file", "a.csv")


def test_upkeep_removes_one_that_is_not_used(lake, shop):
    cap(lake)
    for name in ("old", "new"):
        lake.ok("run", "--env", name)
    os.utime(lake.home / "envs" / "old" / "used", (0, time.time() - 8 * 86_400))
    assert "Removed the environment old" in lake.ok("upkeep").out
    assert list(json.loads(lake.ok("status", "--format", "json").out)["environments"]) == ["new"]
    assert read(lake, "from m.total", "new") == [(27,)]


@pytest.mark.slow
def test_new_log_lines_are_masked_with_the_key_of_production_and_erasure_reaches_them(lake):
    use_site(lake, [Event(at("03-01 10:00"), "v", "u1")], [Booking("a", "u1", at("03-01 10:10"))])
    lake.ok("run", "ikyu")
    with (lake.folder / "logs" / "access.log").open("a") as log:
        log.write(Event(at("03-01 10:01"), "v", "u1").line())
    lake.ok("run", "--env", "trial")
    assert read(lake, "select page_views from ikyu.sessions") == [(2,)]
    assert lake.one("select page_views from ikyu.sessions") == 1
    assert "the environment trial" in lake.ok("erase", "u1").out
    assert not find_leaks(lake.home, [key("user", "u1")])


@pytest.mark.slow
def test_with_storage_it_writes_nothing_to_the_bucket(lake, aws):
    lake.set(storage="s3://lake/x")
    lake.write("in/a.csv", "day,id,v\n2023-01-01,1,10\n2024-01-02,2,20\n")
    lake.write("models/m/s.py", SOURCE)
    lake.write("models/m/net.sql", "-- key: id\nselect day, id, v from m.t")
    lake.ok("run")
    folder = lake.project.store.folder
    before = [folder.scan(name) for name in ("tables", "state", "staging")]
    lake.set(home="developer")
    cap(lake)
    lake.write("models/m/copy.sql", "select day, id, v from m.t")
    lake.ok("run", "--env", "trial")
    assert read(lake, "select v from m.net order by v") == [(10,), (17,)]
    assert "20 -> 17" in lake.ok("diff").out
    assert [folder.scan(name) for name in ("tables", "state", "staging")] == before
    assert all(event.is_adopted for event in lake.apply() if event.name == "m.net")
    assert lake.rows("select v from m.net order by v") == [(10,), (17,)]


@pytest.mark.slow
def test_the_ui_of_an_environment_builds_there_alone(lake, shop):
    cap(lake)
    before = digest_production(lake)
    lake.set(automation="on", sensor_seconds=1)
    with serve(lake, "daylake", "dev", "--env", "trial"):
        wait_for(lambda: read(lake, "from m.total") == [(27,)], "the sensor's run")
    assert digest_production(lake) == before


@pytest.mark.parametrize("is_copy", [False, True])
def test_an_export_refuses_another_lake_until_it_is_handed_over(lake, shop, is_copy):
    if is_copy:
        shutil.copytree(lake.home, "second")
    lake.set(home="second")
    cap(lake)
    assert "--take-exports" in lake.fails("run")
    assert read_export() == [(30,)]
    lake.ok("run", "--take-exports")
    assert read_export() == [(27,)]
    lake.set(home=lake.home)
    cap(lake, 5)
    assert "another lake" in lake.fails("run")


KILLED = """
import os, signal, sys
from daylake.cli.main import main
from daylake.storage.folders import Directory
from deltalake import DeltaTable
left = [int(sys.argv.pop(1))]
def count(owner, name):
    work = getattr(owner, name)
    def call(*given, **named):
        left[0] -= 1
        if left[0] < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        return work(*given, **named)
    setattr(owner, name, call)
for pair in [(Directory, "write"), (Directory, "take"), (DeltaTable, "create_write_transaction"), (os, "rmdir")]:
    count(*pair)
main()
"""
FORMS = {
    "net": [
        "-- key: id\nselect day, id, v from m.t",
        "-- key: id\nselect day, id, least(v, 5) as v from m.t",
        "-- key: id\nselect day, id, v, v * 2 as w from m.t where v > 2",
        "select day + 1 as day, id, v from m.t",
    ],
    "daily": [
        "select day, sum(v) as v from m.net group by day",
        "select day, count(*) as v from m.net group by day",
        "select date_trunc('month', day)::date as day, max(v) as v from m.net group by 1",
    ],
    "total": ["select sum(v) as v from m.daily", "select count(*) as v from m.daily"],
}


def dump(lake, *options):
    query = ("query", "--format", "json", *options)
    return {name: json.loads(lake.ok(*query, f"from m.{name} order by all").out) for name in ["t", *FORMS]}


def require_foretold(diff, before, after):
    tables = {table["table"]: table for table in diff["tables"]}
    for name, rows in after.items():
        old, table = before[name], tables.get(f"m.{name}")
        assert table or old == rows, name
        if table:
            common = set(rows[0]) & set(old[0]) if rows and old else set()
            was, now = (
                Counter(repr([row[one] for one in sorted(common)]) for row in side) for side in (old, rows)
            )
            assert (now - was).total() == table["added"] + table["changed"]
            assert (was - now).total() == table["removed"] + table["changed"]
            assert table["rows"] == {"before": len(old), "after": len(rows)}
            assert table["totals"]["v"]["after"] == sum(row["v"] or 0 for row in rows)
            days = {row.get("day") for row in [*old, *rows] if (row in old) != (row in rows)} - {None}
            assert table["columns"] or days == set(table["days"])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_any_order_of_edits_data_diffs_environments_and_kills(lake, shop, seed, tmp_path_factory):
    rng = random.Random(seed)
    for name, forms in FORMS.items():
        lake.write(f"models/m/{name}.sql", forms[0])
    lake.ok("run")
    for step in range(12):
        if rng.random() < 0.7:
            name = rng.choice(list(FORMS))
            lake.write(f"models/m/{name}.sql", rng.choice(FORMS[name]))
        if rng.random() < 0.4:
            file, days = (
                rng.randrange(3),
                [f"2024-0{rng.randint(1, 3)}-0{rng.randint(1, 4)}" for _ in range(3)],
            )
            rows = "".join(f"{day},{file}-{at},{rng.randrange(10)}\n" for at, day in enumerate(days))
            lake.write(f"in/{file}.csv", f"day,id,v\n{rows}")
        before, published = digest_production(lake), dump(lake)
        env = ["--env", rng.choice("ab")]
        if rng.random() < 0.4:
            command = rng.choice([["diff"], ["run", *env]])
            lake.spawn("python", "-c", KILLED, rng.randrange(16), *command).communicate(timeout=PATIENCE)
        lake.ok("run", *env)
        trial, diff = dump(lake, *env), json.loads(lake.ok("diff", "--format", "json").out)
        assert digest_production(lake) == before
        if rng.random() < 0.6 or step == 11:
            if rng.random() < 0.3:
                lake.spawn("python", "-c", KILLED, rng.randrange(10), "run").communicate(timeout=PATIENCE)
            lake.ok("run")
            assert dump(lake) == trial
            require_foretold(diff, published, trial)
    with Workspace(tmp_path_factory.mktemp("fresh")) as fresh:
        for folder in ("in", "models"):
            shutil.copytree(lake.folder / folder, folder)
        fresh.ok("run")
        assert dump(fresh) == trial

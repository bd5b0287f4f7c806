import json
import os
import random
import shutil
from datetime import date
from pathlib import Path

import dagster as dg
import psycopg
import pytest
from dagster._core.scheduler.instigation import InstigatorType, TickData, TickStatus
from deltalake import DeltaTable

from tests.support.leaks import find_leaks
from tests.support.release import unpack_release
from tests.support.site import TOTALS, Booking, Event, at, key, use_site

USER, PLACE = "user-8472-x", "Neverland"
EVENTS = [
    Event(at("03-01 10:00"), "v", USER, "/hotels/h1"),
    Event(at("03-01 10:00"), "w", "other"),
    Event(at("03-09 10:00"), "v", USER),
]
BOOKINGS = [Booking("a", USER, at("03-01 10:10"), 500), Booking("b", "other", at("03-01 10:10"), 7)]
USERS = [
    {"user_id": USER, "prefecture": PLACE, "birth_date": date(1984, 7, 23)},
    {"user_id": "other", "prefecture": "京都府"},
]
DWH = "select session_id is null, user_key, prefecture, page_views, revenue from ikyu.dwh order by all"
AFTER = [
    (False, key("user", "other"), "京都府", 1, 7),
    (True, None, None, 0, 500),
]


@pytest.mark.slow
def test_an_erased_person_is_nowhere_and_does_not_come_back(lake, postgres):
    use_site(lake, EVENTS, BOOKINGS, users=USERS)
    lake.set(ikyu__warehouse=postgres)
    lake.ok("run", "reports")
    lake.ok("run", "ikyu", "--from", "2021-03-01", "--to", "2021-03-02")
    traces = [USER, key("user", USER), PLACE]
    assert len({secret for secret, _ in find_leaks(lake.home, traces)}) == 2

    (lake.folder / "site.db").rename("away.db")
    receipt = lake.ok("erase", USER).out
    assert (
        "ikyu.dwh: 2 rows" in receipt and "ikyu.landed_users: 1 rows" in receipt and "What remains" in receipt
    )
    assert find_leaks(lake.home, traces, receipt) == [] and lake.rows(DWH) == AFTER
    with psycopg.connect(postgres) as connection:
        assert connection.execute("select count(user_key), sum(revenue) from dwh").fetchone() == (1, 507)

    use_site(lake, EVENTS, BOOKINGS, users=USERS)
    lake.write("logs/new.log", Event(at("03-09 10:01"), "v", USER).line())
    lake.ok("run", "ikyu", "--from", "2021-03-01")
    assert find_leaks(lake.home, traces) == [] and lake.rows(TOTALS) == [(1, 2, 507)]
    assert lake.rows("from ikyu.rejected") == []
    assert "no longer kept" in lake.fails("rollback", "ikyu.landed_users", 1)


def test_a_person_can_be_erased_before_their_rows_arrive(lake):
    use_site(lake, EVENTS, BOOKINGS, users=USERS)
    assert "No row had this id" in lake.ok("erase", USER).out
    lake.build("ikyu")
    assert lake.rows(DWH) == AFTER


@pytest.mark.slow
def test_an_erasure_that_cannot_reach_a_warehouse_says_so(lake, postgres):
    use_site(lake, EVENTS, BOOKINGS, users=USERS)
    lake.set(ikyu__warehouse=postgres)
    lake.ok("run", "ikyu")
    with psycopg.connect(postgres) as connection:
        connection.execute("alter table dwh add constraint known check (user_key is not null)")
    assert "The erasure is not finished" in lake.fails("erase", USER)


PLACES = "select user_key, prefecture from ikyu.users"
TRACES = [key("user", USER), PLACE, "1984-07"]
KILL_POINTS = 60
"""About as many changes to files as one run of the model makes."""


def export(lake, url, tables, into=None):
    schema = f'into = "{into}"' if into else ""
    lake.write("daylake.toml", f'[exports.bi]\nurl = "{url}"\ntables = {json.dumps(tables)}\n{schema}')


def find_in_database(url):
    """The tables of a PostgreSQL database that hold a trace of the person."""
    listing = "select schemaname || '.' || tablename from pg_tables where schemaname !~ '^(pg_|information)'"
    with psycopg.connect(url) as connection:
        names = [name for (name,) in connection.execute(listing)]
        texts = {name: str(connection.execute(f"select t::text from {name} t").fetchall()) for name in names}
    return sorted(name for name, text in texts.items() if any(trace in text for trace in TRACES))


def find_in_home(lake):
    return find_leaks(lake.home, TRACES) + list(lake.home.rglob("*1984-07*"))


@pytest.fixture
def site(lake):
    use_site(lake, EVENTS[:2], BOOKINGS, users=USERS)
    return lake.write("models/m/a.sql", PLACES)


@pytest.mark.parametrize("keeps_copies", [True, False], ids=["recorded", "by an earlier release"])
@pytest.mark.slow
def test_former_exports_are_emptied(lake, site, postgres, keeps_copies):
    with psycopg.connect(postgres) as connection:
        connection.execute("create schema other")
    export(lake, postgres, ["m.a", "ikyu.users"])
    lake.ok("run")
    if not keeps_copies:
        shutil.rmtree(lake.home / "state/copies")
    site.rename(site.with_name("b.sql"))
    export(lake, postgres, ["ikyu.users"], "other")
    lake.ok("run")
    assert find_in_database(postgres) == ["other.ikyu_users", "public.ikyu_users", "public.m_a"]
    assert "the former copy m_a, which is now empty" in lake.ok("erase", USER).out
    assert find_in_database(postgres) == []
    with psycopg.connect(postgres) as connection:
        assert connection.execute("select prefecture from other.ikyu_users").fetchall() == [("京都府",)]


@pytest.mark.slow
def test_a_former_copy_with_no_personal_column_keeps_its_rows(lake, site, postgres):
    site.write_text("select count(*) as people from ikyu.users")
    export(lake, postgres, ["m.a"])
    lake.ok("run")
    export(lake, postgres, ["ikyu.daily"])
    lake.ok("erase", USER)
    with psycopg.connect(postgres) as connection:
        assert connection.execute("select people from m_a").fetchall() == [(2,)]


@pytest.mark.slow
def test_the_receipt_names_a_copy_whose_server_has_left_the_settings(lake, site):
    export(lake, "sqlite:///bi.db", ["m.a"])
    lake.ok("run")
    lake.write("daylake.toml", "")
    assert "the former copy m_a of m.a in bi" in lake.ok("erase", USER).out.partition("What remains")[2]


@pytest.mark.slow
def test_a_former_warehouse_table_keeps_the_rows_that_daylake_did_not_load(lake, site, postgres):
    with psycopg.connect(postgres) as connection:
        connection.execute("create table dwh as select date '2001-01-01' as day")
    lake.set(ikyu__warehouse=postgres)
    lake.ok("run")
    lake.set(ikyu__warehouse_table="facts")
    lake.ok("erase", USER)
    with psycopg.connect(postgres) as connection:
        assert connection.execute("select day from dwh").fetchall() == [(date(2001, 1, 1),)]


@pytest.mark.slow
def test_old_versions_of_a_model_that_no_longer_reads_personal_data_go(lake, site):
    lake.write("models/n/other.sql", "select 1 as v")
    lake.ok("run")
    site.write_text("select 1 as v")
    lake.write("models/n/other.sql", "select 2 as v")
    lake.ok("run")
    lake.ok("erase", USER)
    assert find_in_home(lake) == [] and lake.rows("from m.a") == [(1,)]
    first = DeltaTable(lake.home / "tables/n/other", version=1)
    assert all(Path(file).exists() for file in first.file_uris()) and first.file_uris()


@pytest.mark.slow
def test_a_model_in_a_bucket_loses_its_history_and_goes_on(lake, site, aws):
    lake.set(storage="s3://lake/prefix")
    lake.ok("run")
    assert "the bucket keeps" in lake.ok("erase", USER).out
    site.write_text("select prefecture from ikyu.users")
    lake.ok("run")
    assert lake.rows("from m.a") == [("京都府",)]
    _, first = json.loads(lake.ok("history", "m.a", "--format", "json").out)
    assert first["cause"] == "its earlier history was removed"


@pytest.mark.slow
def test_what_killed_builds_of_any_name_left_goes(lake, site):
    lake.ok("run")
    for path in ("staging/m.gone/spill/x", "tables/m/unborn/p=1/x.parquet", "state/failures/.x.tmp"):
        lake.write(lake.home / path, PLACE)
    lake.ok("erase", USER)
    assert find_in_home(lake) == []


@pytest.fixture
def released(lake, tmp_path_factory):
    """Runs a command with the release that still quoted values in errors, and allowed personal days."""
    return unpack_release(tmp_path_factory.mktemp("release"), 2)


@pytest.mark.slow
def test_an_error_that_an_earlier_release_stored_loses_its_text(lake, site, released):
    site.write_text("select prefecture::int as code from ikyu.users where prefecture like 'N%'")
    with pytest.raises(AssertionError, match=PLACE):
        released("run")
    with dg.DagsterInstance.from_config(str(lake.home / "dagster")) as instance:
        skipped = TickData("id", "sensor", InstigatorType.SENSOR, TickStatus.SKIPPED, 1.0, skip_reason=PLACE)
        instance.create_tick(skipped)
    assert {"state", "dagster"} <= {part for _, where in find_in_home(lake) for part in where.split("/")}
    site.unlink()
    lake.ok("erase", USER)
    assert find_in_home(lake) == []
    with dg.DagsterInstance.from_config(str(lake.home / "dagster")) as instance:
        (failed,) = instance.get_run_ids(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))
        assert "was removed" in str(instance.all_logs(failed))


@pytest.mark.slow
@pytest.mark.parametrize("is_mended", [False, True])
def test_a_table_that_an_earlier_release_filed_by_birth_date_loses_it(
    lake, site, released, postgres, is_mended
):
    site.write_text(
        "-- day: birth_date\nselect user_key, birth_date from ikyu.users where birth_date is not null"
    )
    export(lake, postgres, ["m.a"])
    released("run")
    assert any("_delta_log" in str(leak) for leak in find_in_home(lake))
    if is_mended:
        site.write_text("-- day: none\nselect user_key, birth_date from ikyu.users")
        lake.ok("run")
    lake.ok("erase", USER)
    assert find_in_home(lake) == [] and find_in_database(postgres) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("ERASURE_SEEDS", 3))))
def test_after_any_renames_failures_kills_and_exports_the_person_is_nowhere(lake, site, postgres, seed):
    chance, model, is_exported, into = random.Random(seed), site, True, None
    with psycopg.connect(postgres) as connection:
        connection.execute("create schema one; create schema two")

    def configure():
        export(lake, postgres, ["ikyu.dwh", *([f"m.{model.stem}"] if is_exported else [])], into)

    configure()
    lake.ok("run")
    assert find_in_home(lake) and "public.m_a" in find_in_database(postgres)
    changes = ["rename", "fail", "impersonal", "toggle export", "move export", "rename"]
    for step, change in enumerate(chance.sample(changes, len(changes))):
        model.write_text(f"select *, {step} as step from ({PLACES})")
        if change == "rename":
            model = model.rename(model.with_name(f"t{step}.sql"))
        elif change == "fail":
            model.write_text(f"select prefecture::int as code from ({PLACES}) where prefecture like 'N%'")
        elif change == "impersonal":
            model.write_text(f"select {step} as step")
        elif change == "toggle export":
            is_exported = not is_exported
        else:
            into = chance.choice(["one", "two"])
        configure()
        if chance.random() < 0.5:
            lake.spawn(
                "python", "-m", "tests.support.crashing", chance.randint(1, KILL_POINTS), "run", "m"
            ).communicate()
        else:
            lake.call("run")
    model.write_text(PLACES)
    lake.ok("erase", USER)
    assert find_in_home(lake) == [] and find_in_database(postgres) == []
    lake.ok("run")
    assert lake.rows(f"select prefecture from m.{model.stem}") == [("京都府",)]

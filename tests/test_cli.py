import json
import re
import signal
import stat
import tomllib
from importlib.metadata import version

import pytest

from daylake.project.loading import find_settings_model
from ikyu_etl import generator
from tests.support.dagster import Daemon
from tests.support.http import serve_http
from tests.support.prices import JANUARY
from tests.support.webserver import wait_for
from tests.support.workspace import PATIENCE


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"stocks__sorce": "x"}, [], "Unknown setting stocks.sorce. Did you mean stocks.source?"),
        ({"hom": "x"}, [], "Did you mean home?"),
        ({"stocks": "x"}, [], "stocks"),
        ({"engine": "abacus"}, [], "Wrong setting engine"),
        ({"stocks__timezone": "Mars"}, [], "'Mars' is not a time zone"),
        ({"stocks__source": "nowhere"}, ["stocks"], "no such file or folder"),
        ({"stocks__source": "."}, ["stocks"], "has no files"),
        ({"stocks__source": "http://127.0.0.1/{ticker}"}, [], "set stocks.tickers"),
        ({}, ["stocks", "--from", "2023-02-02", "--to", "2023-02-01"], "reversed"),
        ({}, [], "No source is set"),
        ({"glue__input": "in"}, ["stocks"], "No source is set for stocks"),
        (
            {},
            ["stocks", "--sample", "--from", "1999-02-02", "--to", "1999-02-03"],
            "Its days are 2023-01-02 to 2023-12-29",
        ),
        ({}, ["stocks", "--from", "soon"], "YYYY-MM-DD"),
        ({}, ["bonds", "--sample"], "no pipeline 'bonds'"),
    ],
)
def test_a_mistake_gets_one_line(lake, settings, arguments, message):
    lake.set(**settings)
    error = lake.fails("run", *arguments)
    assert message in error and "\n" not in error


def test_the_environment_outranks_the_file(lake):
    lake.write("daylake.toml", '\ufeff[stocks]\r\nsource = "a"\r\ntimezone = "Asia/Tokyo"\r\n')
    lake.set(stocks__source="007")
    options = lake.project.settings.stocks
    assert (options.source, options.timezone) == ("007", "Asia/Tokyo")


@pytest.mark.parametrize(
    ("text", "message"), [("[stocks]\nsauce = 1", "stocks.sauce"), ("home =", "not valid TOML")]
)
def test_a_wrong_file_is_named(lake, text, message):
    lake.write("daylake.toml", text)
    assert message in lake.fails("status")


def test_init_gives_a_project_that_runs_and_passes_its_test(lake):
    lake.ok("init")
    assert lake.ok("test").out == "Tests: 1 passed, 0 failed.\n"
    lake.ok("run")
    assert lake.rows("select orders, revenue::double from shop.daily_revenue order by day") == [
        (2, 60.5),
        (1, 12),
        (2, 54.25),
    ]
    lake.ok("status", "--check")


def test_every_setting_that_init_suggests_exists(lake):
    lake.ok("init")
    switched_on = re.sub(r"(?m)^# (\w+ = |\[)", r"\1", (lake.folder / "daylake.toml").read_text())
    settings = find_settings_model().model_validate(tomllib.loads(switched_on))
    assert settings.stocks.source == "prices" and settings.keep_days == 7


@pytest.mark.parametrize("own", ["models/mine/a.sql", "data/orders.csv"])
def test_init_leaves_what_is_there(lake, own):
    path = lake.write(own, "select 1 as v")
    lake.ok("init")
    assert path.read_text() == "select 1 as v" and not (lake.folder / "models" / "shop").exists()
    assert "exists already" in lake.fails("init")


def test_the_version_is_that_of_the_package(lake):
    assert lake.ok("--version").out == f"daylake {version('daylake')}\n"


def test_a_home_from_a_newer_release_is_refused(lake):
    lake.write(".daylake/format", "99\n")
    assert "Upgrade daylake" in lake.fails("status")


@pytest.mark.parametrize(
    "sql",
    [
        "delete from stocks.gold",
        "select 1; select 2",
        "copy (select 1) to 'out.csv'",
        "select * from read_text('secret.txt')",
        "select * from stocks.nothing",
        "selec 1",
    ],
)
def test_a_query_can_only_read_the_tables(lake, sql):
    lake.write("secret.txt", "x")
    assert lake.fails("query", sql).count("Error:") >= 1
    assert not (lake.folder / "out.csv").exists()


def test_query_formats(lake):
    sql = """select '=1+1' as text, -1.50 as money, date '2021-01-02' as day,
        timestamptz '2021-01-02 09:00:00+09' as instant, 'nan'::double as nothing"""
    assert lake.ok("query", sql, "--format", "json").out == (
        '[{"text": "=1+1", "money": -1.50, "day": "2021-01-02", "instant": "2021-01-02T00:00:00Z", "nothing": null}]\n'
    )
    assert lake.ok("query", sql, "--format", "csv").out.splitlines()[1].startswith("'=1+1,-1.50,2021-01-02,")
    assert "\x1b" not in lake.ok("query", "select chr(27) || '[2J'").out


def test_status_tells_missing_from_stale(lake):
    lake.set(stocks__source="in")
    lake.write("in/A.csv", JANUARY + "2021-02-01,1,1\n2021-02-02,1,1\n")
    lake.ok("run", "stocks", "--to", "2021-01-31")
    assert re.search(r"stocks.silver +28 +2 +0 +3\n", lake.ok("status").out)
    lake.write("in/A.csv", JANUARY.replace("10.5", "10.75"))
    lake.ok("run", "stocks", "--from", "2021-02-01")
    status = lake.ok("status").out
    assert re.search(r"stocks.silver +56 +0 +1 +5\n", status) and re.search(
        r"stocks.gold +30 +0 +28 ", status
    )


def test_a_run_keeps_dagsters_debug_lines_off_the_terminal(lake):
    output = lake.execute("daylake", "run", "stocks", "--sample")
    assert "DEBUG" not in output and "Warning" not in output and len(output.splitlines()) < 30


def test_a_full_disk_while_the_sample_is_written_gives_a_message(lake, monkeypatch):
    # SQLite reports its page limit as it does a full disk.
    monkeypatch.setattr(generator, "SCHEMA", "pragma max_page_count = 8;" + generator.SCHEMA)
    assert "database or disk is full" in lake.fails("run", "ikyu", "--sample")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_a_signal_stops_the_whole_command_with_no_alert(lake, number):
    slow = "import daylake, pathlib, time\n@daylake.table(inputs={'gold': 'stocks.gold'})\ndef slow(gold):\n    pathlib.Path('began').touch()\n    time.sleep(3600)\n"
    lake.write("models/mine/slow.py", slow)
    lake.write("models/next/one.sql", "select count(*) as n from stocks.gold")
    posts = []
    with serve_http(lambda request: (posts.append(request.body()), request.answer(200))) as url:
        lake.set(stocks__source=lake.write("A.csv", JANUARY), alerts__webhook=url)
        process = lake.spawn("daylake", "run")
        wait_for((lake.folder / "began").exists, "the model")
        process.send_signal(number)
        output = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 128 + number and "Traceback" not in output and not posts
    runs = Daemon(lake).instance.get_runs()
    assert all(run.is_finished for run in runs) and "next_models" not in {run.job_name for run in runs}


def test_settings_are_found_from_a_subfolder_and_the_home_is_private(lake, monkeypatch):
    lake.write("models/.keep", "")
    lake.ok("init")
    lake.write("daylake.toml", 'stocks = { source = "in", end = 2021-01-06 }')
    monkeypatch.chdir(lake.write("in/A.csv", JANUARY).parent)
    assert "missing" in lake.fails("status", "--check")
    lake.ok("run")
    assert json.loads(lake.ok("status", "--check", "--format", "json").out)["ok"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (lake.home, lake.folder / "daylake.toml")] == [
        0o700,
        0o600,
    ]
    lake.write("in/B.csv", "Sorry, this service is down.\nTry again later.\n")
    assert "B.csv" in lake.fails("status", "--check")
    monkeypatch.chdir(lake.folder.parent)
    assert all(
        "--sample" in lake.fails(*command) for command in (["run"], ["erase", "u"], ["status", "--check"])
    )
    assert lake.ok(
        "--config", lake.folder, "query", "select count(*) from stocks.gold", "--format", "csv"
    ).out.endswith("\n1\n")

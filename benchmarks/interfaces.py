"""Each interface that users call, on the samples and at ten times their size, beside its floor."""

import os
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.ikyu import generate
from benchmarks.measure import BIN, Cost, daylake, measure, median, show, target
from daylake.tables.days import Window
from ikyu_etl.sample import DAYS, EVENTS
from tests.support.webserver import serve
from tests.support.workspace import OFFLINE, Workspace

QUERY = "select day, sum(revenue) from ikyu.daily group by day order by day"
FILES = "glob.glob('.daylake/**/ikyu/daily/*period=*/*.parquet', recursive=True)"


def python(folder: Path, code: str, env: dict[str, object] | None = None) -> Cost:
    return median(lambda _: measure([sys.executable, "-c", code], folder, env), 5)


def time_ticks_and_backfill(folder: Path, env: dict[str, object]) -> None:
    import dagster as dg

    from daylake.orchestration.definitions import load_code_location
    from daylake.orchestration.instance import find_dagster_home

    with (
        Workspace(folder) as lake,
        mock.patch.dict(os.environ, OFFLINE | {k: str(v) for k, v in env.items()}),
    ):
        definitions = load_code_location()
        with dg.DagsterInstance.from_config(str(find_dagster_home(lake.project))) as instance:
            for sensor in definitions.get_repository_def().sensor_defs:
                for _ in range(2):
                    started = time.perf_counter()
                    with dg.build_sensor_context(instance, definitions=definitions) as context:
                        sensor.evaluate_tick(context)
                show(f"a tick of {sensor.name}", Cost(time.perf_counter() - started))
        with serve(lake, "daylake", "dev") as server:
            started, week = time.perf_counter(), Window(DAYS.first, DAYS.first.replace(day=7))
            server.finish_backfill(server.backfill(["ikyu.access_log", "ikyu.warehouse_access_log"], week))
            show("a week's backfill from the UI", Cost(time.perf_counter() - started))


def time_commands(folder: Path, settings: dict[str, object]) -> Cost:
    call, env = partial(daylake, folder, **settings), {f"DAYLAKE_{k.upper()}": v for k, v in settings.items()}
    sample = () if settings else ("--sample",)
    first = show("daylake run, from an empty home", call("run", *sample))
    show("daylake run, with nothing to do", call("run", *sample))
    show("daylake status", call("status"))
    query = show("daylake query", median(lambda _: call("query", QUERY), 5))
    bare = QUERY.replace("ikyu.daily", "read_parquet({" + FILES + "})")
    floor = show(
        "... its floor: DuckDB on the files",
        python(folder, f'import duckdb, glob; duckdb.sql(f"{bare}").fetchall()'),
    )
    read = show("daylake.read", python(folder, "import daylake; daylake.read('ikyu.daily')", env))
    plain = show(
        "... its floor: pandas on the files",
        python(folder, f"import pandas, glob; pandas.read_parquet({FILES})"),
    )
    if not settings:
        target("seconds of query above its floor", query.seconds - floor.seconds, at_most=0.15)
        target("seconds of read above its floor", read.seconds - plain.seconds, at_most=0.15)
    # The command makes no Dagster instance, and this one should start out knowing what is built.
    report = "from daylake.orchestration.sync import report_to_instance as report; "
    report += "from daylake.project.loading import load_project; report(load_project())"
    show("telling a new Dagster instance of the lake", measure([sys.executable, "-c", report], folder, env))
    selection = ["--select", "group:ikyu", "--partition-range", f"{DAYS.first}...{DAYS.last}"]
    command = [BIN / "dagster", "asset", "materialize", "-m", "daylake.definitions", *selection]
    show(
        "dagster asset materialize, ikyu's 72 days",
        measure(
            command,
            folder,
            env | {"DAGSTER_HOME": folder / ".daylake" / ("" if settings else "sample") / "dagster"},
        ),
    )
    time_ticks_and_backfill(folder, env)
    show("daylake erase", call("erase", "u7", *sample))
    return first


def run(folder: Path, seed: int) -> None:
    target("daylake --help, seconds", median(lambda _: daylake(folder, "--help")).seconds, at_most=0.3)
    floor = show("import dagster", python(folder, "import dagster"))
    loading = show("loading the definitions", python(folder, "import daylake.definitions"))
    target("loading over importing Dagster", loading.seconds / floor.seconds, at_most=1.5)
    for number in range(50):
        model = folder / "modelled" / "models" / "mine" / f"m{number}.sql"
        model.parent.mkdir(parents=True, exist_ok=True)
        model.write_text(
            f"select ticker, date, open * {number} as x from stocks.silver where open > {number}"
        )
    modelled = show("... with 50 row-wise models", python(folder / "modelled", "import daylake.definitions"))
    target("seconds that 50 models add", modelled.seconds - loading.seconds, at_most=0.5)
    print("  On the samples:")
    first = time_commands(folder / "sample", {})
    target("every sample from an empty home, seconds", first.seconds, at_most=30)
    print("  With ten times the events:")
    time_commands(folder / "large", generate(folder / "large", 10 * EVENTS, len(DAYS), seed))

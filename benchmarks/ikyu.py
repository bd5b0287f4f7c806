"""Log events to the DWH beside a Polars and a DuckDB script, and one more day on top."""

import shutil
from datetime import timedelta
from pathlib import Path

import duckdb

from benchmarks.environments import find_program
from benchmarks.measure import PEERS, Cost, daylake, measure, show, target
from daylake.tables import Window
from ikyu_etl.generator import Site
from ikyu_etl.sample import DAYS, locate

SALES = "select sum(bookings), sum(revenue)::bigint from read_parquet(?)"
COMBINED = """
    select format(
        '{} - {} [{} +0900] "GET {} HTTP/1.1" {} 512 "{}" "{}"', ip, coalesce(user_id, '-'),
        strftime(time[:19]::timestamp, '%d/%b/%Y:%H:%M:%S'), path, status,
        if(referrer = '', '-', referrer), user_agent
    )
    from read_ndjson($path, ignore_errors = true, columns = {
        time: text, user_id: text, path: text, referrer: text, user_agent: text, ip: text, status: text
    })
    where status is not null
"""


def generate(folder: Path, events: int, days: int, seed: int, skew: float = 1) -> dict[str, object]:
    Site(events, Window(DAYS.first, DAYS.first + timedelta(days=days - 1)), seed, skew).write(folder / "site")
    return name_sources(folder)


def name_sources(folder: Path) -> dict[str, object]:
    database, logs = locate(folder / "site")
    return {"ikyu__database": database, "ikyu__logs": logs}


def time_site(folder: Path, label: str) -> Cost:
    shutil.rmtree(folder / ".daylake", ignore_errors=True)
    return show(f"daylake run ikyu: {label}", daylake(folder, "run", "ikyu", **name_sources(folder)))


def time_scripts(folder: Path, form: str = "json") -> Cost:
    """The faster one. Each must find the bookings and revenue that daylake has found."""
    ours, costs = duckdb.execute(SALES, [f"{folder}/.daylake/tables/ikyu/dwh/*=*/*.parquet"]).fetchall(), []
    for name in ("polars", "duckdb"):
        command = [find_program("scripts", "python"), PEERS / f"{name}_dwh.py", "site", name, form]
        costs.append(show(f"... the {name} script", measure(command, folder)))
        assert duckdb.execute(SALES, [f"{folder}/{name}/dwh/*=*/*.parquet"]).fetchall() == ours
        shutil.rmtree(folder / name)
    return min(costs, key=lambda cost: cost.seconds)


def time_one_more_day(folder: Path) -> Cost:
    last = max((folder / "site" / "logs").iterdir())
    held = last.rename(folder / last.name)
    shutil.rmtree(folder / ".daylake")
    daylake(folder, "run", "ikyu", **name_sources(folder))
    held.rename(last)
    (folder / "site" / "site.db").touch()
    return show("... one more day", daylake(folder, "run", "ikyu", **name_sources(folder)))


def run(folder: Path, seed: int) -> None:
    generate(folder / "small", 2_000_000, 60, seed)
    small = time_site(folder / "small", "2 million events")
    target(
        "times as fast as the faster script",
        time_scripts(folder / "small").seconds / small.seconds,
        at_least=1,
    )

    generate(folder, 10_000_000, 60, seed)
    for form in ("json", "combined"):
        ours, theirs = time_site(folder, f"10 million events, {form}"), time_scripts(folder, form)
        target(f"times as fast as the faster script, {form}", theirs.seconds / ours.seconds, at_least=1.3)
        target("peak memory, GB", ours.megabytes / 1000, at_most=1.2)
        if form == "json":
            added = time_one_more_day(folder)
            target("times as fast as the script's rebuild", theirs.seconds / added.seconds, at_least=7)
            for path in list((folder / "site" / "logs").iterdir()):
                options = "header false, quote '', delimiter '\t'"
                duckdb.execute(
                    f"copy ({COMBINED}) to '{path.with_suffix('.log')}' ({options})", {"path": str(path)}
                )
                path.unlink()

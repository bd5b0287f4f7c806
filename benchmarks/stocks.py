"""505 tickers over five years beside SQLMesh and dbt, 40 years, and one large file."""

import shutil
from datetime import date
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.environments import find_program
from benchmarks.measure import PEERS, Cost, daylake, measure, median, show, target
from daylake.tables import Window
from stock_pipeline.sample import write_prices

TICKERS = [f"T{number:03}" for number in range(505)]
DAYS = Window(date(2013, 2, 8), date(2018, 2, 7))
COMMANDS = {
    "sqlmesh": "plan --auto-apply --no-prompts --skip-tests --skip-linter --no-diff",
    "dbt": "--no-version-check --no-write-json --no-populate-cache run --quiet",
}
GOLD = {"sqlmesh": "stocks.gold", "dbt": "gold"}


def time_peer(name: str, folder: Path, number: int) -> Cost:
    project = shutil.copytree(PEERS / f"{name}_stocks", folder / f"{name}{number}")
    (project / "prices").symlink_to(folder / "prices")
    return measure([find_program(name, name), *COMMANDS[name].split()], project)


def time_ours(folder: Path, times: int = 3) -> Cost:
    return median(
        lambda n: daylake(folder / f"ours{n}", "run", "stocks", stocks__source=folder / "prices"), times
    )


def count_megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def run(folder: Path, seed: int) -> None:
    write_prices(folder / "prices", TICKERS, DAYS, seed)
    ours = show("daylake run stocks: 505 tickers, 1,826 days", time_ours(folder))
    gold = duckdb.sql(f"from '{folder}/ours0/.daylake/tables/stocks/gold/*=*/*.parquet'").shape[0]
    for name in COMMANDS:
        theirs = show(name, median(partial(time_peer, name, folder)))
        with duckdb.connect(folder / f"{name}0" / "lake.duckdb", read_only=True) as lake:
            assert len(lake.sql(f"from {GOLD[name]}")) == gold
        target(f"times as fast as {name}", theirs.seconds / ours.seconds, at_least=1.5)
    target("peak memory, GB", ours.megabytes / 1000, at_most=0.6)

    write_prices(folder / "long" / "prices", TICKERS[:63], Window(date(1985, 1, 1), date(2024, 12, 31)), seed)
    long = show("63 tickers over 40 years", time_ours(folder / "long"))
    target("over the five years' time", long.seconds / ours.seconds, at_most=2)

    (folder / "one" / "prices").mkdir(parents=True)
    with (folder / "one" / "prices" / "all.csv").open("w") as joined:
        for number, path in enumerate([*(folder / "prices").iterdir()] * 10):
            text = path.read_text().replace(",T", f",T{number // len(TICKERS)}")
            joined.write(text.partition("\n")[2] if number else text)
    large = show("one file of 6.6 million rows", time_ours(folder / "one", 1))
    target("its peak memory, GB", large.megabytes / 1000, at_most=1.5)

"""The 72-day sample, 10 million events, and ten times the days."""

from datetime import timedelta
from pathlib import Path

import duckdb

from benchmarks.measure import Cost, daylake, median, peer, show, stock_dagster, target
from daylake.tables.days import Window
from ikyu_etl.generator import Site
from ikyu_etl.sample import DAYS, locate

TOTALS = "select count(*), sum(page_views), sum(bookings), sum(revenue)::bigint from read_parquet(?)"


def generate(folder: Path, events: int, days: int, seed: int, skew: float = 1) -> dict[str, object]:
    Site(events, Window(DAYS.first, DAYS.first + timedelta(days=days - 1)), seed, skew).write(folder / "site")
    database, logs = locate(folder / "site")
    return {"ikyu__database": database, "ikyu__logs": logs}


def time_site(folder: Path, events: int, days: int, seed: int, skew: float = 1) -> Cost:
    settings = generate(folder, events, days, seed, skew)
    return show(
        f"daylake run ikyu: {events:,} events, {days} days", daylake(folder, "run", "ikyu", **settings)
    )


def run(folder: Path, seed: int) -> None:
    ours = show(
        "daylake run ikyu: the sample",
        median(lambda n: daylake(folder / f"sample{n}", "run", "ikyu", "--sample")),
    )
    stock = show("stock Dagster, 11 empty assets", stock_dagster(folder / "stock", 11, DAYS.first, DAYS.last))
    target("times as fast as stock Dagster's empty assets", stock.seconds / ours.seconds, at_least=1)

    large = time_site(folder / "large", 10_000_000, 72, seed)
    site = folder / "large" / "site"
    pandas = show("pandas, writing every table", peer(folder, "pandas_dwh", site, folder / "all", "all"))
    show("pandas, writing only the DWH", peer(folder, "pandas_dwh", site, folder / "last", "dwh"))
    tables = (folder / "large" / ".daylake" / "tables" / "ikyu" / "dwh", folder / "all" / "dwh")
    totals = [duckdb.execute(TOTALS, [f"{table}/*=*/*.parquet"]).fetchall() for table in tables]
    assert totals[0] == totals[1], totals
    target("times as fast as pandas", pandas.seconds / large.seconds, at_least=2)
    target("peak memory, GB", large.megabytes / 1000, at_most=2)

    short = time_site(folder / "short", 2_000_000, 72, seed)
    long = time_site(folder / "long", 20_000_000, 720, seed)
    target("time for ten times the days", long.seconds / short.seconds, at_most=11)
    target("memory for ten times the days", long.megabytes / short.megabytes, at_most=1.25)

"""Runs launched in the UI, from click to success, beside the command and Dagster's storing of the events."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from benchmarks import shop, stocks
from benchmarks.measure import Cost, daylake, peer, show, target
from benchmarks.project import CHAINS, DAY, FIRST
from daylake.orchestration.location import range_tags
from daylake.tables.days import Window
from stock_pipeline.sample import write_prices
from tests.support.webserver import Webserver, serve
from tests.support.workspace import OFFLINE, Workspace

TIMES = "query ($id: ID!) { runOrError(runId: $id) { ... on Run { status endTime } } }"
EVENTS = """
    select count(*), count(partition) from event_logs where dagster_event_type = 'ASSET_MATERIALIZATION'
"""


def count_events(lake: Workspace) -> tuple[int, int]:
    """How many materializations Dagster holds, and how many of them are of a day."""
    with closing(sqlite3.connect(lake.home / "dagster" / "history" / "runs" / "index.db")) as index:
        return index.execute(EVENTS).fetchone()


def time_launch(lake: Workspace, server: Webserver, job: str, days: Window, label: str) -> None:
    """The command does the same work first, on the same files and in a home of its own."""
    settings = {name[8:]: value for name, value in os.environ.items() if name.startswith("DAYLAKE_")}
    command = show(f"{label}: the command", daylake(lake.folder, "run", home="command", **settings))
    before, started = count_events(lake), time.time()
    run = server.launch(job, range_tags(days.first, days.last))
    while not (ended := server.ask(TIMES, id=run))["endTime"]:
        time.sleep(1)
    assert ended["status"] == "SUCCESS"
    launched = show("... in the UI", Cost(ended["endTime"] - started))
    events, dated = (now - was for now, was in zip(count_events(lake), before, strict=True))
    shape = -(-dated // len(days)), events - dated, len(days)
    peer(folder := lake.folder / f"empty{started}", "empty_assets", *shape)
    empty = Cost(float((folder / "seconds").read_text()))
    show(f"... Dagster alone, for {events:,} materializations of empty assets", empty)
    target(f"{label}: the UI over those two", launched.seconds / (command.seconds + empty.seconds), at_most=1)


def time_project(folder: Path, work: Callable[[Workspace, Webserver], None], **settings: object) -> None:
    """`daylake dev` lands the sources that it finds, so a first build in the UI does not include that."""
    with Workspace(folder) as lake:
        os.environ.update(OFFLINE)
        lake.set(**settings)
        with serve(lake, "daylake", "dev") as server:
            time.sleep(5)
            work(lake, server)
        kilobytes = 1000 * stocks.count_megabytes(lake.home / "dagster")
        target("Dagster's history for each table and day, KB", kilobytes / count_events(lake)[1], at_most=2)


def run(folder: Path, seed: int) -> None:
    def build_shop(lake: Workspace, server: Webserver) -> None:
        added = shop.FIRST_DAY + timedelta(shop.DAYS)
        days = Window(shop.FIRST_DAY, added - timedelta(1))
        time_launch(lake, server, "shop_models", days, f"100 models, {FIRST}")
        shop.write_orders(lake.folder, shop.DAYS, 1, seed)
        time_launch(lake, server, "shop_models", Window(added, added), f"100 models, {DAY}")

    def build_stocks(lake: Workspace, server: Webserver) -> None:
        time_launch(lake, server, "monthly_highest_stock_price", stocks.DAYS, "505 tickers")

    shop.write_data(folder / "shop", seed)
    shop.write_models(folder / "shop", "daylake", CHAINS)
    time_project(folder / "shop", build_shop)
    write_prices(folder / "prices", stocks.TICKERS, stocks.DAYS, seed)
    time_project(folder / "stocks", build_stocks, stocks__source=folder / "prices")

"""505 tickers over five years, from an empty home."""

from datetime import date
from pathlib import Path

from benchmarks.measure import Cost, daylake, median, peer, show, stock_dagster, target
from daylake.tables.days import Window
from stock_pipeline.sample import write_prices

TICKERS = [f"T{number:03}" for number in range(505)]
DAYS = Window(date(2013, 2, 8), date(2018, 2, 7))


def time_ticker_loop(folder: Path, prices: Path, *master: str) -> Cost:
    """Spark's start is paid once, so the cost of a further ticker is the slope between two sizes."""
    few = show(
        "the article's PySpark loop, 3 tickers", peer(folder / "few", "spark_ticker_loop", prices, 3, *master)
    )
    more = show("... 30 tickers", peer(folder / "more", "spark_ticker_loop", prices, 30, *master))
    seconds = more.seconds + (more.seconds - few.seconds) / 27 * (len(TICKERS) - 30)
    return show("... 505 tickers, extrapolated", Cost(seconds, more.megabytes))


def run(folder: Path, seed: int) -> None:
    prices = folder / "prices"
    write_prices(prices, TICKERS, DAYS, seed)
    ours = median(lambda number: daylake(folder / f"ours{number}", "run", "stocks", stocks__source=prices))
    show("daylake run stocks: 505 tickers, 1,826 days", ours)
    stock = show("stock Dagster, 3 empty assets", stock_dagster(folder / "stock", 3, DAYS.first, DAYS.last))
    loop = time_ticker_loop(folder, prices)
    target("times as fast as stock Dagster's empty assets", stock.seconds / ours.seconds, at_least=8)
    target("times as fast as the article's loop", loop.seconds / ours.seconds, at_least=25)
    target("peak memory, GB", ours.megabytes / 1000, at_most=1)

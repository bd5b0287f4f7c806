"""The same transforms on local Spark, beside the article's loop and the default engine."""

from pathlib import Path

from benchmarks.ikyu import generate
from benchmarks.measure import daylake, show, target
from benchmarks.stocks import DAYS, TICKERS, time_ticker_loop
from stock_pipeline.sample import write_prices


def run(folder: Path, seed: int) -> None:
    write_prices(folder / "prices", TICKERS, DAYS, seed)
    ours = daylake(folder, "run", "stocks", stocks__source="prices", engine="spark")
    show("daylake run stocks on Spark: 505 tickers", ours)
    loop = time_ticker_loop(folder, folder / "prices")
    target("times as fast as the article's loop", loop.seconds / ours.seconds, at_least=5)
    site = generate(folder, 2_000_000, 72, seed)
    for engine in ("duckdb", "spark"):
        show(
            f"daylake run ikyu on {engine}: 2 million events",
            daylake(folder / engine, "run", "ikyu", engine=engine, **site),
        )

"""Inputs in shapes that nothing was tuned to."""

from datetime import date
from pathlib import Path

from benchmarks.ikyu import generate
from benchmarks.measure import daylake, show
from benchmarks.stocks import DAYS, TICKERS
from daylake.days import Window
from stock_pipeline.sample import write_prices


def time_log_shapes(folder: Path, seed: int) -> None:
    site = generate(folder, 2_000_000, 72, seed)
    lines = [
        line
        for path in sorted((folder / "site" / "logs").iterdir())
        for line in path.read_bytes().splitlines(True)
    ]
    for name, files in {"72 files": 72, "one file": 1, "10,000 files": 10_000}.items():
        (logs := folder / name / "logs").mkdir(parents=True)
        size = -(-len(lines) // files)
        for number in range(files):
            (logs / f"{number:05}.log").write_bytes(b"".join(lines[number * size : (number + 1) * size]))
        show(
            f"2 million events in {name}",
            daylake(folder / name, "run", "ikyu", **site | {"ikyu__logs": logs}),
        )
    site = generate(folder / "skewed", 2_000_000, 72, seed, skew=12)
    show("2 million events, a third from one visitor", daylake(folder / "skewed", "run", "ikyu", **site))


def time_price_shapes(folder: Path, seed: int) -> None:
    write_prices(folder / "long" / "in", TICKERS[:63], Window(date(1985, 1, 1), date(2024, 12, 31)), seed)
    show("63 tickers x 40 years", daylake(folder / "long", "run", "stocks", stocks__source="in"))
    write_prices(folder / "wide" / "in", [f"T{number}" for number in range(5_050)], DAYS, seed)
    show("5,050 tickers x 5 years", daylake(folder / "wide", "run", "stocks", stocks__source="in"))
    with (folder / "all.csv").open("w") as joined:
        for number, path in enumerate((folder / "wide" / "in").iterdir()):
            joined.writelines(path.read_text().splitlines(True)[bool(number) :])
    show("... in one file", daylake(folder / "one", "run", "stocks", stocks__source=folder / "all.csv"))


def run(folder: Path, seed: int) -> None:
    time_log_shapes(folder / "logs", seed)
    time_price_shapes(folder / "prices", seed)

"""Inputs in unusual shapes: logs beside the pandas script, and prices beside bare DuckDB."""

from datetime import date
from pathlib import Path

from benchmarks.ikyu import generate
from benchmarks.measure import daylake, peer, show
from benchmarks.stocks import DAYS, TICKERS
from daylake.tables.days import Window
from ikyu_etl.sample import locate
from stock_pipeline.sample import write_prices

EVENTS = 2_000_000


def time_logs(label: str, folder: Path) -> None:
    database, logs = locate(folder / "site")
    show(
        f"{EVENTS:,} events, {label}",
        daylake(folder, "run", "ikyu", ikyu__database=database, ikyu__logs=logs),
    )
    show("... pandas", peer(folder, "pandas_dwh", folder / "site", folder / "pandas", "all"))


def time_log_shapes(folder: Path, seed: int) -> None:
    generate(folder, EVENTS, 72, seed)
    time_logs("in 72 files", folder)
    paths = sorted((folder / "site" / "logs").iterdir())
    lines = [line for path in paths for line in path.read_bytes().splitlines(True)]
    for label, files in {"in one file": 1, "in 10,000 files": 10_000}.items():
        site, size = folder / str(files) / "site", -(-len(lines) // files)
        (site / "logs").mkdir(parents=True)
        (site / "site.db").hardlink_to(folder / "site" / "site.db")
        for start in range(0, len(lines), size):
            (site / "logs" / f"{start:08}.log").write_bytes(b"".join(lines[start : start + size]))
        time_logs(label, site.parent)
    generate(folder / "skewed", EVENTS, 72, seed, skew=12)
    time_logs("a third from one visitor", folder / "skewed")


def time_prices(label: str, folder: Path) -> None:
    show(label, daylake(folder, "run", "stocks", stocks__source="in"))
    show("... its floor: DuckDB from CSV to three files", peer(folder, "duckdb_prices", "in/*.csv"))


def time_price_shapes(folder: Path, seed: int) -> None:
    write_prices(folder / "long" / "in", TICKERS[:63], Window(date(1985, 1, 1), date(2024, 12, 31)), seed)
    time_prices("63 tickers x 40 years", folder / "long")
    write_prices(folder / "wide" / "in", [f"T{number}" for number in range(5_050)], DAYS, seed)
    time_prices("5,050 tickers x 5 years", folder / "wide")
    (folder / "one" / "in").mkdir(parents=True)
    with (folder / "one" / "in" / "all.csv").open("w") as joined:
        for number, path in enumerate((folder / "wide" / "in").iterdir()):
            joined.writelines(path.read_text().splitlines(True)[bool(number) :])
    time_prices("The same in one file", folder / "one")


def run(folder: Path, seed: int) -> None:
    time_log_shapes(folder / "logs", seed)
    time_price_shapes(folder / "prices", seed)

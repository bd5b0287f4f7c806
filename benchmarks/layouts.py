"""The same prices as clean CSV, and in the messiest layouts."""

import csv
import gzip
from pathlib import Path

from openpyxl import Workbook

from benchmarks.measure import daylake, show, target
from benchmarks.stocks import DAYS, TICKERS
from stock_pipeline.sample import write_prices


def save_messy(rows: list[list[str]], path: Path) -> None:
    """Gzipped UTF-16 with a title and a footer, newest first, in German forms, with volumes in K."""
    lines = ["Kursverlauf", "", "Datum;Eröffnung;Hoch;Tief;Schlusskurs;Stücke"]
    for day, *prices, volume, _ in reversed(rows):
        money = [price and f"{price.replace('.', ',')} €" for price in prices]
        lines.append(
            ";".join([".".join(day.split("-")[::-1]), *money, f"{int(volume) / 1000:.3f}K".replace(".", ",")])
        )
    path.with_suffix(".csv.gz").write_bytes(
        gzip.compress("\r\n".join([*lines, "Ohne Gewähr"]).encode("utf-16"), 1)
    )


def save_workbook(rows: list[list[str]], path: Path) -> None:
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(["Date", "Open", "High", "Low", "Close", "Volume"])
    for day, *numbers, _ in rows:
        sheet.append([day, *(float(number) if number else None for number in numbers)])
    workbook.save(path.with_suffix(".xlsx"))


def run(folder: Path, seed: int) -> None:
    write_prices(folder / "clean" / "in", TICKERS, DAYS, seed)
    clean = show("505 clean files", daylake(folder / "clean", "run", "stocks", stocks__source="in"))
    for name, save in {"messy text": save_messy, "workbooks": save_workbook}.items():
        (folder / name / "in").mkdir(parents=True)
        for path in (folder / "clean" / "in").iterdir():
            save(list(csv.reader(path.read_text().splitlines()))[1:], folder / name / "in" / path.name)
        cost = show(f"... as {name}", daylake(folder / name, "run", "stocks", stocks__source="in"))
        target(f"time for {name} over clean files", cost.seconds / clean.seconds, at_most=3)

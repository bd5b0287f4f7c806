"""Finding the price columns of a file, and whose prices they are."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from daylake import BadFileError
from daylake.ingest import Sheet
from stock_pipeline.settings import StockSettings

NUMBERS = ("open", "high", "low", "close", "adjusted_close", "volume")

_NO_TICKER = re.compile(r"USD|EUR|JPY|GBP|CHF|[\d.,]*\W*|\(.*\)|円")


@dataclass(frozen=True)
class Series:
    """One set of price columns. yfinance puts one for each ticker side by side."""

    columns: Mapping[str, int]
    ticker: str | None = None


@dataclass(frozen=True)
class Header:
    """What the top of a price file says."""

    series: Sequence[Series]
    extra_rows: int = 0
    """Rows below the header that still belong to it."""


def load_headings(options: StockSettings) -> dict[str, Sequence[str]]:
    """Return the known headings of each field, with the user's own first."""
    known = tomllib.loads(Path(__file__).with_name("headers.toml").read_text("utf-8"))
    own: dict[str, Sequence[str]] = {str(field): names for field, names in options.headers.items()}
    return own | {field: [*own.get(field, ()), *names] for field, names in known.items()}


def read_header(sheet: Sheet) -> Header:
    """Return the series that the sheet's header names."""
    layout, synonyms = sheet.layout, sheet.layout.spelling.synonyms
    found = synonyms.match(layout.header)
    below = [row for row in layout.below if any(row)][:2]
    # yfinance names the tickers in a row above or below the fields, and then may label the dates.
    for row, used in [*((row, 1) for row in below[:1]), *((row, 0) for row in layout.above[-1:])]:
        if series := _split_by_ticker(sheet, row, found.get("date", [0])[0]):
            labelled = any(
                not any(label[1:]) and not label[0][:1].isdigit() for label in below[used : used + 1]
            )
            return Header(series, used + labelled)
    if "date" not in found and synonyms.normalize(layout.header[0]) in ("", "unnamed0", "index"):
        found["date"] = [0]
    return Header([Series(_settle(found, sheet))])


def _split_by_ticker(sheet: Sheet, row: Sequence[str], dates: int) -> list[Series]:
    """Return a series for each ticker that this row names.

    There are none unless the row gives every column after the dates a ticker, and each ticker has an open.
    """
    header, synonyms = sheet.layout.header, sheet.layout.spelling.synonyms
    if len(row) != len(header) or not row[dates + 1 :] or not all(row[dates + 1 :]):
        return []
    label = synonyms.normalize(row[0])
    if label not in ("ticker", "symbols", "") or (dates and row[dates]):
        return []
    columns: dict[str, list[int]] = {}
    for at in range(dates + 1, len(row)):
        columns.setdefault(row[at].strip(), []).append(at)
    series = []
    for ticker, own in columns.items():
        found = {
            field: [own[at] for at in places]
            for field, places in synonyms.match([header[at] for at in own]).items()
        }
        # A row of units or numbers can look the same.
        if "open" not in found or (not label and _NO_TICKER.fullmatch(ticker)):
            return []
        series.append(Series(_settle(found | {"date": [dates]}, sheet), ticker))
    return series


def _settle(found: Mapping[str, list[int]], sheet: Sheet) -> dict[str, int]:
    header = sheet.layout.header
    found = {field: columns for field, columns in found.items() if columns[0] < sheet.layout.width}
    for field in ("date", "open"):
        if field not in found:
            names = ", ".join(name.strip()[:30] for name in header[:12])
            raise BadFileError(f"it has no {field} column among {names}; name one in stocks.headers.{field}")
    for field in ("date", "open", "volume", "ticker"):
        if len(found.get(field, ())) > 1:
            raise BadFileError(f"it has {len(found[field])} columns named {header[found[field][0]].strip()}")
    return {field: columns[0] for field, columns in found.items() if len(columns) == 1}

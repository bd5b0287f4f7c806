"""Finding the price columns of a file, and whose prices they are."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from daylake.errors import BadFileError
from daylake.files.headers import Synonyms, normalize
from daylake.files.layout import Layout
from stock_pipeline.settings import StockSettings

NUMBERS = ("open", "high", "low", "close", "adjusted_close", "volume")

_EXTENSION = re.compile(r"(\.(csv|tsv|txt|xlsx))?(\.gz)?$", re.IGNORECASE)
# What vendors and browsers add around the ticker.
_DECORATION = re.compile(
    r"^daily_(adjusted_)?|(_data| historical data)?( ?\(\d+\)| - copy| copy)?$", re.IGNORECASE
)


@dataclass(frozen=True)
class Series:
    """One set of price columns. yfinance puts one for each ticker side by side."""

    columns: Mapping[str, int]
    ticker: str | None = None


@dataclass(frozen=True)
class Header:
    series: Sequence[Series]
    extra_rows: int = 0
    """Rows below the header that still belong to it."""


def load_synonyms(options: StockSettings) -> Synonyms:
    known = tomllib.loads(Path(__file__).with_name("headers.toml").read_text("utf-8"))
    own: dict[str, Sequence[str]] = {str(field): names for field, names in options.headers.items()}
    return Synonyms(own | {field: [*own.get(field, ()), *names] for field, names in known.items()})


def ticker_from_name(name: str) -> str:
    stem = _EXTENSION.sub("", name.rpartition("/")[2])
    return _DECORATION.sub("", stem) or stem


def read_header(layout: Layout, synonyms: Synonyms) -> Header:
    found = synonyms.match(layout.header)
    tickers, extra_rows = _find_ticker_row(layout, found)
    if tickers:
        return Header(_split_by_ticker(layout, synonyms, tickers), extra_rows)
    if "date" not in found and not layout.header[0].strip():
        found["date"] = [0]
    return Header([Series(_settle(found, layout.header))])


def _find_ticker_row(layout: Layout, found: Mapping[str, list[int]]) -> tuple[Sequence[str] | None, int]:
    """yfinance names the tickers in a row above or below the fields, then may label the dates."""
    below = [row for row in layout.below if any(row)][:2]
    if "date" in found or len(layout.header) < 2:
        return None, 0
    for row, used in [*((row, 1) for row in below[:1]), *((row, 0) for row in layout.above[-1:])]:
        if len(row) == len(layout.header) and normalize(row[0]) in ("ticker", "symbols", "") and all(row[1:]):
            labelled = any(not any(label[1:]) for label in below[used : used + 1])
            return row, used + labelled
    return None, 0


def _split_by_ticker(layout: Layout, synonyms: Synonyms, tickers: Sequence[str]) -> list[Series]:
    series = []
    for ticker in dict.fromkeys(tickers[1:]):
        own = [name if at and tickers[at] == ticker else "" for at, name in enumerate(layout.header)]
        series.append(Series(_settle(synonyms.match(own) | {"date": [0]}, layout.header), ticker.strip()))
    return series


def _settle(found: Mapping[str, list[int]], header: Sequence[str]) -> dict[str, int]:
    for field in ("date", "open"):
        if field not in found:
            names = ", ".join(name.strip()[:30] for name in header[:12])
            raise BadFileError(f"it has no {field} column among {names}; name one in stocks.headers.{field}")
    for field in ("date", "open", "volume", "ticker"):
        if len(found.get(field, ())) > 1:
            raise BadFileError(f"it has {len(found[field])} columns named {header[found[field][0]].strip()}")
    return {field: columns[0] for field, columns in found.items() if len(columns) == 1}

"""Where price files come from: a file, a folder or a URL."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from daylake import Setup
from daylake.ingest import SourceFile
from stock_pipeline import sample
from stock_pipeline.settings import StockSettings

_EXTENSION = re.compile(r"(\.(csv|tsv|txt|xlsx|parquet))?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
# What vendors and browsers add around the ticker.
_DATE = r"(19|20)\d\d([-_.]?[01]\d([-_.]?[0-3]\d([-_T ]?\d\d([-_.:]?\d\d){1,2})?)?)?"
_DECORATION = re.compile(
    rf"^daily_(adjusted_)?|^(copy of |(?=\d{{4}}[-_.]?\d\d){_DATE}[-_ ])+"
    rf"|(_data| historical data|[-_ ]+(to[-_ ])?{_DATE}"
    r"| ?\(\d+\)|( -)? (copy|kopie|コピー)( \d+)?|のコピー)+$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Offer:
    """What the source holds now."""

    files: Sequence[SourceFile]
    tickers: Mapping[str, str] = field(default_factory=dict)
    """For each download, the ticker of the rows that name none."""

    def find_ticker(self, name: str) -> str:
        """Return the ticker that a file's name gives, even if the file has gone."""
        return self.tickers.get(name) or ticker_from_name(name)


def ticker_from_name(name: str) -> str:
    """Return the ticker in a file's name, without what vendors and browsers add to it."""
    stem = _EXTENSION.sub("", name.rpartition("/")[2])
    return _DECORATION.sub("", stem) or stem


def find_offer(setup: Setup, options: StockSettings) -> Offer:
    """Return the source's files. Those of a URL are downloaded, and those of the sample are written."""
    if options.is_url:
        return _download(options, setup.store.root / "downloads")
    folder = setup.store.root / "sources" / "stocks"
    if setup.is_sample:
        sample.write_prices(folder)
    return Offer(SourceFile.find_all(options.source or folder, "stocks.source", setup.settings.home))


def glance(setup: Setup, options: StockSettings) -> object:
    """Return what changes with the settings or the files. A URL gives None, since only asking it tells."""
    if options.is_url:
        return None
    stamps = [(file.name, file.stamp()) for file in find_offer(setup, options).files]
    return options.describe_parsing(), stamps


def _download(options: StockSettings, cache: Path) -> Offer:
    source, given = options.source or "", dict.fromkeys(options.tickers or [""])
    # A ticker of dots alone would otherwise climb the URL's path.
    urls = [source.replace("{ticker}", quote(t, safe="") if t.strip(".") else "%2E" * len(t)) for t in given]
    files, tickers = SourceFile.download_all(urls, "stocks.source", cache, options.timeout_seconds), {}
    for ticker, file in zip(given, files, strict=True):
        if ticker and "{ticker}" not in source.partition("?")[0]:
            file.name += f"#{ticker}"
        tickers[file.name] = ticker or ticker_from_name(unquote(file.name))
    return Offer(files, tickers)

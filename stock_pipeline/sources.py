"""Where price files come from: a file, a folder or a URL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, unquote

from daylake import DaylakeError, Setup
from daylake.ingest import SourceFile
from stock_pipeline import sample
from stock_pipeline.columns import ticker_from_name
from stock_pipeline.settings import StockSettings


@dataclass(frozen=True)
class Offer:
    """What the source holds now."""

    files: Sequence[SourceFile]
    tickers: Mapping[str, str] = field(default_factory=dict)
    """For each download, the ticker of the rows that name none."""
    failures: Mapping[str, str] = field(default_factory=dict)
    """The files that could not be fetched, with the cause."""

    def find_ticker(self, name: str) -> str:
        """Return the ticker that a file's name gives, even if the file has gone."""
        return self.tickers.get(name) or ticker_from_name(name)


def find_offer(setup: Setup, options: StockSettings) -> Offer:
    if options.is_url:
        return offer_downloads(options, setup.store.root / "downloads")
    folder = setup.store.root / "sources" / "stocks"
    if setup.is_sample:
        sample.write_prices(folder)
    return Offer(SourceFile.find_all(options.source or folder, "stocks.source", setup.settings.home))


def offer_downloads(options: StockSettings, cache: Path) -> Offer:
    import httpx

    from daylake.ingest import download_all, redact_url

    assert options.source
    urls, tickers = {}, {}
    for ticker in options.tickers or [""]:
        # A ticker of dots alone would otherwise climb the URL's path.
        text = quote(ticker, safe="") if ticker.strip(".") else "%2E" * len(ticker)
        url = options.source.replace("{ticker}", text)
        try:
            name = redact_url(url)
        except httpx.InvalidURL as error:
            raise DaylakeError(f"The setting stocks.source is not a valid URL: {error}.") from None
        if ticker and "{ticker}" not in options.source.partition("?")[0]:
            name += f"#{ticker}"
        urls[name], tickers[name] = url, ticker or ticker_from_name(unquote(name))
    fetched = dict(zip(urls, download_all([*urls.values()], cache, options.timeout_seconds), strict=True))
    files = [SourceFile(name, path) for name, path in fetched.items() if isinstance(path, Path)]
    return Offer(files, tickers, {name: str(e) for name, e in fetched.items() if not isinstance(e, Path)})

"""Landing price files. A file only adds or corrects ticker-days, so a short download erases nothing."""

from functools import partial

from daylake import DaylakeError, Setup
from daylake.engines import DuckDBEngine, Pool, delegate
from daylake.ingest import Landing, Request, Tracker, Unwanted, write_rules
from daylake.storage import Transaction
from daylake.tables import DAY
from daylake.transform import find_cluster, read_clock
from stock_pipeline.merging import LEFT_BEHIND, Merge, forget_prices
from stock_pipeline.notes import read_records
from stock_pipeline.prices import PriceReader
from stock_pipeline.settings import StockSettings
from stock_pipeline.sources import find_offer
from stock_pipeline.spooling import spool_files


class PriceLanding:
    def __init__(self, setup: Setup, options: StockSettings) -> None:
        self.setup, self.options = setup, options
        folder = "" if options.is_url else options.source or ""
        self.cluster = find_cluster(setup.settings, setup.store, folder)
        # Exchanges to the east are already on tomorrow's date.
        self.reader = PriceReader(options, read_clock(options.timezone).date() + DAY)
        given = options.model_dump(mode="json", include={"timezone", "headers"}, exclude_defaults=True)
        headers = {f"headers.{name}": names for name, names in given.pop("headers", {}).items()}
        self.rules = write_rules(given | headers | self.reader.spelling.list_rules())

    def probe(self) -> str:
        """Asking a URL may use up a quota, so only a new day counts as a change."""
        if self.options.is_url:
            return repr([self.rules, self.options.source, self.options.tickers, self.reader.latest])
        return repr([self.rules, [(f.name, f.stamp()) for f in find_offer(self.setup, self.options).files]])

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        offer, notes = find_offer(self.setup, self.options), transaction.base.ledger.notes
        if not offer.files and not offer.failures and not notes:
            raise DaylakeError("The folder in the setting stocks.source has no files.")
        tracker = Tracker(read_records(notes), self.rules)
        changes = tracker.find_changes(
            Pool.open(transaction, self.cluster), offer.files, offer.tickers.__getitem__
        )
        files = [(one.file, offer.tickers[one.file.name]) for one in changes]
        spool = spool_files(self.cluster, transaction, self.reader, files)
        tracker.refused |= {**offer.failures, **spool.refused}
        counts = {one: spool.read[one.file.name][0] for one in changes if one.file.name in spool.read}
        for change in [one for one, rows in counts.items() if not rows]:
            tracker.pass_over(change)
        filled = [one for one, rows in counts.items() if rows]
        present = sorted({file.name for file in offer.files} | offer.failures.keys())
        merge = Merge(tracker, filled, spool, present, self.reader.spelling, request.accepts_deletions)
        if not filled and not tracker.replaced and present == notes.get("present"):
            tracker.require_rules_applied(self.reader.spelling.name)
            return merge.describe(notes, [], None)
        return delegate(self.cluster, transaction, engine, merge.stage, LEFT_BEHIND)

    def forget(self, transaction: Transaction, engine: DuckDBEngine, unwanted: Unwanted) -> Landing | None:
        work = partial(forget_prices, self.rules, unwanted)
        return delegate(self.cluster, transaction, engine, work, LEFT_BEHIND)

"""Landing price files. A file only adds or corrects ticker-days, so a short download erases nothing."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import pyarrow as pa

from daylake import DaylakeError, Setup
from daylake.engines import DuckDBEngine, Pool, Task
from daylake.ingest import Driver, Landing, Request, Tracker
from daylake.storage import Transaction, upgrade_price_notes
from daylake.tables import TableFiles, literal
from stock_pipeline.batches import PriceParser
from stock_pipeline.dates import find_latest_day
from stock_pipeline.merging import LEFT_BEHIND, Merge, Stage
from stock_pipeline.prices import PriceReader
from stock_pipeline.settings import StockSettings
from stock_pipeline.sources import find_offer, glance
from stock_pipeline.tables import LANDED

R = TypeVar("R", bound=Landing | None)
Work = Callable[[Task, DuckDBEngine, Stage], R]

log = logging.getLogger("daylake.stocks")


class PriceLanding:
    """The reader of the source `stocks.landed`."""

    def __init__(self, setup: Setup, options: StockSettings) -> None:
        self.setup, self.options = setup, options
        folder = "" if options.is_url else options.source or ""
        self.cluster = setup.find_cluster(folder)
        self.reader = PriceReader(options, find_latest_day(options.timezone))

    def probe(self) -> str:
        """Return text that changes with the settings and the files.

        Asking a URL may use up a quota, so for a URL the text changes with the day instead.
        """
        options = self.options
        if options.is_url:
            return repr([options.describe_parsing(), options.source, options.tickers, self.reader.latest])
        return repr(glance(self.setup, options))

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """Read the new and changed files, and stage the table with their rows."""
        offer, notes = find_offer(self.setup, self.options), transaction.base.ledger.notes
        if not offer.files and not notes:
            raise DaylakeError("The folder in the setting stocks.source has no files.")
        tracker, pool = self._load_tracker(transaction), Pool.open(transaction, self.cluster)
        parser = PriceParser(self.reader, offer.find_ticker)
        if changes := tracker.find_changes(pool, offer.files, offer.find_ticker):
            log.info("stocks: reading %d files", len(changes))
        driver = Driver(parser.parse, parse_together=parser.parse_together)
        parsed = driver.land(pool, tracker, accepts=False)
        read = {name: found for name, found in parsed.items() if found.rows}
        pa.default_memory_pool().release_unused()
        present = sorted(file.name for file in offer.files)
        merge = Merge(tracker, transaction.base.files(), notes, present, read, request.accepts_deletions)
        if not read and not tracker.replaced and present == notes.get("present"):
            tracker.require_rules_applied(self.reader.spelling.name)
            return merge.describe(notes, [], None)
        return self._merge(transaction, engine, merge.carry_out)

    def forget(
        self, transaction: Transaction, engine: DuckDBEngine, file: str | None, ticker: str | None
    ) -> Landing | None:
        """Stage the table without a file's or a ticker's rows. Return None if it knows no such one."""
        tracker, notes = self._load_tracker(transaction), transaction.base.ledger.notes
        merge = Merge(tracker, transaction.base.files(), notes, notes.get("present", [*tracker.records]), {})
        return self._merge(transaction, engine, partial(merge.forget, file, ticker))

    def _load_tracker(self, transaction: Transaction) -> Tracker:
        stored = upgrade_price_notes(transaction.base.ledger.notes).get("tracked")
        return Tracker.load(stored, self.options.describe_parsing())

    def _merge(self, transaction: Transaction, engine: DuckDBEngine, work: Work[R]) -> R:
        """Do the work here, or on one executor, so that no price passes through this host."""
        if not self.cluster:
            return work(Task.here(transaction), engine, lambda sql: transaction.stage(engine, sql, None))
        ((landing, merged, tables),) = Pool.open(transaction, self.cluster).map(_merge_elsewhere, [work])
        if merged:
            inputs = {"merged": TableFiles(LANDED, (merged,))}
            transaction.stage(self.cluster, "select * from merged", None, inputs=inputs)
        for name, rows in tables.items():
            engine.connection.register(name, rows)
        return landing


def _merge_elsewhere(task: Task, work: Work[R]) -> tuple[R, str | None, dict[str, pa.Table]]:
    path = task.name_file()

    def stage(sql: str) -> None:
        engine.fetch(f"copy ({sql}) to {literal(str(path))}")
        engine.bind("staged", TableFiles(LANDED, (str(path),)))

    with task.open_engine() as engine:
        landing = work(task, engine, stage)
        if not path.exists():
            return landing, None, {}
        tables = {name: engine.connection.sql(f"from {name}").to_arrow_table() for name in LEFT_BEHIND}
    return landing, task.keep(path), tables

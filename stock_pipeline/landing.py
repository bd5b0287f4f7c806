"""Landing price files. A file only adds or corrects ticker-days, so a short download erases nothing."""

import logging
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from daylake import Setup
from daylake.build.graph import read_clock
from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.listing import SourceFile, digest_file
from daylake.ingest.rejects import SCHEMA as REJECTS
from daylake.ingest.rejects import tabulate_rejects
from daylake.ingest.sources import Landing, Rejects, Request, name_some
from daylake.storage.transaction import Transaction
from daylake.tables.days import DAY
from stock_pipeline.prices import SCHEMA, PriceReader, Prices
from stock_pipeline.settings import StockSettings
from stock_pipeline.sources import Offer, find_offer
from stock_pipeline.tables import read_sql

INCOMING = SCHEMA.append(pa.field("file", pa.string()))
SPOOL_ROWS = 50_000
"""The engine reads several batches of the scratch file at once."""

log = logging.getLogger("daylake.stocks")


@dataclass(frozen=True)
class _Read:
    file: SourceFile
    record: Mapping[str, str]
    prices: Prices | None = None
    """None when the content is as it was landed."""


class PriceLanding:
    def __init__(self, setup: Setup, options: StockSettings) -> None:
        self.setup, self.options = setup, options
        # Exchanges to the east are already on tomorrow's date.
        self.reader = PriceReader(options, read_clock(options.timezone).date() + DAY)
        self.rules = options.model_dump_json(include={"date_order", "decimal_mark", "headers"})

    def probe(self) -> str:
        """Asking a URL may use up a quota, so only a new day counts as a change."""
        if self.options.is_url:
            return repr([self.rules, self.options.source, self.options.tickers, self.reader.latest])
        return repr([self.rules, [(f.name, f.stamp()) for f in find_offer(self.setup, self.options).files]])

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        offer, notes = find_offer(self.setup, self.options), transaction.base.ledger.notes
        known: Mapping[str, Any] = notes.get("files", {})
        if not offer.files and not offer.failures and not notes:
            raise DaylakeError("The folder in the setting stocks.source has no files.")
        refused = dict(offer.failures)
        current = known if notes.get("rules") == self.rules else {}
        fresh = [file for file in offer.files if current.get(file.name, {}).get("stamp") != file.stamp()]
        records, changed, rejects = self._spool(transaction, offer, fresh, current, refused)
        present = {file.name for file in offer.files} | set(refused)
        files = {name: record for name, record in known.items() if name in present} | records
        notes, replacement = {**notes, "files": files, "rules": self.rules}, None
        if changed or files.keys() != known.keys():
            digests = {record["digest"] for record in records.values()}
            renamed = {name for name in known.keys() - present if known[name]["digest"] in digests}
            notes |= self._merge(transaction, engine, files.keys() - changed, changed | renamed, rejects)
            replacement = Rejects("file not in (from replaced)", "from rejects union all from cut_off")
        problems = [f"{name} was refused: {cause}." for name, cause in sorted(refused.items())]
        counts = {"files": len(present), "files read": len(changed), "files refused": len(refused)}
        return Landing(
            notes, replacement, [*problems, *notes.get("disputes", ())], counts, name_some(sorted(changed))
        )

    def _spool(
        self,
        transaction: Transaction,
        offer: Offer,
        fresh: Sequence[SourceFile],
        known: Mapping[str, Any],
        refused: dict[str, str],
    ) -> tuple[dict[str, Mapping[str, str]], set[str], pa.Table]:
        """Read the files into one scratch file, so that memory does not grow with their number."""

        def read(file: SourceFile) -> _Read | None:
            try:
                record = {"stamp": file.stamp(), "digest": digest_file(file.path)}
                if record["digest"] == known.get(file.name, {}).get("digest"):
                    return _Read(file, record)
                return _Read(file, record, self.reader.read(file.path, offer.tickers[file.name]))
            except (BadFileError, OSError) as error:
                refused[file.name] = str(error)
                return None

        records, changed, rejects = {}, set(), [REJECTS.empty_table()]
        spool = pa.ipc.new_file(transaction.scratch / "incoming.arrow", INCOMING)
        with spool, ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
            for number, found in enumerate(filter(None, pool.map(read, fresh)), 1):
                name = found.file.name
                records[name] = found.record
                if number % 50 == 0:
                    log.info("stocks: read %d of %d files", number, len(fresh))
                if prices := found.prices:
                    changed.add(name)
                    rows = prices.rows.append_column("file", pa.repeat(name, len(prices.rows)))
                    spool.write_table(rows, SPOOL_ROWS)
                    if prices.rejects:
                        rejects.append(tabulate_rejects(name, prices.rejects))
        return records, changed, pa.concat_tables(rejects)

    def _merge(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        unchanged: set[str],
        replaced: set[str],
        rejects: pa.Table,
    ) -> dict[str, Any]:
        log.info("stocks: landing the rows")
        connection = engine.connection
        engine.bind("earlier", transaction.base.files())
        connection.register(
            "incoming", pyarrow.dataset.dataset(transaction.scratch / "incoming.arrow", format="ipc")
        )
        connection.register("unchanged", pa.table({"file": pa.array(unchanged, pa.string())}))
        connection.register("rejects", rejects)
        connection.execute(f"create table cut_off as {read_sql('cut_off')}")
        connection.execute(
            "create view offered as "
            "select * exclude (unterminated, timed) from incoming anti join cut_off using (file, line)"
        )
        transaction.stage(engine, read_sql("land"), None)
        standings = dict(engine.fetch("select standing, count(*) from staged group by 1"))
        disputes = engine.fetch(read_sql("disputes")) if "disputed" in standings else []
        connection.register("replaced", pa.table({"file": pa.array(replaced, pa.string())}))
        return {
            "standings": standings,
            "disputes": [
                f"{' and '.join(files)} disagree on {ticker} on {day}"
                + (f" and {count - 1:,} more ticker-days" if count > 1 else "")
                + ". What was published stays. Correct or remove one of the files."
                for files, ticker, day, count in disputes
            ],
        }

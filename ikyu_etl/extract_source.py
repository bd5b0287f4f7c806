"""Each extract as a `sql_source`, whose rows ikyu's own parser types, masks and judges."""

import time
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime
from functools import partial

from daylake import AuditError, DaylakeError, sql_source
from daylake.engines import DuckDBEngine, open_duckdb
from daylake.ingest import DatabaseReader, DatabaseSnapshot, Landing, Merger, Rejects, Request, open_database
from daylake.storage import Transaction
from daylake.tables import literal
from ikyu_etl.erasure_list import read_erased
from ikyu_etl.extracts import Extract
from ikyu_etl.judging import RowJudge
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

SETTING = "ikyu.database"
ALL_TIME = {"everything": 1, "start": datetime(1900, 1, 1), "end": datetime(9000, 1, 4)}
"""The parameters that a user's query may name."""


class ExtractSource(DatabaseReader):
    """Lands hotels, users or bookings. Only a sensor trusts `updated_at`; any other run reads every row."""

    parameters = ALL_TIME

    def __init__(self, extract: Extract, url: str, options: IkyuSettings, masker: Masker) -> None:
        # SQLite may hold times in several forms, which it cannot compare.
        cursor = None if url.startswith("sqlite") else "updated_at"
        source = sql_source(url, extract.load_query(options.queries), key=extract.landed.key, cursor=cursor)
        parsing = [options.timezone, sorted(options.statuses.items()), extract.landed.column_names]
        super().__init__(extract.name, source, url, SETTING, repr(parsing))
        self.judge, self.seconds = RowJudge(extract, options, masker), options.timeout_seconds

    def open(self) -> AbstractContextManager[DatabaseSnapshot]:
        """Open the snapshot that the three extracts share."""
        return open_database(self.url, SETTING, self.seconds, is_personal=True)

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """Stage the extract's rows, unless two of them have the same id."""
        self.judge.masker.erased = read_erased(transaction.base.store)
        try:
            # This engine has no folder to spill into, so rows that are not yet judged stay in memory.
            with open_duckdb(engine.memory_mb, None) as judging:
                parse = partial(self.judge.parse, judging.connection)
                self.feed = replace(self.feed, what=f"The extract of {self.name}", parse=parse)
                landing = super().stage(
                    transaction, engine, replace(request, reconciles=not request.is_quick)
                )
            if landing.cause:
                transaction.audit_whole(engine, {}, {}, None)
        except AuditError as error:
            key = transaction.table.key[0].replace("_key", "_id")
            raise DaylakeError(f"{self.feed.what} has rows with the same {key}. {error}") from None
        notes = {**transaction.base.ledger.notes, **(landing.notes or {})}
        landing = replace(landing, notes=notes, cause=landing.cause and f"the database's {self.name}")
        if not self.judge.has_seen_future:
            return landing
        # A booking that is in the future now must be read again, even if nothing changes.
        return replace(landing, notes=notes | {"rules": None}, again_at=time.time() + 3600)

    def replace_rejects(self, merger: Merger) -> Rejects:
        """Number the rejected rows by their reasons, which name them, since a query's order may vary."""
        place = literal(f"database:{self.name}")
        columns = f"{place} as file, {place} as log, row_number() over (order by reason) as line, reason"
        return Rejects(f"log <> {place}", f"select {columns} from {merger.bind_rejects()}")

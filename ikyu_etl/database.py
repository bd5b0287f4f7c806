"""Landing hotels, users and bookings from the source database. Each row shows its current state."""

import hashlib
import time
from collections.abc import Generator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from daylake import AuditError, DaylakeError
from daylake.engines import DuckDBEngine, Task
from daylake.ingest import (
    DatabaseSnapshot,
    Landing,
    Rejects,
    Request,
    open_database,
    require_few_deletions,
    stamp_sqlite,
)
from daylake.services import parse_url
from daylake.storage import Cluster, Engine, Transaction
from daylake.tables import TableFiles, Window, identifier, literal, within
from ikyu_etl.erasure_list import read_erased
from ikyu_etl.extracts import Extract
from ikyu_etl.fetching import SETTING, bind, stream
from ikyu_etl.judging import RowJudge
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

LOCAL_ROWS = 50_000
"""A larger table is compared and staged on the cluster, if there is one."""


@dataclass(frozen=True)
class _Fetched:
    """An extract's valid rows as `incoming`, and the landed ones as `earlier`."""

    count: int
    """With the rejected ones."""
    transaction: Transaction
    engine: Engine
    inputs: Mapping[str, TableFiles]

    def count_rows(self, rows: str) -> int:
        query = f"select current_date, count(*) from {rows}"
        return int(self.transaction.ask(self.engine, self.inputs, {"count": query})["count"][0][1])

    def stage(self, name: str, *parts: str) -> None:
        transaction = self.transaction
        columns = ", ".join(map(identifier, transaction.table.column_names))
        rows = " union all ".join(f"select {columns} from {part}" for part in parts)
        try:
            transaction.stage(self.engine, rows, None, inputs=self.inputs)
            transaction.audit_whole(self.engine, {}, {}, None)
        except AuditError as error:
            key = transaction.table.key[0].replace("_key", "_id")
            raise DaylakeError(f"The extract of {name} has rows with the same {key}. {error}") from None


class ExtractReader:
    def __init__(
        self, extract: Extract, url: str, options: IkyuSettings, masker: Masker, cluster: Cluster | None
    ) -> None:
        self.cluster = cluster
        self.extract, self.landed, self.url = extract, extract.landed, parse_url(url, SETTING)
        self.options, self.masker, self.query = options, masker, extract.load_query(options.queries)
        rules = [
            self.url,
            self.query,
            options.timezone,
            sorted(options.statuses.items()),
            self.landed.column_names,
        ]
        self.recipe = hashlib.sha256(repr(rules).encode()).hexdigest()[:16]

    def _connect(self) -> AbstractContextManager[DatabaseSnapshot]:
        return open_database(self.url, SETTING, self.options.timeout_seconds, is_personal=True)

    def probe(self) -> str:
        """A server shows most changes in its count and latest `updated_at`. The schedule finds the rest."""
        if stamp := stamp_sqlite(self.url, SETTING):
            return f"{self.recipe} {stamp}"
        with self._connect() as database:
            return f"{self.recipe} {self._summarize(database)}"

    def _read(
        self, database: DatabaseSnapshot, days: Window | None, condition: str | None = None, **more: object
    ) -> Generator[pa.Table, None, None]:
        return database.read(self.extract.name, self.query, "*", condition, bind(days) | more)

    def _summarize(self, database: DatabaseSnapshot) -> tuple[int, str | None]:
        if not database.can_narrow(self.query):
            return 0, None
        # A missing column is named better by asking for no rows.
        list(stream(self.extract, self._read(database, None, "1 = 0")))
        figures = "count(*) as n, max(updated_at) as latest"
        found = next(database.read(self.extract.name, self.query, figures, None, bind(None))).to_pydict()
        (latest,) = found["latest"]
        return found["n"][0], latest.isoformat() if isinstance(latest, datetime) else None

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """SQLite compares times as text, so it is read whole, but only when its file has changed."""
        self.masker.erased = read_erased(transaction.base.store)
        notes, stamp = dict(transaction.base.ledger.notes), stamp_sqlite(self.url, SETTING)
        is_known = notes.get("recipe") == self.recipe
        if stamp and is_known and notes.get("stamp") == stamp:
            return Landing(counts={"rows read": 0})
        database = request.shared.get(SETTING, self._connect)
        days = request.days if is_known and not stamp else None
        fetched, rejects = None, None
        summary = None if stamp or days else self._summarize(database)
        if summary and is_known and request.is_quick:
            fetched = self._stage_updates(transaction, engine, database, notes, summary[0])
        if fetched is None:
            fetched = self._fetch(transaction, engine, self._read(database, days))
            if days and self._has_moved_rows(fetched, days):
                days, fetched = None, self._fetch(transaction, engine, self._read(database, None))
            rejects = self._stage(engine, fetched, days, request.accepts_deletions)
        # A booking that is in the future now must be looked at again, even in an unchanged file.
        early = engine.fetch("select 1 from reasons where reason like '%future' limit 1")
        notes |= {"recipe": self.recipe, "stamp": None if early else stamp}
        if summary or transaction.find_changed():
            notes["rows"], notes["latest"] = summary or (None, None)
        cause = f"the database's {self.extract.name}" if transaction.find_changed() else ""
        return Landing(
            notes,
            rejects,
            (),
            {"rows read": fetched.count},
            cause,
            again_at=time.time() + 3600 if early else None,
        )

    def _fetch(
        self, transaction: Transaction, engine: DuckDBEngine, tables: Generator[pa.Table, None, None]
    ) -> _Fetched:
        judge, base = RowJudge(self.extract, self.options, self.masker), transaction.base
        count, paths = judge.spool(Task.here(transaction), engine, tables)
        cluster = self.cluster if max(count, base.ledger.rows) > LOCAL_ROWS else None
        task = Task.here(transaction, cluster)
        incoming = task.reach(TableFiles(self.landed, tuple(map(task.keep, paths))))
        return _Fetched(
            count, transaction, cluster or engine, {"incoming": incoming, "earlier": base.files()}
        )

    def _stage_updates(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        database: DatabaseSnapshot,
        notes: Mapping[str, Any],
        total: int,
    ) -> _Fetched | None:
        """Stage the rows whose `updated_at` has moved. None unless they explain the server's count."""
        if not notes.get("latest"):
            return None
        since, (key,) = datetime.fromisoformat(notes["latest"]), self.landed.key
        fetched = self._fetch(
            transaction, engine, self._read(database, None, "updated_at >= :since", since=since)
        )
        new = fetched.count_rows(f"incoming anti join earlier using ({key})")
        if engine.fetch("from reasons limit 1") or notes["rows"] + new != total:
            return None
        fetched.stage(self.extract.name, "incoming", f"earlier anti join incoming using ({key})")
        return fetched

    def _has_moved_rows(self, fetched: _Fetched, days: Window) -> bool:
        """Whether a row has crossed the window's edge, which only a whole extract can put right."""
        (key,), inside = self.landed.key, within("day", [days])
        now, before = (f"select {key}, {inside} as inside from {rows}" for rows in ("incoming", "earlier"))
        pairs = f"({before}) as b left join ({now}) as a using ({key})"
        return bool(fetched.count_rows(f"{pairs} where b.inside <> coalesce(a.inside, false)"))

    def _stage(
        self, engine: DuckDBEngine, fetched: _Fetched, days: Window | None, accepts_deletions: bool
    ) -> Rejects | None:
        name, (key,), count = self.extract.name, self.landed.key, fetched.count
        ((bad, example),) = engine.fetch("select count(*), min(reason) from reasons")
        if bad * 2 > count and bad > 1:
            raise DaylakeError(f"{bad:,} of the {count:,} {name} in {SETTING} are bad, such as: {example}.")
        if days:
            inside = within("day", [days])
            fetched.stage(name, f"incoming where {inside}", f"earlier where not {inside}")
            return None
        if (held := fetched.transaction.base.ledger.rows) and not accepts_deletions:
            gone = fetched.count_rows(f"earlier anti join incoming using ({key})")
            require_few_deletions(f"The extract of {name}", gone, held, not count)
        fetched.stage(name, "incoming")
        place = literal(f"database:{name}")
        columns = f"{place} as file, {place} as log, row_number() over (order by reason) as line, reason"
        return Rejects(f"log <> {place}", f"select {columns} from reasons")

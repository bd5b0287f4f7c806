"""Landing hotels, users and bookings from the source database. Each row shows its current state."""

import hashlib
import logging

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import AuditError, DaylakeError
from daylake.ingest.extracts import stamp_sqlite
from daylake.ingest.formats import times
from daylake.ingest.sources import Landing, Rejects, Request
from daylake.services.databases import connect, parse_url
from daylake.storage.transaction import Transaction
from daylake.tables.days import Window
from daylake.tables.sql import literal, render, within
from ikyu_etl.erasure_list import read_erased
from ikyu_etl.extracts import Extract
from ikyu_etl.fetching import SETTING, bind, stream
from ikyu_etl.landed import LANDED_USERS
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

log = logging.getLogger("daylake.ikyu")


class ExtractReader:
    def __init__(self, extract: Extract, url: str, options: IkyuSettings, masker: Masker) -> None:
        self.extract, self.landed, self.url = extract, extract.landed, parse_url(url, SETTING)
        self.options, self.masker, self.query = options, masker, extract.load_query(options.queries)
        self.recipe = hashlib.sha256(f"{self.url} {self.query} {options.timezone}".encode()).hexdigest()[:16]

    def probe(self) -> str:
        """A server shows most changes in its count and latest `updated_at`. The schedule finds the rest."""
        if stamp := stamp_sqlite(self.url, SETTING):
            return f"{self.recipe} {stamp}"
        summary = f"select count(*), max(updated_at) from ({self.query.rstrip().rstrip(';')}\n) as extracted"
        with connect(self.url, SETTING, f"look at {self.extract.name}") as connection:
            return f"{self.recipe} {connection.execute(bind(summary, None)).one()}"

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """SQLite compares times as text, so it is read whole, but only when its file has changed."""
        self.masker.erased = read_erased(transaction.base.store)
        notes, stamp = transaction.base.ledger.notes, stamp_sqlite(self.url, SETTING)
        days = None if notes.get("recipe") != self.recipe or stamp else request.days
        if stamp and (notes.get("recipe"), notes.get("stamp")) == (self.recipe, stamp):
            return Landing(counts={"rows read": 0})
        engine.bind("earlier", transaction.base.files())
        count = self._fetch(engine, self.url, self.query, days)
        if days and self._has_moved_rows(engine, days):
            days, count = None, self._fetch(engine, self.url, self.query, None)
        rejects = self._stage(transaction, engine, days, count)
        # A booking that is in the future now must be looked at again, even in an unchanged file.
        early = engine.fetch("select 1 from judged where reason like '%future' limit 1")
        notes = {**notes, "recipe": self.recipe, "stamp": None if early else stamp}
        cause = f"the database's {self.extract.name}" if transaction.find_changed() else ""
        return Landing(notes, rejects, counts={"rows read": count}, cause=cause)

    def _fetch(self, engine: DuckDBEngine, url: sa.URL, query: str, days: Window | None) -> int:
        extract, connection, count = self.extract, engine.connection, 0
        typed = ", ".join(f"{extract.typed.get(name, name)} as {name}" for name in self.landed.column_names)
        texts = "".join(f", {name}_text" for name in extract.times)
        tests = " ".join(f"when {test} then {literal(reason)}" for reason, test in extract.faults.items())
        reason = render(f"case {tests} end", {"earliest": str(times.EARLIEST), "latest": str(times.latest())})
        judged = f"select *, {extract.label} || {reason} as reason from (select {typed}{texts} from batch)"
        for number, batch in enumerate(stream(extract, url, query, days)):
            connection.register("batch", self._prepare(engine, batch))
            connection.execute(
                f"{'insert into judged' if number else 'create or replace table judged as'} {judged}"
            )
            count += len(batch[extract.columns[0]])
            log.info("ikyu: read %s %s", f"{count:,}", extract.name)
        return count

    def _prepare(self, engine: DuckDBEngine, columns: dict[str, pa.Array]) -> pa.Table:
        if "user_id" in columns:
            columns = {**columns, "user_key": self.masker.hash_users(columns["user_id"])}
            if self.landed is LANDED_USERS:
                kept = pc.or_(columns["user_id"].is_null(), columns["user_key"].is_valid())
                columns = {name: values.filter(kept) for name, values in columns.items()}
        prepared = {name: values for name, values in columns.items() if name != "user_id"}
        for name in self.extract.times:
            instants = times.parse_times(engine.connection, columns[name], self.options.timezone)
            prepared |= {name: instants, f"{name}_text": columns[name]}
            prepared[f"{name}_day"] = times.local_days(instants, self.options.timezone)
        return pa.table(prepared)

    def _has_moved_rows(self, engine: DuckDBEngine, days: Window) -> bool:
        """Whether a row has crossed the window's edge, which only a whole extract can put right."""
        (key,), inside = self.landed.key, within("day", [days])
        now = f"select {key}, {inside} as inside from judged where reason is null"
        before = f"select {key}, {inside} as inside from earlier"
        crossed = (
            f"from ({now}) a full join ({before}) b using ({key}) where b.inside <> coalesce(a.inside, false)"
        )
        return bool(engine.fetch(f"select 1 {crossed} limit 1"))

    def _stage(
        self, transaction: Transaction, engine: DuckDBEngine, days: Window | None, count: int
    ) -> Rejects | None:
        name, (key,) = self.extract.name, self.landed.key
        ((bad, example),) = engine.fetch("select count(reason), min(reason) from judged")
        if bad * 2 > count and bad > 1:
            raise DaylakeError(f"{bad:,} of the {count:,} {name} in {SETTING} are bad, such as: {example}.")
        valid = "select * from judged where reason is null"
        if days:
            inside = within("day", [days])
            valid = f"{valid} and {inside} union all by name select * from earlier where not {inside}"
        try:
            transaction.stage(engine, valid, None)
            transaction.audit_whole(engine, {}, {}, None)
        except AuditError as error:
            source_key = key.replace("_key", "_id")
            raise DaylakeError(
                f"The extract of {name} has rows with the same {source_key}. {error}"
            ) from None
        place = literal(f"database:{name}")
        rejects = (
            f"select {place} as file, {place} as log, row_number() over (order by reason) as line, reason"
        )
        return None if days else Rejects(f"log <> {place}", f"{rejects} from judged where reason is not null")

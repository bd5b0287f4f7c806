"""Landing hotels, users and bookings from the source database. Each row shows its current state."""

import hashlib
import logging
import re
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing
from datetime import datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from daylake import AuditError, DaylakeError
from daylake.engines import DuckDBEngine
from daylake.ingest import (
    EARLIEST_TIME,
    Clues,
    DatabaseSnapshot,
    Landing,
    Rejects,
    Request,
    clean_ids,
    find_latest_time,
    local_days,
    name_some,
    normalize_numbers,
    open_database,
    parse_times,
    require_few_deletions,
    select_from,
    stamp_sqlite,
)
from daylake.services import parse_url
from daylake.storage import Transaction
from daylake.tables import Window, identifier, literal, render, within
from ikyu_etl.erasure_list import read_erased
from ikyu_etl.extracts import Extract
from ikyu_etl.fetching import SETTING, bind, stream
from ikyu_etl.landed import LANDED_USERS
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings
from ikyu_etl.statuses import interpret

log = logging.getLogger("daylake.ikyu")


class ExtractReader:
    def __init__(self, extract: Extract, url: str, options: IkyuSettings, masker: Masker) -> None:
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
        return open_database(self.url, SETTING, self.options.timeout_seconds)

    def probe(self) -> str:
        """A server shows most changes in its count and latest `updated_at`. The schedule finds the rest."""
        if stamp := stamp_sqlite(self.url, SETTING):
            return f"{self.recipe} {stamp}"
        with self._connect() as database:
            return f"{self.recipe} {self._summarize(database)}"

    def _summarize(self, database: DatabaseSnapshot) -> tuple[int, str | None]:
        # A missing column is named better by asking for no rows.
        list(stream(self.extract, database, bind(select_from(self.url, "*", self.query, "1 = 0"), None)))
        summary = select_from(self.url, "count(*) as n, max(updated_at) as latest", self.query)
        found, _ = database.stream(self.extract.name, bind(summary, None))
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
        engine.bind("earlier", transaction.base.files())
        count, rejects = None, None
        summary = None if stamp or days else self._summarize(database)
        if summary and is_known and request.is_quick:
            count = self._stage_updates(transaction, engine, database, notes, summary[0])
        if count is None:
            count = self._fetch(transaction.scratch, engine, database, bind(self.query, days))
            if days and self._has_moved_rows(engine, days):
                days, count = None, self._fetch(transaction.scratch, engine, database, bind(self.query, None))
            rejects = self._stage(transaction, engine, days, count, request.accepts_deletions)
        # A booking that is in the future now must be looked at again, even in an unchanged file.
        early = engine.fetch("select 1 from judged where reason like '%future' limit 1")
        notes |= {"recipe": self.recipe, "stamp": None if early else stamp}
        if summary or transaction.find_changed():
            notes["rows"], notes["latest"] = summary or (None, None)
        cause = f"the database's {self.extract.name}" if transaction.find_changed() else ""
        return Landing(
            notes, rejects, (), {"rows read": count}, cause, again_at=time.time() + 3600 if early else None
        )

    def _stage_updates(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        database: DatabaseSnapshot,
        notes: Mapping[str, Any],
        total: int,
    ) -> int | None:
        """Stage the rows whose `updated_at` has moved. None unless they explain the server's count."""
        if not notes.get("latest"):
            return None
        query, (key,) = select_from(self.url, "*", self.query, "updated_at >= :since"), self.landed.key
        count = self._fetch(transaction.scratch, engine, database, bind(query, None, notes["latest"]))
        ((new, bad),) = engine.fetch(
            f"select count(*) filter ({key} not in (select {key} from earlier)), count(reason) from judged"
        )
        if bad or notes["rows"] + new != total:
            return None
        self._stage_rows(
            transaction, engine, f"from judged union all by name from earlier anti join judged using ({key})"
        )
        return count

    def _fetch(
        self, scratch: Path, engine: DuckDBEngine, database: DatabaseSnapshot, query: sa.TextClause
    ) -> int:
        extract, connection, count = self.extract, engine.connection, 0
        names = self.landed.column_names
        typed = ", ".join(
            f"{extract.typed.get(name, identifier(name))} as {identifier(name)}" for name in names
        )
        texts = "".join(f", {name}_text" for name in extract.times)
        tests = " ".join(f"when {test} then {literal(reason)}" for reason, test in extract.faults.items())
        reason = render(
            f"case {tests} end", {"earliest": str(EARLIEST_TIME), "latest": str(find_latest_time())}
        )
        judged = f"select *, {extract.label} || {reason} as reason from (select {typed}{texts} from batch)"
        paths = []
        with closing(stream(extract, database, query)) as batches:
            # Each batch goes to a scratch file, so that memory does not grow with the database.
            for batch in batches:
                connection.register("batch", self._prepare(engine, batch))
                paths.append(literal(str(scratch / f"{uuid4().hex}.parquet")))
                connection.execute(f"copy ({judged}) to {paths[-1]} (compression uncompressed)")
                count += len(batch[extract.columns[0]])
                log.info("ikyu: read %s %s", f"{count:,}", extract.name)
        files = f"read_parquet([{', '.join(paths)}], hive_partitioning = false)"
        connection.execute(f"create or replace view judged as from {files}")
        return count

    def _prepare(self, engine: DuckDBEngine, columns: dict[str, pa.Array]) -> pa.Table:
        columns = columns | {
            name: clean_ids(columns[name]) for name in ("hotel_id", "booking_id") if name in columns
        }
        if "user_id" in columns:
            columns["user_key"], erased = self.masker.hash_users(columns["user_id"])
            if self.landed.name == LANDED_USERS.name:
                columns = {name: values.filter(pc.invert(erased)) for name, values in columns.items()}
            for name in [
                c.name for c in self.landed.columns if c.personal == "sensitive" and "status" in columns
            ]:
                columns[name] = pc.if_else(erased, pa.scalar(None, pa.string()), columns[name])
        prepared = {name: values for name, values in columns.items() if name != "user_id"}
        if "status" in columns:
            prepared |= {"source_status": columns["status"], "status": self._interpret(columns["status"])}
            prepared["total_price"] = _read_money(columns["total_price"])
        for name in self.extract.times:
            instants = parse_times(engine.connection, columns[name], self.options.timezone)
            prepared |= {name: instants, f"{name}_text": columns[name]}
            prepared[f"{name}_day"] = local_days(instants, self.options.timezone)
        return pa.table(prepared)

    def _interpret(self, statuses: pa.Array) -> pa.Array:
        encoded = statuses.dictionary_encode()
        meanings = {word: interpret(word, self.options.statuses) for word in encoded.dictionary.to_pylist()}
        if unknown := sorted({_quote(word) for word, meaning in meanings.items() if not meaning}):
            raise DaylakeError(
                f"The status {name_some(unknown)} is unknown, so no booking was changed. "
                "Map it to confirmed, cancelled or pending in the setting ikyu.statuses."
            )
        return pa.array(meanings.values(), pa.string()).take(encoded.indices)

    def _has_moved_rows(self, engine: DuckDBEngine, days: Window) -> bool:
        """Whether a row has crossed the window's edge, which only a whole extract can put right."""
        (key,), inside = self.landed.key, within("day", [days])
        now = f"select {key}, {inside} as inside from judged where reason is null"
        before = f"select {key}, {inside} as inside from earlier"
        crossed = (
            f"from ({now}) a full join ({before}) b using ({key}) where b.inside <> coalesce(a.inside, false)"
        )
        return bool(engine.fetch(f"select 1 {crossed} limit 1"))

    def _stage_rows(self, transaction: Transaction, engine: DuckDBEngine, rows: str) -> None:
        try:
            transaction.stage(engine, rows, None)
            transaction.audit_whole(engine, {}, {}, None)
        except AuditError as error:
            key = self.landed.key[0].replace("_key", "_id")
            raise DaylakeError(
                f"The extract of {self.extract.name} has rows with the same {key}. {error}"
            ) from None

    def _stage(
        self,
        transaction: Transaction,
        engine: DuckDBEngine,
        days: Window | None,
        count: int,
        accepts_deletions: bool,
    ) -> Rejects | None:
        name, (key,) = self.extract.name, self.landed.key
        ((bad, example),) = engine.fetch("select count(reason), min(reason) from judged")
        if bad * 2 > count and bad > 1:
            raise DaylakeError(f"{bad:,} of the {count:,} {name} in {SETTING} are bad, such as: {example}.")
        valid = "select * from judged where reason is null"
        if days:
            inside = within("day", [days])
            valid = f"{valid} and {inside} union all by name select * from earlier where not {inside}"
        elif not accepts_deletions:
            ((gone,),) = engine.fetch(f"select count(*) from earlier anti join ({valid}) using ({key})")
            require_few_deletions(f"The extract of {name}", gone, transaction.base.ledger.rows, not count)
        self._stage_rows(transaction, engine, valid)
        place = literal(f"database:{name}")
        rejects = (
            f"select {place} as file, {place} as log, row_number() over (order by reason) as line, reason"
        )
        return None if days else Rejects(f"log <> {place}", f"{rejects} from judged where reason is not null")


def _read_money(texts: pa.Array) -> pa.Array:
    """PostgreSQL's money comes as its locale writes it, such as $1,234.50."""
    if not pc.match_substring_regex(texts, r"[^\d.eE+-]").true_count:
        return texts
    return normalize_numbers({"price": texts}, set(), Clues(",", custom="."), None, "ikyu.queries")["price"][
        0
    ]


def _quote(status: str) -> str:
    """A column that was selected by mistake may hold anything."""
    return status if re.fullmatch(r"(?!(.*\d){5})[\w -]{1,30}", status) else "(some text)"

"""Landing a user's own query. The table shows the rows that the query gives now."""

import hashlib
import re
from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

import pyarrow as pa

from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import AuditError, DaylakeError
from daylake.ingest.database import DatabaseSnapshot, open_database, stamp_sqlite
from daylake.ingest.declarations import PLACES, SqlSource
from daylake.ingest.feeds import Feed, Reply, dump_cursor, load_cursor
from daylake.ingest.formats.records import name_keys
from daylake.ingest.merging import Merger
from daylake.ingest.sources import Landing, Rejects, Request
from daylake.services.databases import parse_url
from daylake.storage.transaction import Transaction
from daylake.tables.sql import identifier, literal

PLACE = "database"
_SORTS_AS_TEXT = re.compile(r"\d{4}-\d\d-\d\d([ T][\d:.]+(Z|\+00:00)?)?")


class DatabaseReader:
    """Lands a `sql_source`: all its rows, or with a cursor only those that have changed."""

    def __init__(self, name: str, source: SqlSource, code: str, setting: str = "", owner: str = "") -> None:
        """Set up the reader. `code` stands for all that the source's `parse` depends on.

        Errors call the URL `setting`. `owner` is the column that tells whose a rejected row is, where that is
        not `source`.
        """
        self.name, self.source, self.setting = name, source, setting or f"url of {name}"
        self.url, self.owner = parse_url(source.url, self.setting), owner
        self.feed = Feed(source, f"The query of {name}", source.parse)
        rules = [str(self.url), source.query, source.typing, source.history, source.parameters]
        self.rules = hashlib.sha256(repr([*rules, source.parse and code]).encode()).hexdigest()[:12]

    def _open(self) -> AbstractContextManager[DatabaseSnapshot]:
        is_personal = bool(self.source.personal or self.source.parse)
        return open_database(self.url, self.setting, self.source.timeout_seconds, is_personal)

    def probe(self) -> str:
        """Return text that changes when the declaration or, most likely, the query's rows do.

        Most changes show in the count, or in the cursor or `updated_at`. The schedule finds the rest.
        """
        declared, query = " ".join([self.rules, *self.source.personal]), self.source.query
        if stamp := stamp_sqlite(self.url, self.setting):
            return f"{declared} {stamp}"
        with self._open() as database:
            if not database.can_narrow(query):
                return declared
            cursor = self._name_columns(database).get(self.source.cursor or "updated_at")
            figures = "count(*) as n" + (f", max({cursor}) as latest" if cursor else "")
            return f"{declared} {[one.to_pylist() for one in self._read(database, figures)]}"

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        """Stage the rows that have changed if the cursor can be trusted, and else all the query's rows."""
        notes, stamp = transaction.base.ledger.notes, stamp_sqlite(self.url, self.setting)
        merger = Merger(self.name, self.source, transaction, engine, None, request.accepts_deletions)
        is_known = notes.get("rules") == self.rules and not merger.is_outdated
        is_trusted = self.source.trusts_cursor or request.is_quick
        reconciles = request.reconciles or request.is_forced or not is_trusted
        if is_known and stamp and stamp == notes["stamp"] and (notes["is_whole"] or not reconciles):
            self.source.require_personal(self.name, transaction.table.column_names)
            return Landing(counts={"rows read": 0})
        database = request.shared.get((self.url, self.source.snapshot or self.name), self._open)
        landing = self._update(merger, database, request) if is_known and not reconciles else None
        landing = landing or self._replace(merger, database, request)
        # Rows that were rejected for lying in the future are read again, even if nothing changes.
        own = {
            "rules": None if landing.again_at else self.rules,
            "origin": self.source.origin,
            "stamp": stamp,
        }
        landing = replace(landing, notes={**(landing.notes or {}), **own})
        if not transaction.find_changed():
            return landing
        if transaction.table.key:
            self._require_unique(transaction, engine)
        return replace(landing, cause=f"the database's {self.name.rpartition('.')[2]}")

    def _require_unique(self, transaction: Transaction, engine: DuckDBEngine) -> None:
        try:
            transaction.audit_whole(engine, {}, {}, None)
        except AuditError as error:
            key = ", ".join(transaction.table.key)
            raise DaylakeError(f"{self.feed.what} has rows with the same {key}. {error}") from None

    def _read(
        self, database: DatabaseSnapshot, columns: str = "*", condition: str | None = None, **more: object
    ) -> Generator[pa.Table, None, None]:
        return database.read(
            self.name, self.source.query, columns, condition, {**self.source.parameters, **more}
        )

    def _replace(self, merger: Merger, database: DatabaseSnapshot, request: Request) -> Landing:
        with closing(self._read(database)) as tables:
            reply = self.feed.fetch(merger.pool.here, PLACE, tables)
        keeps_columns = not reply.rows and merger.transaction.base.ledger.notes.get("rules") == self.rules
        self.feed.replace_all(merger, reply, keeps_columns, request.accepts_deletions)
        notes = merger.notes | {"cursor": dump_cursor(reply.highest), "rows": reply.count, "is_whole": True}
        rejects = self._replace_rejects(merger, reply)
        return Landing(notes, rejects, counts={"rows read": reply.count}, again_at=reply.again_at)

    def _replace_rejects(self, merger: Merger, reply: Reply) -> Rejects:
        merger.reject({PLACE: reply})
        if not self.owner:
            return merger.replace_rejects("true")
        # These reasons name their rows, and so give an order that does not vary as a query's may.
        place = literal(f"{PLACE}:{self.name}")
        columns = f"{place} as file, {place} as {self.owner}, row_number() over (order by reason) as line"
        return Rejects(f"{self.owner} <> {place}", f"select {columns}, reason from {merger.bind_rejects()}")

    def _update(self, merger: Merger, database: DatabaseSnapshot, request: Request) -> Landing | None:
        """Stage the rows at or past the cursor, and the deletions.

        Return None if all rows must be read instead, as when these changes do not explain the count of rows.
        """
        source, notes = self.source, merger.transaction.base.ledger.notes
        since = _make_comparable(load_cursor(notes))
        if not source.cursor or since is None or not database.can_narrow(source.query):
            return None
        names = self._name_columns(database)
        landed = [name for name in merger.transaction.base.stored.column_names if name not in PLACES]
        if source.cursor not in names or not (self.feed.parse or names.keys() == set(landed)):
            return None
        changed = f"{names[source.cursor]} >= :since or {names[source.cursor]} is null"
        with closing(self._read(database, "*", changed, since=since)) as tables:
            reply = self.feed.fetch(merger.pool.here, PLACE, tables, may_be_bad=True)
        (total,) = [
            count for table in self._read(database, "count(*) as n") for count in table[0].to_pylist()
        ]
        merger.declare(reply.parts, keeps_earlier=True)
        if reply.rejects or merger.transaction.is_reshaped:
            return None
        leaving = merger.match_key("incoming")
        replaced = merger.count(matched := f"earlier where {merger.current} and {leaving}")
        if missing := notes["rows"] + reply.rows - replaced - total:
            if self.feed.parse:
                # Such a parser needs whole rows to give their keys.
                return None
            merger.declare(reply.parts, True, self._fetch_keys(merger, database, names).parts)
            if merger.transaction.is_reshaped or merger.count_absent("present") != missing:
                return None
            if not request.accepts_deletions:
                self.feed.require_few_deletions(missing, notes["rows"], not total)
            leaving = f"{leaving} or {merger.current} and not {merger.match_key('present')}"
        # The rows at the cursor's own value come again each time, and are mostly as they were.
        own = ", ".join(map(identifier, landed))
        new = f"(select {own} from incoming except all select {own} from {matched}) as new"
        if missing or replaced != reply.rows or merger.count(new):
            merger.stage(leaving)
        found = {"cursor": dump_cursor(reply.highest) or notes["cursor"], "rows": total, "is_whole": False}
        return Landing({**notes, **merger.notes, **found}, counts={"rows read": reply.count})

    def _name_columns(self, database: DatabaseSnapshot) -> dict[str, str]:
        """Return, by its name in the table, each column as the database's SQL writes it."""
        (empty, *_) = self._read(database, "*", "1 = 0")
        names = name_keys(empty.column_names, self.source.types)
        return dict(zip(names, map(database.quote, empty.column_names), strict=True))

    def _fetch_keys(self, merger: Merger, database: DatabaseSnapshot, names: dict[str, str]) -> Reply:
        keys = self._read(database, ", ".join(names[one] for one in self.source.key))
        bare = replace(self.source, day=None, latest=None, cursor=None)
        return replace(self.feed, source=bare).fetch(merger.pool.here, PLACE, keys)


def _make_comparable(since: Any) -> Any:
    """Return the cursor's value in a form that the database can compare, or None if there is none.

    A database compares text as text, which is right only for ISO times. A `T` becomes a space, which sorts
    before it.
    """
    if not isinstance(since, str):
        return since
    return since[:19].replace("T", " ") if _SORTS_AS_TEXT.fullmatch(since) else None

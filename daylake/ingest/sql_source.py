"""Reading a user's own query. The table shows the rows that the query gives now."""

import hashlib
from functools import partial

from daylake.engines.duckdb import DuckDBEngine
from daylake.engines.tasks import Task
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.database import open_database, stamp_sqlite
from daylake.ingest.declarations import SqlSource
from daylake.ingest.formats.records import type_table
from daylake.ingest.formats.values import Spelling
from daylake.ingest.own_rows import Part, add_batch, declare_columns, gather_parts
from daylake.ingest.rejects import require_few_deletions, require_mostly_valid, tabulate_rejects
from daylake.ingest.sources import Landing, Rejects, Request
from daylake.ingest.splitting import Parsed
from daylake.services.databases import parse_url
from daylake.storage.transaction import Transaction
from daylake.tables.sql import identifier, literal


class SqlReader:
    def __init__(self, name: str, source: SqlSource, url: str) -> None:
        self.name, self.source, self.setting = name, source, f"url of {name}"
        self.url = parse_url(url, self.setting)
        rules = [str(self.url), source.query, source.day, source.key, sorted(source.types.items())]
        self.rules = hashlib.sha256(repr(rules).encode()).hexdigest()[:12]
        self._open = partial(open_database, self.url, self.setting, is_personal=bool(source.personal))

    def probe(self) -> str:
        """A server shows most changes in its count and latest `updated_at`. The schedule finds the rest."""
        declared = " ".join([self.rules, *self.source.personal])
        if stamp := stamp_sqlite(self.url, self.setting):
            return f"{declared} {stamp}"
        with self._open() as database:
            if not database.can_narrow(self.source.query):
                return declared
            names = next(database.read(self.name, self.source.query, condition="1 = 0")).column_names
            figures = "count(*) as n" + (", max(updated_at) as latest" if "updated_at" in names else "")
            summary = next(database.read(self.name, self.source.query, figures)).to_pylist()
            return f"{declared} {summary}"

    def stage(self, transaction: Transaction, engine: DuckDBEngine, request: Request) -> Landing:
        base, stamp = transaction.base, stamp_sqlite(self.url, self.setting)
        notes = {"rules": self.rules, "stamp": stamp}
        if stamp and base.ledger.notes == notes:
            self.source.require_personal(self.name, base.stored.column_names)
            return Landing(counts={"rows read": 0})
        parsed, read, task = Parsed[Part](), 0, Task.here(transaction)
        spelling = Spelling(
            f"the query of {self.name} so that its {{}} is plain", personal=self.source.personal
        )
        database = request.shared.get((self.url, self.name), self._open)
        try:
            for table in database.read(self.name, self.source.query):
                typed = type_table(table, self.source.types, spelling, read + 1)
                add_batch(parsed, task, self.source, self.name, typed)
                read += len(table)
            require_mostly_valid(parsed.rejects, kept := parsed.rows)
        except BadFileError as error:
            raise DaylakeError(f"The query of {self.name} was refused: {error}.") from None
        is_same_query = base.ledger.notes.get("rules") == self.rules
        earlier = () if kept or not is_same_query else base.stored.columns
        declare_columns(transaction, self.source, earlier, parsed.parts)
        self.source.require_personal(self.name, transaction.table.column_names)
        engine.bind("incoming", gather_parts(transaction, parsed.parts))
        if not request.accepts_deletions:
            require_few_deletions(
                f"The query of {self.name}",
                self._count_deleted(transaction, engine, kept),
                base.ledger.rows,
                not kept,
            )
        transaction.stage(engine, "from incoming", None)
        engine.connection.register("rejects", tabulate_rejects("database", parsed.rejects))
        name = literal(self.name)
        return Landing(
            notes,
            Rejects(f"source <> {name}", f"select *, {name} as source from rejects"),
            counts={"rows read": read},
            cause="the database" if transaction.find_changed() else "",
        )

    def _count_deleted(self, transaction: Transaction, engine: DuckDBEngine, kept: int) -> int:
        base, key = transaction.base, self.source.key
        if not key or not set(key) <= set(base.stored.column_names):
            return base.ledger.rows - kept
        engine.bind("earlier", base.files())
        texts = ", ".join(f"{identifier(name)}::varchar" for name in key)
        gone = f"select {texts} from earlier except select {texts} from incoming"
        return int(engine.fetch(f"select count(*) from ({gone})")[0][0])

"""Landing hotels, users and bookings from the source database. Each row shows its current state."""

import hashlib
import logging
from collections.abc import Sequence
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from daylake.databases import connect, find_sqlite_file, parse_url
from daylake.days import Window
from daylake.draft import Draft, open_draft
from daylake.engines.embedded import Embedded, open_embedded
from daylake.errors import AuditError, DaylakeError
from daylake.files.listing import SourceFile
from daylake.rejects import replace_rejects
from daylake.sources import Landing, Source
from daylake.sql import literal, render, within
from daylake.store import Store
from ikyu_etl import times
from ikyu_etl.erasures import purge, read_erased
from ikyu_etl.extracts import Extract
from ikyu_etl.fetching import SETTING, bind, stream
from ikyu_etl.landed import LANDED_BOOKINGS, LANDED_USERS, REJECTED
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

log = logging.getLogger("daylake.ikyu")


class DatabaseSource(Source):
    def __init__(
        self,
        extract: Extract,
        url: str | None,
        store: Store,
        options: IkyuSettings,
        masker: Masker,
        memory_mb: int,
    ) -> None:
        self.extract, self.landed, self.store = extract, extract.landed, store
        self.url = parse_url(url, SETTING) if url else None
        self.hides_changes = self.url is not None and find_sqlite_file(self.url) is None
        self.options, self.masker, self.memory_mb = options, masker, memory_mb

    def span(self, filled: Sequence[date]) -> Window | None:
        return super().span(filled) if self.landed is LANDED_BOOKINGS else None

    def probe(self) -> str:
        """A server shows most changes in its count and latest `updated_at`. The schedule finds the rest."""
        if self.url is None:
            return ""
        query = self.extract.load_query(self.options.queries)
        if stamp := self._stamp(self.url):
            return f"{self.url} {query} {stamp}"
        summary = f"select count(*), max(updated_at) from ({query.rstrip().rstrip(';')}\n) as extracted"
        with connect(self.url, SETTING, f"look at {self.extract.name}") as connection:
            return f"{self.url} {query} {connection.execute(bind(summary, None)).one()}"

    def land(self, days: Window | None) -> Landing:
        if self.url is None:
            return Landing()
        query = self.extract.load_query(self.options.queries)
        recipe = hashlib.sha256(f"{self.url} {query} {self.options.timezone}".encode()).hexdigest()[:16]
        purge(self.store, self.landed, self.memory_mb)
        with open_draft(self.store, self.landed) as draft:
            self.masker.erased = read_erased(self.store)
            notes, stamp = draft.base.ledger.notes, self._stamp(self.url)
            if notes.get("recipe") != recipe or stamp:
                days = None
            if stamp and (notes.get("recipe"), notes.get("stamp")) == (recipe, stamp):
                return Landing(counts={"rows read": 0})
            with open_embedded(self.memory_mb, draft.scratch / "spill") as engine:
                engine.bind("earlier", draft.base.rows())
                count = self._fetch(engine, self.url, query, days)
                if days and self._has_moved_rows(engine, days):
                    days, count = None, self._fetch(engine, self.url, query, None)
                self._stage(draft, engine, days, count)
                # A booking that is in the future now must be looked at again, even in an unchanged file.
                early = engine.fetch("select 1 from judged where reason like '%future' limit 1")
            draft.publish(notes={**notes, "recipe": recipe, "stamp": None if early else stamp})
        return Landing(counts={"rows read": count})

    @staticmethod
    def _stamp(url: sa.URL) -> str | None:
        """SQLite compares times as text, so it is read whole, but only when its file has changed."""
        if (path := find_sqlite_file(url)) is None:
            return None
        if not path.is_file():
            raise DaylakeError(f"The setting {SETTING} names the SQLite file {path}, which does not exist.")
        journal = path.with_name(f"{path.name}-wal")
        files = [path, journal] if journal.exists() and journal.stat().st_size else [path]
        return " ".join(SourceFile(file.name, file).stamp() for file in files)

    def _fetch(self, engine: Embedded, url: sa.URL, query: str, days: Window | None) -> int:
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

    def _prepare(self, engine: Embedded, columns: dict[str, pa.Array]) -> pa.Table:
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

    def _has_moved_rows(self, engine: Embedded, days: Window) -> bool:
        """Whether a row has crossed the window's edge, which only a whole extract can put right."""
        (key,), inside = self.landed.key, within("day", [days])
        now = f"select {key}, {inside} as inside from judged where reason is null"
        before = f"select {key}, {inside} as inside from earlier"
        crossed = (
            f"from ({now}) a full join ({before}) b using ({key}) where b.inside <> coalesce(a.inside, false)"
        )
        return bool(engine.fetch(f"select 1 {crossed} limit 1"))

    def _stage(self, draft: Draft, engine: Embedded, days: Window | None, count: int) -> None:
        name, (key,) = self.extract.name, self.landed.key
        ((bad, example),) = engine.fetch("select count(reason), min(reason) from judged")
        if bad * 2 > count and bad > 1:
            raise DaylakeError(f"{bad:,} of the {count:,} {name} in {SETTING} are bad, such as: {example}.")
        sound = "select * from judged where reason is null"
        if days:
            inside = within("day", [days])
            sound = f"{sound} and {inside} union all by name select * from earlier where not {inside}"
        try:
            draft.stage(engine, sound, None)
        except AuditError as error:
            source_key = key.replace("_key", "_id")
            raise DaylakeError(
                f"The extract of {name} has rows with the same {source_key}. {error}"
            ) from None
        if not days:
            place = literal(f"database:{name}")
            rejects = (
                f"select {place} as file, {place} as log, row_number() over (order by reason) as line, reason"
            )
            replace_rejects(
                self.store,
                engine,
                REJECTED,
                f"log <> {place}",
                f"{rejects} from judged where reason is not null",
            )

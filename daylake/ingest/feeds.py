"""What databases and functions have in common: a reply of rows, and a cursor that says how far they went."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from daylake.engines.tasks import Task
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.declarations import OwnSource
from daylake.ingest.formats.contract import Batch, Reject
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.records import name_keys, type_table
from daylake.ingest.merging import EVERY_ROW, Merger
from daylake.ingest.parsers import judge_rows
from daylake.ingest.parts import Parsed, spool, write_parts
from daylake.ingest.redaction import describe_failure

MAX_DELETED_SHARE, FEW_ROWS = 0.1, 10
_KINDS: dict[type, Callable[[str], Any]] = {
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    bytes: bytes.fromhex,
    **{kind: kind for kind in (int, float, Decimal, str)},
}


def dump_cursor(value: Any) -> list[str] | None:
    """Return a cursor's value as text for the ledger, with the name of its kind."""
    kind = next((kind for kind in _KINDS if isinstance(value, kind)), None)
    return [kind.__name__, value.hex() if kind is bytes else str(value)] if kind else None


def load_cursor(notes: Mapping[str, Any]) -> Any:
    """Return the cursor's value as the source gave it, or None if there is none."""
    name, text = notes.get("cursor") or ("", "")
    return next((read(text) for kind, read in _KINDS.items() if kind.__name__ == name), None)


@dataclass
class Reply(Parsed):
    """The rows of one fetch."""

    count: int = 0
    """How many rows the source gave, whatever became of them."""
    highest: Any = None
    """The highest value of the cursor among them, as the source gave it."""
    rank: Any = None
    """That value with its column's type, which is what orders it."""

    def follow(self, given: pa.ChunkedArray, typed: pa.Array, places: pa.Array) -> None:
        """Advance `highest` to the highest of these values of the cursor.

        A time in the future does not count, since it would hide every later row.
        """
        if pa.types.is_date(typed.type) or pa.types.is_timestamp(typed.type):
            typed = typed.cast(pa.timestamp("us", "UTC"), safe=False)
            typed = pc.if_else(pc.less(typed, datetime.now(UTC) + timedelta(days=1)), typed, None)
        if len(typed) > typed.null_count:
            top = pc.max(typed)
            if type(top.as_py()) is not type(self.rank) or top.as_py() > self.rank:
                self.rank, self.highest = top.as_py(), given[places[typed.index(top).as_py()].as_py()].as_py()


@dataclass(frozen=True)
class Feed:
    """The parsing and landing of one source's replies."""

    source: OwnSource
    what: str
    """How messages name it, such as `The query of shop.orders`."""
    parse: Callable[[pa.Table], Batch] | None = None
    """The source's own typing, which counts the rows that it is given from 0."""

    @property
    def spelling(self) -> Spelling:
        """How the source's text is read, and how messages name its settings."""
        setting = f"{self.what[0].lower()}{self.what[1:]} so that its {{}} is plain"
        return Spelling(setting, personal=self.source.personal, day=self.source.day)

    def fetch(self, task: Task, name: str, tables: Iterable[pa.Table], may_be_bad: bool = False) -> Reply:
        """Parse the whole reply into scratch files, and return it.

        Nothing is staged, so a failure part way loses nothing.
        """
        reply = Reply(may_be_bad=may_be_bad)
        try:
            reply.parts += write_parts(task, spool(task, name, self._parse(tables, reply), reply))
            if not may_be_bad:
                reply.require_mostly_valid()
        except BadFileError as error:
            raise DaylakeError(f"{self.what} was refused: {error}.") from None
        return reply

    def _parse(self, tables: Iterable[pa.Table], reply: Reply) -> Iterator[Batch]:
        source = self.source
        for table in tables:
            batch = judge_rows(self._type(table, line := reply.count + 1), source, self.spelling)
            if source.cursor:
                given = table.column(name_keys(table.column_names, source.types).index(source.cursor))
                reply.follow(given, batch.rows[source.cursor], pc.subtract(batch.lines, line))
            reply.count += len(table)
            yield batch

    def _type(self, rows: pa.Table, line: int) -> Batch:
        if not self.parse:
            return type_table(rows, self.source.types, self.spelling, line)
        try:
            batch = self.parse(rows)
        except DaylakeError:
            raise
        except Exception as error:
            cause = describe_failure(error, self.parse, bool(self.source.personal))
            raise BadFileError(f"parse failed on it: {cause}") from None
        rejects = [Reject(place + line, reason) for place, reason in batch.rejects]
        return replace(batch, lines=pc.add(batch.lines, line), rejects=rejects)

    def require_few_deletions(self, deleted: int, held: int, is_emptied: bool) -> None:
        """Refuse a reply that would take away many of the rows that are held, or all."""
        if (deleted >= FEW_ROWS and deleted > MAX_DELETED_SHARE * held) or (is_emptied and held):
            raise DaylakeError(
                f"{self.what} would delete {deleted:,} of the {held:,} rows that it gave before, so nothing "
                "was changed. If they are meant to go, use `daylake run --accept-deletions`."
            )

    def replace_all(self, merger: Merger, reply: Reply, keeps_columns: bool, accepts_deletions: bool) -> None:
        """Stage the reply as the whole table, unless too many rows would go unasked."""
        base, key = merger.transaction.base, self.source.key
        if merger.had_history:
            merger.retype(self.spelling)
        merger.declare(reply.parts, keeps_columns)
        held = base.ledger.notes.get("current", base.ledger.rows)
        if held and not accepts_deletions:
            has_key = key and set(key) <= set(base.stored.column_names)
            deleted = merger.count_absent("incoming") if has_key else held - reply.rows
            self.require_few_deletions(deleted, held, not reply.rows)
        merger.stage(EVERY_ROW)

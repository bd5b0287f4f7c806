"""Staging the landed table of a user's source: the new rows, in place of those that they replace.

A source with a history keeps each replaced row in the same table, with the time at which it went.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from typing import Any

import pyarrow as pa

from daylake.engines.duckdb import DuckDBEngine
from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.declarations import FILE, GONE, LINE, PLACES, READ, STANDS, OwnSource
from daylake.ingest.fitting import Fitting
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.listing import group_by_size
from daylake.ingest.parts import REJECTS, Parsed, Part
from daylake.ingest.retyping import retype_files
from daylake.ingest.sources import Rejects
from daylake.storage.staging import Cluster, Engine
from daylake.storage.transaction import Transaction
from daylake.tables.declarations import Table, TableFiles
from daylake.tables.sql import identifier, literal

TASK_ROWS = 1_000_000
EVERY_ROW = "true"


class Merger:
    """The merging of one landing's new rows with the landed ones.

    Its queries read the new rows as `incoming`, and the landed ones as `earlier`.
    """

    def __init__(
        self,
        name: str,
        source: OwnSource,
        transaction: Transaction,
        local: DuckDBEngine,
        cluster: Cluster | None = None,
        accepts_deletions: bool = False,
    ) -> None:
        self.name, self.source, self.transaction, self.local = name, source, transaction, local
        self.engine: Engine = cluster or local
        self.pool, base = Pool.open(transaction, cluster), transaction.base
        self.had_history = GONE in base.stored.column_names
        self.keeps_history = source.history or (self.had_history and not accepts_deletions)
        self.inputs: dict[str, TableFiles] = {}
        self.notes: dict[str, Any] = {"typing": source.typing}
        self._rejects = [REJECTS.empty_table()]
        self._retyped: list[Part] | None = None

    @property
    def is_outdated(self) -> bool:
        """Whether the landed rows were typed or kept by another declaration."""
        base = self.transaction.base
        is_same = (
            base.ledger.notes.get("typing") == self.source.typing and self.had_history == self.keeps_history
        )
        return bool(base.stored.columns) and not is_same

    @property
    def current(self) -> str:
        """The condition that a landed row has not been replaced."""
        return STANDS if self.keeps_history else "true"

    def retype(self, spelling: Spelling, replaced: Collection[str] = (), prefix: str = "") -> None:
        """Apply the declaration to the landed rows. Only a history needs those of the `replaced` files."""
        if not self.is_outdated or not self.transaction.base.ledger.rows:
            return
        self.local.bind("stored", self.transaction.base.files())
        current = STANDS if self.had_history and not self.keeps_history else "true"
        skipped = () if self.had_history and self.keeps_history else replaced
        rows = f"select * replace ({literal(prefix)} || {FILE} as {FILE}) from stored where {current}"
        rows = f"from ({rows}) where not {is_among(skipped)}"
        blanks = "typing" not in self.transaction.base.ledger.notes
        try:
            found = retype_files(self.pool.here, self.local, rows, self.source, spelling, blanks)
        except BadFileError as error:
            raise DaylakeError(
                f"The declaration of {self.name} does not fit its landed rows: {error}."
            ) from None
        self._retyped = [part for parsed in found.values() for part in parsed.parts]
        self.reject({name: parsed for name, parsed in found.items() if name not in replaced})

    def declare(self, parts: Sequence[Part], keeps_earlier: bool, present: Sequence[Part] = ()) -> None:
        """Give the table columns that hold the new rows, and the landed ones if any of those stay.

        `present` has the keys that the source has now, for queries to read under that name.
        """
        keeps_earlier |= self.keeps_history and self.had_history
        # A pipeline's table has declared its columns.
        if not self.transaction.base.table.columns:
            fitting = Fitting(self.name, self.source, self.transaction, keeps_earlier, self._retyped)
            self.notes |= fitting.fit(self.pool, [*parts, *present], self.keeps_history)
        earlier = self._find_earlier() if keeps_earlier else self._gather([])
        self.inputs = {"earlier": earlier, "incoming": self._gather(parts), "present": self._gather(present)}

    def count(self, rows: str) -> int:
        """Return the number of rows that this `from` clause gives."""
        query = f"select current_date, count(*) from {rows}"
        return int(self.transaction.ask(self.engine, self.inputs, {"count": query})["count"][0][1])

    def match_key(self, rows: str) -> str:
        """Return the condition that a row of `earlier` has one of the keys of these rows."""
        return f"exists (select 1 from {rows} where {_match(self.source.key, rows, 'earlier', '=')})"

    def count_absent(self, rows: str) -> int:
        """Return the number of landed rows whose key these rows lack. Its type may have changed since."""
        self.inputs["stored"] = self.transaction.base.files()
        same = " and ".join(
            f"cast({rows}.{name} as varchar) = cast(stored.{name} as varchar)"
            for name in map(identifier, self.source.key)
        )
        current = self.current if self.had_history else "true"
        return self.count(f"stored where {current} and not exists (select 1 from {rows} where {same})")

    def stage(self, leaving: str, renamed: Mapping[str, str] | None = None, forgotten: str = "") -> None:
        """Stage the incoming rows in place of the `earlier` ones that meet the condition `leaving`."""
        transaction, days = self.transaction, None
        if not transaction.table.columns:
            return
        if leaving != EVERY_ROW and not transaction.is_reshaped and self._retyped is None:
            day = transaction.table.day_sql
            touched = f"select {day} from incoming union select {day} from earlier where {leaving}"
            days = {
                found for (found,) in transaction.ask(self.engine, self.inputs, {"days": touched})["days"]
            }
        rows = f"select * from incoming union all select * from earlier where not ({leaving})"
        if self.keeps_history:
            rows = self._select_with_history(leaving, renamed or {}, forgotten)
        transaction.stage(self.engine, rows, days, inputs=self.inputs)
        if self.keeps_history or self.source.latest:
            self.notes |= self.count_standing()

    def count_standing(self) -> dict[str, int]:
        """Return how many of the staged rows have not been replaced, and how many of those stand."""
        self.inputs = {"landed": self.transaction.files()}
        current, key = f"landed where {self.current}", ", ".join(map(identifier, self.source.key))
        standing = count = self.count(current)
        if self.source.latest:
            standing = self.count(f"(select distinct {key} from {current}) as standing")
        return {"current": count, "standing": standing}

    def reject(self, read: Mapping[str, Parsed]) -> None:
        """Add rejected rows, by the name of their input."""
        self._rejects += [parsed.tabulate_rejects(name) for name, parsed in read.items() if parsed.rejects]

    def bind_rejects(self) -> str:
        """Return the name under which queries read the added rejected rows."""
        self.local.connection.register("rejects", pa.concat_tables(self._rejects))
        return "rejects"

    def replace_rejects(self, leaving: str, prefix: str = "") -> Rejects:
        """Return the change that puts the added rejected rows in place of those that meet `leaving`."""
        name, new = literal(self.name), self.bind_rejects()
        own = f"select * replace ({literal(prefix)} || file as file) from old where source = {name}"
        added = f"from ({own}) where not ({leaving}) union all by name select *, {name} as source from {new}"
        return Rejects(f"source <> {name}", added)

    def _select_with_history(self, leaving: str, renamed: Mapping[str, str], forgotten: str) -> str:
        """Return the query of the new table, in which replaced rows stay with the time at which they went.

        A row that comes again as it was is no new version, so it keeps the time when it was first read.
        """
        names = [name for name in self.transaction.table.column_names if name not in PLACES]
        own, now = ", ".join(map(identifier, names)), f"cast('{datetime.now(UTC)}' as timestamptz)"
        moves = "".join(f" when {literal(old)} then {literal(new)}" for old, new in renamed.items())
        file = f"case {FILE}{moves} else {FILE} end" if moves else FILE
        new = ", ".join(f"incoming.{identifier(name)}" for name in [*names, FILE, LINE])
        return f"""
            with marked as (
                select *, ({leaving}) and {STANDS} as daylake_leaves
                from earlier where {FILE} <> {literal(forgotten)}
            ),
            known as (select {own}, min({READ}) as {READ} from marked where daylake_leaves group by {own})
            select {new}, coalesce(known.{READ}, {now}) as {READ}, cast(null as timestamptz) as {GONE}
            from incoming left join known on {_match(names, "incoming", "known")}
            union all
            select
                {own}, {file}, {LINE}, coalesce({READ}, {now}),
                case when daylake_leaves then {now} else {GONE} end
            from marked
            where not daylake_leaves
                or not exists (select 1 from incoming where {_match(names, "incoming", "marked")})
        """

    def _find_earlier(self) -> TableFiles:
        """Return the landed rows, with the columns that the table has now."""
        base = self.transaction.base
        if self._retyped is not None:
            return self._gather(self._retyped)
        if not self.transaction.is_reshaped:
            return base.files()
        files = (item for found in base.periods.values() for item in found.items())
        return self._gather([Part(f"{base.url}/{path}", pa.schema([]), rows) for path, rows in files])

    def _gather(self, parts: Sequence[Part]) -> TableFiles:
        """Return the parts as rows of the table, though each may lack columns or have narrower types."""
        table, pool = self.transaction.table, self.pool
        if not pool.spread:
            return pool.here.reach(TableFiles(table, tuple(part.path for part in parts), hive_keys=()))
        groups = [
            group
            for _, alike in groupby(parts, lambda part: part.shift)
            for group in group_by_size(alike, lambda part: part.rows, TASK_ROWS)
        ]
        return pool.here.reach(TableFiles(table, tuple(pool.map(partial(_conform, table), groups))))


def is_among(files: Iterable[str], column: str = FILE) -> str:
    """Return the condition that a row is from one of these files."""
    return f"{column} in ({', '.join(map(literal, ['', *sorted(files)]))})"


def _match(names: Sequence[str], one: str, other: str, sign: str = "is not distinct from") -> str:
    return " and ".join(f"({one}.{name} {sign} {other}.{name})" for name in map(identifier, names))


def _conform(table: Table, task: Task, parts: Sequence[Part]) -> str:
    files = TableFiles(table, tuple(part.path for part in parts), hive_keys=())
    return task.retype(files, table, f"select * replace ({LINE} + {parts[0].shift} as {LINE}) from given")

"""The list of erased people, and bringing a pipeline's landed rows in line with it without their sources."""

import hashlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from daylake.ingest.state import Scrub
from daylake.storage.store import Store
from daylake.storage.transaction import Transaction, open_transaction
from daylake.tables.days import to_ranges
from daylake.tables.declarations import Table, TableFiles
from daylake.tables.sql import identifier, literal, select_nothing

if TYPE_CHECKING:
    import pyarrow as pa

    from daylake.engines.duckdb import DuckDBEngine

BATCH_ROWS = 500_000

MaskAgain = Callable[["pa.RecordBatch", Sequence[str]], "pa.Table"]
"""Masks stored events by today's rules, and blanks those of the visitors that it is given."""


def _seal(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


class ErasedKeys(frozenset[str]):
    """The set of the erased keys' digests. `key in erased` takes the key itself, and not its digest."""

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and super().__contains__(_seal(key))

    @property
    def version(self) -> str:
        """A digest that changes whenever the list does."""
        return _seal(repr(sorted(self)))

    def write_test(self, column: str) -> str:
        """Return the condition on which a row of `landed` has one of the keys in this column."""
        keys = f"select {column} from (select distinct {column} from landed) where sha256({column})"
        return f"coalesce({column} in ({keys} in ({', '.join(map(literal, self)) or 'null'})), false)"


@dataclass(frozen=True)
class ErasureList:
    """The keys of the people who were erased from a pipeline, and of their browsers.

    The store holds a one-way digest of each key, so the list gives away neither the id nor the key.
    """

    store: Store
    events: Table
    """The table of events, whose old versions are scrubbed whenever the list grows."""
    person: str
    """The column that has a person's key, in any table."""
    visitor: str
    """The events' column with a browser's key. One in which an erased person signed in is erased too."""
    filled: Mapping[str, str] = field(default_factory=dict)
    """By column, SQL that also gives a value to the rows that were stored before it existed."""

    def read(self) -> ErasedKeys:
        """Return the list as it is now. Call it under a table's lock, so that no erasure slips past."""
        return ErasedKeys(name.rpartition("/")[2] for name in self.store.folder.scan("erased"))

    def add(self, keys: Collection[str]) -> None:
        """Put the keys on the list."""
        if keys:
            self.store.write_state(self.events.name, Scrub())
        for key in keys:
            self.store.folder.write(f"erased/{_seal(key)}", b"")

    def repair(
        self, table: Table, memory_mb: int, masking: str = "", mask_again: MaskAgain | None = None
    ) -> None:
        """Bring the landed rows in line with the list and with today's columns.

        The events need `mask_again`, and as `masking` some text that changes when its rules do.
        """
        from daylake.engines.duckdb import open_duckdb

        with open_transaction(self.store, table) as transaction:
            notes, erased = transaction.base.ledger.notes, self.read()
            applied = {"masking": masking} if masking else {}
            is_masked = not transaction.is_reshaped and applied.items() <= notes.items()
            if not notes or (is_masked and (not erased or notes.get("erased") == erased.version)):
                return
            with open_duckdb(memory_mb, transaction.scratch / "spill") as engine:
                engine.bind("stored", transaction.base.files())
                engine.fetch(f"create view landed as {select_nothing(table)} union all by name from stored")
                if mask_again:
                    visitors = self._erase_visitors(engine, erased)
                    self._stage_masked(transaction, engine, mask_again, visitors, is_masked)
                    erased = ErasedKeys(erased.union(map(_seal, visitors)))
                else:
                    transaction.stage(engine, self._select_remains(table, erased), None)
            if transaction.find_changed():
                self.store.write_state(table.name, Scrub())
            cause = "a person was erased" if is_masked else "the rows were brought in line with today's rules"
            transaction.publish(notes={**notes, **applied, "erased": erased.version}, cause=cause)

    def _select_remains(self, table: Table, erased: ErasedKeys) -> str:
        """Return the query of what remains of a table once the erased people are taken out.

        A person's own row is removed. Any other row of theirs loses its personal values.
        """
        if self.person not in table.column_names:
            return "from landed"
        if table.key == (self.person,):
            return f"from landed where not {erased.write_test(self.person)}"
        personal = [identifier(column.name) for column in table.columns if column.personal]
        changes = [f"if(is_theirs, null, {name}) as {name}" for name in personal]
        changes += [f"{sql} as {name}" for name, sql in self.filled.items() if name in table.column_names]
        marked = f"select *, {erased.write_test(self.person)} as is_theirs from landed"
        return f"select * replace ({', '.join(changes)}) from ({marked})"

    def _erase_visitors(self, engine: "DuckDBEngine", erased: ErasedKeys) -> list[str]:
        """Return the erased visitors that have rows, and add to the list those that it lacks."""
        theirs = f"from landed where {erased.write_test(self.person)} or {erased.write_test(self.visitor)}"
        found = engine.fetch(f"select distinct {self.visitor} {theirs}") if erased else []
        visitors = [key for (key,) in found if key]
        self.add([key for key in visitors if key not in erased])
        return visitors

    def _stage_masked(
        self,
        transaction: Transaction,
        engine: "DuckDBEngine",
        mask_again: MaskAgain,
        visitors: list[str],
        is_masked: bool,
    ) -> None:
        """Stage every day masked again, or only the visitors' days if the rules are as they were."""
        import pyarrow.parquet

        days, paths = None, list[str]()
        if is_masked:
            theirs = f"{self.visitor} in ({', '.join(map(literal, visitors)) or 'null'})"
            if not (
                days := {day for (day,) in engine.fetch(f"select distinct day from landed where {theirs}")}
            ):
                return
            engine.bind("stored", transaction.base.files(to_ranges(days)))
        for batch in engine.connection.sql("from landed").to_arrow_reader(BATCH_ROWS):
            paths.append(str(transaction.scratch / f"masked-{len(paths)}.parquet"))
            pyarrow.parquet.write_table(mask_again(batch, visitors), paths[-1], store_schema=False)
        transaction.stage(
            engine, "from masked", days, inputs={"masked": TableFiles(transaction.table, (*paths,))}
        )

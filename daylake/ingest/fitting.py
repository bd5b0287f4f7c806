"""Finding the columns of a user's source, which must hold both its new rows and those that stay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from daylake.engines.frames import UNKNOWN, describe_schema, unite_columns
from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.errors import DaylakeError
from daylake.ingest.declarations import FILE, LINE, PLACES, OwnSource
from daylake.ingest.parts import Part
from daylake.storage.transaction import Transaction
from daylake.tables.declarations import Column, TableFiles


@dataclass(frozen=True)
class Fitting:
    """The landed table of one source, before it is given its columns."""

    name: str
    source: OwnSource
    transaction: Transaction
    keeps_earlier: bool
    retyped: Sequence[Part] | None
    """The landed rows, if a new declaration has typed them again."""

    def fit(self, pool: Pool, parts: Sequence[Part], keeps_history: bool) -> dict[str, Any]:
        """Restart the transaction with the fitting columns, and return the notes on them."""
        base = self.transaction.base
        found = [*(self._list_earlier_columns() if self.keeps_earlier else ()), *_describe(parts)]
        typed = {column.name for group in found for column in group if column.type}
        paths = tuple(part.path for part in [*parts, *(self.retyped or ())])
        files = [TableFiles(self.transaction.table, paths), *([base.files()] if self.keeps_earlier else [])]
        (united,) = pool.map(partial(_unite, found), [files])
        own = [column for column in united if column.name not in PLACES]
        places = [Column(*pair) for pair in PLACES.items() if keeps_history or pair[0] in (FILE, LINE)]
        columns = self.source.mark_personal([*own, *places]) if own else ()
        self.transaction.restart(replace(base.table, columns=columns))
        self._require_declared()
        untyped = [column.name for column in own if column.name not in typed]
        return {"untyped": untyped, "shortened": self._list_shortened(parts)}

    def _require_declared(self) -> None:
        names = self.transaction.table.column_names
        self.source.require_personal(self.name, names)
        if names and (absent := sorted(self.source.types.keys() - set(names))):
            raise DaylakeError(f"{self.name} declares a type for {absent[0]}, but has no such column.")
        if self.source.history and (taken := {"valid_from", "valid_to"}.intersection(names)):
            raise DaylakeError(f"{self.name} has a column {min(taken)}, which its history needs. Rename it.")

    def _list_shortened(self, parts: Sequence[Part]) -> list[tuple[str, str]]:
        """Refuse a name such as `cost` if its files mean different things by it, or split one in two."""
        earlier = self.transaction.base.ledger.notes.get("shortened", ()) if self.keeps_earlier else ()
        pairs = {(bare, signed) for bare, signed in earlier if signed not in self.source.types}
        found = sorted(pairs.union(*(part.shortened for part in parts)))
        for bare, signed in found:
            meanings = [other for name, other in found if name == bare]
            if len(meanings) > 1 or signed in self.transaction.table.column_names:
                raise DaylakeError(
                    f"The headings that give {self.name} its column {bare} differ in their signs. "
                    f"To keep them apart, name {' and '.join(meanings)} in its types."
                )
        return found

    def _list_earlier_columns(self) -> list[Sequence[Column]]:
        """Return the columns of the landed rows, in groups.

        A column that has had only nulls is stored as text. Its type is given as unknown, so that it takes
        that of its first values.
        """
        base = self.transaction.base
        untyped = [(name, "string") for name in base.ledger.notes.get("untyped", ())]
        return [
            [replace(one, type=UNKNOWN) if (one.name, one.type) in untyped else one for one in columns]
            for columns in ([base.stored.columns] if self.retyped is None else _describe(self.retyped))
        ]


def _describe(parts: Sequence[Part]) -> list[tuple[Column, ...]]:
    return [describe_schema(schema) for schema in dict.fromkeys(part.schema for part in parts)]


def _unite(found: Sequence[Sequence[Column]], task: Task, files: Sequence[TableFiles]) -> tuple[Column, ...]:
    return unite_columns(found, [*map(task.reach, files)])

"""Audit, then publish: a draft gathers staged days of one table and commits them all or none."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any
from uuid import uuid4

from daylake.audits import enforce_audits
from daylake.days import describe, stretches
from daylake.engines import Engine
from daylake.home import lock
from daylake.ledger import Day, Ledger
from daylake.sql import Parameters, cast, identifier, within
from daylake.store import PERIOD, Snapshot, Store, commit
from daylake.tables import Rows, Table

EMPTY = Day(0, 0, "")


class Draft:
    def __init__(self, base: Snapshot, scratch: Path) -> None:
        self.base = base
        self.table = base.table
        self.scratch = scratch
        self.days: dict[date, Day] = {}
        self._files: dict[str, dict[Path, int]] = {}
        self._replaced: set[str] = set()

    def stage(
        self, engine: Engine, sql: str, days: Collection[date] | None, parameters: Parameters | None = None
    ) -> None:
        """Stage and audit the query's rows in place of those of `days`, or of the whole table.

        Days that share a file must be staged in the same call.
        """
        table, query, filled = self.table, self._type(sql), self.base.ledger.filled
        periods = {table.period_of(day) for day in (filled if days is None else days)}
        if days is not None:
            query += f" where {within(table.day_sql, stretches(days))}"
            if others := {day for day in filled if table.period_of(day) in periods} - set(days):
                engine.bind("carried", self.base.rows(stretches(others)))
                query += " union all select * from carried"
        self.days |= dict.fromkeys(filled if days is None else days, EMPTY)
        self.days |= self._count(engine, self._write(engine, query), days, parameters or {})
        self._replaced |= periods

    def append(self, engine: Engine, files: Mapping[str, Mapping[Path, int]]) -> None:
        """Stage and audit files that a reader wrote, by period, to go beside those that are there."""
        for day, added in self._count(engine, self._take(files), None, {}).items():
            self.days[day] = self.days.get(day, self.base.ledger.days.get(day, EMPTY)).plus(added)

    def link(self, engine: Engine, source: Snapshot, days: Collection[date], parameters: Parameters) -> None:
        """Stage and audit another table's days as hard links to its files, which never change."""
        folder = self.scratch / uuid4().hex
        folder.mkdir()
        for period in map(self.table.period_of, days):
            self._replaced.add(period)
            for path, rows in source.files.get(period, {}).items():
                link = folder / uuid4().hex
                link.hardlink_to(source.folder / path)
                self._files.setdefault(period, {})[link] = rows
        known = {day: source.ledger.days.get(day, EMPTY) for day in days}
        counted = self._count(engine, tuple(map(str, folder.iterdir())), days, parameters, hashed=False)
        self.days |= {day: counted.get(day, EMPTY)._replace(content=known[day].content) for day in days}

    def discard(self) -> None:
        self.days, self._files, self._replaced = {}, {}, set()

    def _type(self, sql: str) -> str:
        typed = ", ".join(cast(identifier(column.name), column) for column in self.table.columns)
        return f"select * from (select {typed} from ({sql}) as built) as typed"

    def _write(self, engine: Engine, query: str) -> tuple[str, ...]:
        period = f"substring(cast({self.table.day_sql} as varchar), 1, {self.table.period_length})"
        query = f"select *, {period} as {PERIOD} from ({query}) as staging"
        return self._take(engine.write(query, self.scratch / uuid4().hex, PERIOD))

    def _take(self, written: Mapping[str, Mapping[Path, int]]) -> tuple[str, ...]:
        for period, files in written.items():
            self._files.setdefault(period, {}).update(files)
        return tuple(str(file) for files in written.values() for file in files)

    def _count(
        self,
        engine: Engine,
        files: tuple[str, ...],
        days: Collection[date] | None,
        parameters: Parameters,
        hashed: bool = True,
    ) -> dict[date, Day]:
        table = self.table
        engine.bind("staged", Rows(table, files, None if days is None else tuple(stretches(days))))
        warnings = enforce_audits(engine, table, None if days is None else set(days), parameters)
        content = f"sum(cast(hash({', '.join(map(identifier, table.column_names))}) as decimal(38, 0)))"
        totals = "".join(f", coalesce(sum({identifier(name)}), 0)" for name in table.totals)
        counted = engine.fetch(
            f"select {table.day_sql}, count(*), {content if hashed else 0}{totals} from staged group by 1"
        )
        return {
            day: Day(
                rows,
                int(digest) % 2**64,
                "",
                warnings.get(day),
                dict(zip(table.totals, map(str, sums), strict=True)) or None,
            )
            for day, rows, digest, *sums in counted
        }

    def publish(
        self,
        inputs: Mapping[date, str] | None = None,
        notes: Mapping[str, Any] | None = None,
        rewrite: Collection[date] = (),
    ) -> None:
        """Commit the staged days. Files whose rows did not change stay, unless a day is in `rewrite`."""
        table, old = self.table, self.base.ledger
        changed = {day for day, new in self.days.items() if new[:2] != old.days.get(day, EMPTY)[:2]}
        periods = {table.period_of(day) for day in changed.union(rewrite)}
        days = {day: new._replace(inputs=inputs[day] if inputs else "") for day, new in self.days.items()}
        ledger = Ledger({**old.days, **days}, old.notes if notes is None else notes)
        if not periods and ledger == old:
            return
        added, replaced = (
            {period: self._files.get(period, {}) for period in periods},
            periods & self._replaced,
        )
        removed = sum(day.rows for at, day in old.days.items() if table.period_of(at) in replaced)
        if old.rows - removed + sum(sum(files.values()) for files in added.values()) != ledger.rows:
            raise RuntimeError(f"The staged files of {table.name} do not hold the rows that were counted.")
        summary = {"days": describe(days, most=20), "rows": sum(day.rows for day in days.values())}
        commit(self.base, replaced, added, ledger, summary)


@contextmanager
def open_draft(store: Store, table: Table) -> Iterator[Draft]:
    """Become the table's only writer. Read the inputs inside, so a later commit never has older inputs."""
    scratch = store.root / "staging" / table.name
    with lock(store.root, table.name):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        try:
            yield Draft(store.snapshot(table), scratch)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

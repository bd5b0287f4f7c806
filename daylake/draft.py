"""Audit, then publish: a draft gathers staged days of one table and commits them all or none."""

import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from pathlib import Path
from typing import Any
from uuid import uuid4

from daylake.audits import judge, list_audits, write_question
from daylake.days import Window, describe, stretches
from daylake.engines import PERIOD, Answers, Engine, Files, Order
from daylake.engines.embedded import Embedded
from daylake.folders import is_remote
from daylake.home import lock
from daylake.ledger import Day, Ledger
from daylake.sql import Parameters, cast, identifier, within
from daylake.store import Snapshot, Store, commit
from daylake.tables import Rows, Table

EMPTY = Day(0, 0, "")
_COUNTS = "counts by day"


class Draft:
    def __init__(self, base: Snapshot, scratch: Path) -> None:
        self.base = base
        self.table = base.table
        self.scratch = scratch
        self.remote_scratch = f"staging/{uuid4().hex}"
        """Inside the store, for an engine that writes to object storage."""
        self.days: dict[date, Day] = {}
        self._files: dict[str, dict[str, int]] = {}
        self._replaced: set[str] = set()

    def stage(
        self,
        engine: Engine,
        sql: str,
        days: Collection[date] | None,
        parameters: Parameters | None = None,
        inputs: Mapping[str, Rows] | None = None,
    ) -> None:
        """Stage and audit the query's rows in place of those of `days`, or of the whole table.

        Days that share a file must be staged in the same call.
        """
        table, inputs, filled = self.table, dict(inputs or {}), self.base.ledger.filled
        periods = {table.period_of(day) for day in (filled if days is None else days)}
        typed = ", ".join(cast(identifier(column.name), column) for column in table.columns)
        query = f"select * from (select {typed} from ({sql}) as built) as typed"
        if days is not None:
            query += f" where {within(table.day_sql, stretches(days))}"
            if others := {day for day in filled if table.period_of(day) in periods} - set(days):
                inputs["carried"] = self.base.rows(stretches(others))
                query += " union all select * from carried"
        direct = engine.writes_to_storage and is_remote(self.base.url)
        folder = f"{self.base.store.url}/{self.remote_scratch}" if direct else self.scratch
        order = Order(table, self._add_period(query), inputs, _windows(days), self._ask(parameters or {}))
        files, answers = engine.stage(order, f"{folder}/{uuid4().hex}")
        self.days |= dict.fromkeys(filled if days is None else days, EMPTY) | self._read(answers, days)
        self._replaced |= periods
        self._take(files)

    def append(self, engine: Embedded, files: Files) -> None:
        """Stage and audit files that a reader wrote, to go beside those that are there."""
        for day, added in self._read(engine.answer(self.table, files, None, self._ask({})), None).items():
            self.days[day] = self.days.get(day, self.base.ledger.days.get(day, EMPTY)).plus(added)
        self._take(files)

    def link(
        self, engine: Embedded, source: Snapshot, days: Collection[date], parameters: Parameters
    ) -> None:
        """Stage and audit another table's days as hard links to its files, which never change."""
        files: dict[str, dict[str, int]] = {self.table.period_of(day): {} for day in days}
        for period, links in files.items():
            for path, rows in source.files.get(period, {}).items():
                link = self.scratch / uuid4().hex
                link.hardlink_to(f"{source.url}/{path}")
                links[str(link)] = rows
        engine.bind(source.table.name, source.rows(stretches(days)))
        counted = self._read(
            engine.answer(self.table, files, None, self._ask(parameters, hashed=False)), days
        )
        for day in days:
            self.days[day] = counted.get(day, EMPTY)._replace(
                content=source.ledger.days.get(day, EMPTY).content
            )
        self._replaced |= files.keys()
        self._take(files)

    def compact(self, engine: Embedded, periods: Collection[str]) -> None:
        """Commit these periods' rows again, in as few files as will do."""
        ledger = self.base.ledger
        days = stretches(day for day in ledger.filled if self.table.period_of(day) in periods)
        order = Order(
            self.table, self._add_period("select * from old"), {"old": self.base.rows(days)}, None, {}
        )
        files, _ = engine.stage(order, str(self.scratch / uuid4().hex))
        if any(sum(files[period].values()) != sum(self.base.files[period].values()) for period in periods):
            raise RuntimeError(f"Compacting {self.table.name} would change its rows.")
        commit(self.base, periods, files, ledger, {"days": "none: files were compacted", "rows": 0})

    def _add_period(self, query: str) -> str:
        period = f"substring(cast({self.table.day_sql} as varchar), 1, {self.table.period_length})"
        return f"select *, {period} as {PERIOD} from ({query}) as staging"

    def discard(self) -> None:
        self.days, self._files, self._replaced = {}, {}, set()

    def _take(self, written: Files) -> None:
        for period, files in written.items():
            self._files.setdefault(period, {}).update(files)

    def _ask(self, parameters: Parameters, hashed: bool = True) -> dict[str, str]:
        table = self.table
        content = f"sum(cast(hash({', '.join(map(identifier, table.column_names))}) as decimal(38, 0)))"
        totals = "".join(f", coalesce(sum({identifier(name)}), 0)" for name in table.totals)
        counts = (
            f"select {table.day_sql}, count(*), {content if hashed else 0}{totals} from staged group by 1"
        )
        return {audit.name: write_question(audit, parameters) for audit in list_audits(table)} | {
            _COUNTS: counts
        }

    def _read(self, answers: Answers, days: Collection[date] | None) -> dict[date, Day]:
        warnings = judge(self.table, answers, None if days is None else set(days))
        counted = {}
        for day, rows, content, *sums in answers[_COUNTS]:
            totals = dict(zip(self.table.totals, map(str, sums), strict=True))
            counted[day] = Day(int(rows), int(content) % 2**64, "", warnings.get(day), totals or None)
        return counted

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
        added = {period: self._files.get(period, {}) for period in periods}
        replaced = periods & self._replaced
        removed = sum(day.rows for at, day in old.days.items() if table.period_of(at) in replaced)
        if old.rows - removed + sum(sum(files.values()) for files in added.values()) != ledger.rows:
            raise RuntimeError(f"The staged files of {table.name} do not hold the rows that were counted.")
        summary = {"days": describe(days, most=20), "rows": sum(day.rows for day in days.values())}
        commit(self.base, replaced, added, ledger, summary)


def _windows(days: Collection[date] | None) -> tuple[Window, ...] | None:
    return None if days is None else tuple(stretches(days))


@contextmanager
def open_draft(store: Store, table: Table) -> Iterator[Draft]:
    """Become the table's only writer. Read the inputs inside, so a later commit never has older inputs."""
    scratch = store.root / "staging" / table.name
    with lock(store.root, table.name):
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        draft = Draft(store.snapshot(table), scratch)
        try:
            yield draft
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            store.folder.clear(draft.remote_scratch)

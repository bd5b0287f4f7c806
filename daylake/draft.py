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


class Draft:
    def __init__(self, base: Snapshot, scratch: Path) -> None:
        self.base = base
        self.scratch = scratch
        self.days: dict[date, Day] = {}
        self._files: dict[str, Mapping[Path, int]] = {}

    def stage(
        self, engine: Engine, sql: str, days: Collection[date] | None, parameters: Parameters | None = None
    ) -> None:
        """Stage and audit the query's rows for `days`, or for the whole table.

        Days that share a file must be staged in the same call.
        """
        table = self.base.table
        windows = None if days is None else tuple(stretches(days))
        typed = ", ".join(cast(identifier(column.name), column) for column in table.columns)
        query = f"select * from (select {typed} from ({sql}) as built) as typed"
        if days is not None and windows is not None:
            query += f" where {within(table.day_sql, windows)}"
            periods = {table.period_of(day) for day in days}
            others = {day for day in self.base.ledger.filled if table.period_of(day) in periods} - set(days)
            if others:
                engine.bind("carried", self.base.rows(stretches(others)))
                query += " union all select * from carried"
        period = f"substring(cast({table.day_sql} as varchar), 1, {table.period_length})"
        query = f"select *, {period} as {PERIOD} from ({query}) as staging"
        files = engine.write(query, self.scratch / uuid4().hex, PERIOD)

        engine.bind("staged", Rows(table, tuple(str(f) for group in files.values() for f in group), windows))
        warnings = enforce_audits(engine, table, None if days is None else set(days), parameters or {})
        columns = ", ".join(map(identifier, table.column_names))
        counted = engine.fetch(
            f"select {table.day_sql}, count(*), sum(hash({columns})) from staged group by 1"
        )
        self.days.update(dict.fromkeys(self.base.ledger.filled if days is None else days, Day(0, 0, "")))
        self.days.update(
            {day: Day(rows, int(content) % 2**64, "", warnings.get(day)) for day, rows, content in counted}
        )
        self._files.update(files)

    def publish(
        self,
        inputs: Mapping[date, str] | None = None,
        notes: Mapping[str, Any] | None = None,
        rewrite: Collection[date] = (),
    ) -> None:
        """Commit the staged days. Files whose rows did not change stay, unless a day is in `rewrite`."""
        table, old = self.base.table, self.base.ledger
        changed = {day for day, new in self.days.items() if new[:2] != old.days.get(day, (0, 0))[:2]}
        periods = {table.period_of(day) for day in changed.union(rewrite)}
        days = {day: new._replace(inputs=inputs[day] if inputs else "") for day, new in self.days.items()}
        ledger = Ledger({**old.days, **days}, old.notes if notes is None else notes)
        if periods or ledger != old:
            files = {period: self._files.get(period, {}) for period in periods}
            counted = sum(day.rows for at, day in ledger.days.items() if table.period_of(at) in periods)
            if (written := sum(rows for group in files.values() for rows in group.values())) != counted:
                raise RuntimeError(
                    f"{table.name}: the staged files hold {written} rows, not the {counted} counted"
                )
            summary = {"days": describe(days, most=20), "rows": sum(day.rows for day in days.values())}
            commit(self.base, files, ledger, summary)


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

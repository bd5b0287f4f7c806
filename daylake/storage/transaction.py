"""Audit, then publish: a transaction gathers staged days of one table and commits them all or none."""

import random
import re
import shutil
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

from daylake.errors import AuditError
from daylake.storage.folder_interface import STAGING
from daylake.storage.ledger import EMPTY, Day, Ledger, dump_declaration
from daylake.storage.locks import lock_free
from daylake.storage.periods import Periods
from daylake.storage.snapshots import PeriodFiles, Snapshot, open_snapshot
from daylake.storage.staging import PERIOD, Arrangement, Cluster, Engine, StageRequest
from daylake.storage.store import Store
from daylake.tables.audits import Findings, Results, judge, list_audits, write_audit_query
from daylake.tables.comparing import select_equal_days
from daylake.tables.days import Window, describe, to_ranges
from daylake.tables.declarations import Parameters, Table, TableFiles
from daylake.tables.sql import cast, identifier, select_nothing, within

_COUNTS, _EQUAL = "counts of staged days", "days that equal the published ones"


class Prepared(NamedTuple):
    """One batch's request to an engine, and the function that takes in the engine's answer."""

    request: StageRequest
    finish: Callable[[PeriodFiles, Results], None]


class Transaction:
    """One commit to a table in the making, which stages and audits files and then publishes them together."""

    def __init__(self, base: Snapshot, scratch: Path) -> None:
        self.base, self.scratch = base, scratch
        self.remote_scratch = f"{STAGING}/{uuid4().hex}"
        """Inside the store, for an engine that writes to object storage."""
        self.rewritten: frozenset[date] = frozenset()
        """The days whose files are replaced even if their rows are the same."""
        self._dropped: set[date] = set()
        self.restart(base.table)

    def restart(self, table: Table | None = None) -> None:
        """Drop everything that is staged, and start again with `table` if one is given.

        If its shape differs from the stored one, the commit will drop all the old rows too.
        """
        self.table: Table = table or self.table
        self.is_reshaped = self.table.shape != self.base.stored.shape
        self.days: dict[date, Day] = {}
        self._old = Ledger() if self.is_reshaped else self.base.ledger
        self._periods = Periods(self.table, {} if self.is_reshaped else self.base.periods, self._old)
        self._files: dict[str, dict[str, int]] = {}
        self._replaced: set[str] = set()
        self._warnings: Mapping[str, Findings] | None = None

    @property
    def has_years(self) -> bool:
        """Whether any of the table's files, stored or staged, holds a whole year."""
        return bool(self._periods.years or self._periods.outgrown)

    def stage(
        self,
        engine: Engine,
        sql: str,
        days: Collection[date] | None,
        inputs: Mapping[str, TableFiles] | None = None,
        audited: bool = True,
    ) -> None:
        """Stage and audit the query's rows in place of those of `days`, or of the whole table."""
        self.carry_out(engine, [self.prepare(sql, days, {}, inputs, audited)])

    def carry_out(self, engine: Engine, batches: Sequence[Prepared]) -> None:
        """Stage these batches, which must share no file. A cluster does them side by side."""
        done = self._run(engine, [batch.request for batch in batches])
        for batch, (files, results) in zip(batches, done, strict=True):
            batch.finish(files, results)

    def prepare(
        self,
        sql: str,
        days: Collection[date] | None,
        parameters: Parameters,
        inputs: Mapping[str, TableFiles] | None,
        audited: bool = True,
        expected_rows: int | None = None,
        later: Collection[date] | None = None,
    ) -> Prepared:
        """Return the work of staging one batch, for `carry_out`.

        Days that share a file must be in the same batch, or be named in `later` until their turn. A year of
        few rows can be given a single file only if `later` is passed.
        """
        table, inputs, filled, periods = self.table, dict(inputs or {}), self._old.filled, self._periods
        covered = set(filled if days is None else days)
        self.rewritten |= periods.split_outgrown(covered)
        touched = set(map(periods.find, covered | periods.split_days))
        query = select_typed(table, sql, None if days is None else to_ranges(days))
        pinned = set(map(periods.find, [*self.rewritten, *self._dropped, *(later or ())]))
        # A period that only gains days gets one more file, so that its other rows need not be written again.
        extended = periods.find_roomy(touched - pinned - self._replaced, covered.intersection(filled))
        fresh = touched - self._replaced - extended
        others = {day for day in filled if periods.find(day) in fresh}.difference(covered, later or ())
        dropped = others & self._dropped
        if others := others - dropped:
            inputs["carried"] = self.base.files(to_ranges(others))
            query += " union all select * from carried"
        queries = self._write_queries(parameters or {}) if audited else {}
        if audited and (earlier := covered.intersection(filled)):
            inputs["published"] = self.base.files(None if days is None else to_ranges(earlier))
            rows = sum(self._old.days[day].rows for day in earlier)
            queries[_EQUAL] = select_equal_days(table, "staged", "published", rows)
        spared = fresh.difference(self._files, pinned)

        def arrange(results: Results) -> Arrangement:
            counts = {day: int(rows) for day, rows, *_ in results.get(_COUNTS, ())}
            if later is not None:
                periods.join_small_years(counts, [*self._files, *self._replaced])
            moved = covered.intersection(filled).union(counts) - {day for (day,) in results.get(_EQUAL, ())}
            unchanged = spared.difference(map(periods.find, moved)) if _EQUAL in results else set()
            return Arrangement(periods.years, unchanged & self.base.periods.keys())

        def finish(files: PeriodFiles, results: Results) -> None:
            if not all(re.fullmatch(r"\d{4}(-\d\d)*", period) for period in files):
                raise AuditError(
                    "required_values",
                    f"{table.name} has rows whose {table.day} is null or no day from the year 1 to 9999. "
                    "Filter them out, or declare that the table has no day with `-- day: none`.",
                    (),
                )
            counted = self._read(results, None if days is None else covered) if audited else {}
            self.days |= dict.fromkeys(covered | dropped, EMPTY) | counted
            years, unchanged = arrange(results)
            self._replaced |= set(map(periods.find, covered | periods.split_days)) - unchanged - extended
            self._replaced |= periods.split_years
            for period, found in files.items():
                if (period := period[:4] if period[:4] in years else period) not in unchanged:
                    self._take({period: found})

        windows = None if days is None else tuple(to_ranges(days))
        request = StageRequest(
            table, self._add_period(query), inputs, windows, queries, expected_rows, arrange
        )
        return Prepared(request, finish)

    def append(self, engine: Engine, files: PeriodFiles) -> None:
        """Stage and audit files that a reader wrote, to be added to the table's existing files."""
        results = self.ask(engine, {"staged": self._gather(files)}, self._write_queries({}))
        for day, added in self._read(results, None).items():
            self.days[day] = self.days.get(day, self._old.days.get(day, EMPTY)).plus(added)
        self._take(files)

    def link(self, engine: Engine, source: Snapshot, days: Collection[date], parameters: Parameters) -> None:
        """Stage and audit whole files of another table, which has this one's columns and maybe more.

        On disk they become hard links. In object storage, the commit has the server copy them.
        """
        files: dict[str, dict[str, int]] = {self.table.period_of(day): {} for day in days}
        for period, links in files.items():
            for path, rows in source.periods.get(period, {}).items():
                file = f"{source.url}/{path}"
                if not source.store.is_remote:
                    (link := self.scratch / uuid4().hex).hardlink_to(file)
                    file = str(link)
                links[file] = rows
        inputs = {"staged": self._gather(files), source.table.name: source.files(to_ranges(days))}
        old, theirs = self._old.days, {day: source.ledger.days.get(day, EMPTY) for day in days}
        # An exact copy takes its input's versions, so a day that still has that version needs no comparing.
        is_copy, queries = self.table.shape == source.stored.shape, self._write_queries(parameters)
        alike = [day for day in days if day in old and 0 < old[day].rows == theirs[day].rows]
        if doubtful := to_ranges(
            day for day in alike if not is_copy or old[day].content != theirs[day].content
        ):
            inputs["published"] = self.base.files(doubtful)
            rows = sum(map(self._old.rows_in, doubtful))
            inputs["doubtful"] = replace(inputs["staged"], days=tuple(doubtful))
            queries[_EQUAL] = select_equal_days(self.table, "doubtful", "published", rows)
        # The input's own audit has shown that these rows have no key twice.
        passed: Results = {"unique_key": []} if self.table.key == source.stored.key else {}
        queries = {name: sql for name, sql in queries.items() if name not in passed}
        counted = self._read({**passed, **self.ask(engine, inputs, queries)}, set(days))
        for day in days:
            found = counted.get(day, EMPTY)
            is_new = is_copy and found.content != old.get(day, EMPTY).content
            self.days[day] = found._replace(content=theirs[day].content) if is_new else found
        self._replaced |= files.keys()
        self._take(files)

    def mark_empty(self, days: Iterable[date]) -> None:
        """Record these days as built and empty, unless rows were staged for them.

        Call it after staging the whole table, whose query says nothing of the days that have no rows.
        """
        self.days = dict.fromkeys(days, EMPTY) | self.days

    def drop(self, days: Iterable[date]) -> None:
        """Take days out of the table and its ledger. Call it before staging, and `stage_dropped` after."""
        self._dropped.update(days)

    def stage_dropped(self, engine: Engine) -> None:
        """Stage the removal of the rows of those dropped days that no batch has already left out."""
        if left := self._dropped.intersection(self._old.filled).difference(self.days):
            self.stage(engine, select_nothing(self.table), left, audited=False)

    def audit_whole(
        self,
        engine: Engine,
        parameters: Parameters,
        others: Mapping[str, TableFiles],
        days: Container[date] | None,
    ) -> None:
        """Run the audits that read the whole table, as it would be after the commit.

        A blocking audit raises only for bad rows that are on `days` or have no day. If `days` is None, every
        bad row counts.
        """
        if audits := [audit for audit in list_audits(self.table) if audit.whole]:
            queries = {audit.name: write_audit_query(audit, parameters) for audit in audits}
            results = self.ask(engine, {**others, self.table.name: self.files()}, queries)
            judge(self.table, [audit for audit in audits if audit.blocking], results, days)
            self._warnings = judge(
                self.table, [audit for audit in audits if not audit.blocking], results, None
            )

    def files(self, windows: Iterable[Window] | None = None) -> TableFiles:
        """Return the table's files as they would be after the commit, to be read on the days of `windows`."""
        base = self.base
        kept = {} if self.is_reshaped else {p: f for p, f in base.periods.items() if p not in self._replaced}
        paths = [f"{base.url}/{path}" for files in kept.values() for path in files]
        staged = self._gather(self._files)
        return replace(
            staged, paths=(*paths, *staged.paths), days=None if windows is None else tuple(windows)
        )

    def find_changed(self) -> set[date]:
        """Return the staged days whose rows differ from the published ones.

        If the table's shape has changed, every day that had rows counts as changed too.
        """
        old = self.base.ledger.days
        changed = {
            day
            for day, new in self.days.items()
            if (new.rows, new.content) != ((was := old.get(day, EMPTY)).rows, was.content)
        }
        return changed | {*self.base.ledger.filled} if self.is_reshaped else changed

    def write_ledger(
        self, fingerprints: Mapping[date, str] | None = None, notes: Mapping[str, Any] | None = None
    ) -> Ledger:
        """Return the ledger that the commit would have, without storing it."""
        staged = self.days
        if fingerprints:
            staged = {day: Day(*new[:2], fingerprints[day], *new[3:]) for day, new in staged.items()}
        return Ledger(
            {
                day: found
                for day, found in {**self._old.days, **staged}.items()
                if found.rows or day not in self._dropped
            },
            self.base.ledger.notes if notes is None else notes,
            dump_declaration(self.table),
            self._old.warnings if self._warnings is None else self._warnings,
            self._old.changes,
        )

    def publish(
        self,
        fingerprints: Mapping[date, str] | None = None,
        notes: Mapping[str, Any] | None = None,
        cause: str = "",
    ) -> Ledger:
        """Commit the staged days, and return the table's ledger. If nothing has changed, no commit is made.

        Files whose rows did not change stay, unless one of their days is in `rewritten`.
        """
        from daylake.storage.commits import commit

        table, old, ledger = self.table, self._old, self.write_ledger(fingerprints, notes)
        changed = self.find_changed()
        periods = set(map(self._periods.find, changed | self.rewritten)) | self._periods.split_years
        is_new = self.is_reshaped and bool(self.days or notes)
        # As they are stored, since a tuple in the notes comes back as a list.
        if not periods and not is_new and replace(ledger, declared=old.declared).dump() == old.dump():
            return self.base.ledger
        # The days of a former shape may have been those of a personal column.
        listed = {day for day in changed if day in ledger.days} if self.is_reshaped else changed
        ledger = replace(ledger, changes=old.list_changes(listed, cause))
        added = {period: self._files.get(period, {}) for period in periods}
        replaced = periods & self._replaced
        removed = sum(day.rows for at, day in old.days.items() if self._periods.find(at) in replaced)
        if old.rows - removed + sum(sum(files.values()) for files in added.values()) != ledger.rows:
            raise RuntimeError(f"The staged files of {table.name} do not hold the rows that were counted.")
        summary = {
            "days": describe(changed, limit=20) if table.day else "all" if changed else "",
            "rows": ledger.rows,
            "cause": cause,
        }
        commit(self.base, table, replaced, added, ledger, summary)
        return ledger

    def name_folder(self, engine: Engine) -> str:
        """Return a new folder for the engine's files. It is removed when the transaction ends."""
        store = self.base.store
        direct = engine.writes_to_storage and store.is_remote
        return f"{f'{store.url}/{self.remote_scratch}' if direct else self.scratch}/{uuid4().hex}"

    def ask(self, engine: Engine, inputs: Mapping[str, TableFiles], queries: Mapping[str, str]) -> Results:
        """Run these queries over the given files, and return their rows by name.

        Each query's first column must be a date.
        """
        _, results = engine.stage(
            StageRequest(self.table, None, inputs, None, queries), self.name_folder(engine)
        )
        return results

    def set_aside(
        self, engine: Engine, queries: Sequence[str], inputs: Mapping[str, TableFiles]
    ) -> TableFiles:
        """Write the queries' rows, with the table's columns, to files that are no part of the commit."""
        done = self._run(engine, [StageRequest(self.table, self._add_period(one), inputs) for one in queries])
        paths = tuple(path for files, _ in done for path in self._gather(files).paths)
        return replace(self._gather({}), paths=paths)

    def _run(self, engine: Engine, requests: Sequence[StageRequest]) -> list[tuple[PeriodFiles, Results]]:
        work = [(request, self.name_folder(engine)) for request in requests]
        return engine.stage_all(work) if isinstance(engine, Cluster) else [engine.stage(*one) for one in work]

    def _add_period(self, query: str) -> str:
        period = f"substring(cast({self.table.day_sql} as varchar), 1, {self.table.period_length})"
        return f"select *, coalesce({period}, 'none') as {PERIOD} from ({query}) as staging"

    def _gather(self, files: PeriodFiles) -> TableFiles:
        paths = tuple(path for group in files.values() for path in group)
        return TableFiles(self.table, paths, cache=self.base.store.cache)

    def _take(self, written: PeriodFiles) -> None:
        for period, files in written.items():
            self._files.setdefault(period, {}).update(files)

    def _write_queries(self, parameters: Parameters) -> dict[str, str]:
        table = self.table
        audits = [audit for audit in list_audits(table) if not audit.whole]
        queries = {audit.name: write_audit_query(audit, parameters) for audit in audits}
        totals = "".join(f", coalesce(sum({identifier(name)}), 0)" for name in table.totals)
        totals += "".join(f", count(case when {test} then 1 end)" for test in table.tallies.values())
        return queries | {_COUNTS: f"select {table.day_sql}, count(*){totals} from staged group by 1"}

    def _read(self, results: Results, days: Container[date] | None) -> dict[date, Day]:
        """Return the staged days' records. A day keeps its version only if its rows equal the published ones.

        A new version is a random number, so no two different sets of rows can be given the same one.
        """
        audits = [audit for audit in list_audits(self.table) if not audit.whole]
        warnings = judge(self.table, audits, results, days)
        equal = {day for (day,) in results.get(_EQUAL, ())}
        # A generator of its own, since a user's Python may have seeded the shared one.
        names, versions = [*self.table.totals, *self.table.tallies], random.Random()
        return {
            day: Day(
                int(rows),
                self._old.days[day].content if day in equal else versions.getrandbits(64),
                "",
                {name: found[day] for name, found in warnings.items() if day in found} or None,
                dict(zip(names, map(str, sums), strict=True)) if names else None,
            )
            for day, rows, *sums in results[_COUNTS]
        }


def select_typed(table: Table, sql: str, windows: Iterable[Window] | None) -> str:
    """Return a query for the rows of `sql` in these windows, cast to the table's declared types.

    Rows that have no day are kept, so that they can be found and reported.
    """
    typed = ", ".join(cast(identifier(column.name), column) for column in table.columns)
    query = f"select * from (select {typed} from ({sql}) as built) as typed"
    if windows is None or not table.day:
        return query
    return f"{query} where {within(table.day_sql, windows)} or {table.day_sql} is null"


@contextmanager
def claim_scratch(store: Store, name: str | None = None) -> Iterator[Path]:
    """Yield an empty, locked folder for work in progress, and remove it afterwards.

    With a `name`, wait until no other process holds that name. Without one, take any folder that is free.
    """
    with store.lock(name) if name else lock_free(store.root, "engine") as claimed:
        scratch = store.root / "staging" / claimed
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(parents=True)
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def open_transaction(store: Store, table: Table) -> Iterator[Transaction]:
    """Yield a transaction on the table, once no other process of this host is writing it.

    Read the table's inputs inside the block, so that a later commit never has older inputs.
    """
    with claim_scratch(store, table.name) as scratch:
        transaction = Transaction(open_snapshot(store, table), scratch)
        try:
            yield transaction
        finally:
            if store.is_remote:
                store.folder.clear(transaction.remote_scratch)

"""Building tables: for each, choose its days, stage them, audit them, and publish them in one commit."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

import duckdb

from daylake.build import planner
from daylake.build.engines import find_cluster, open_engine
from daylake.build.graph import Failed, Graph, LakeState
from daylake.build.planner import Scope
from daylake.build.privacy import explain_safely
from daylake.build.stager import Stager
from daylake.build.status import describe_last_change
from daylake.build.window_check import WindowCheck
from daylake.engines.duckdb import open_duckdb
from daylake.errors import AuditError, BadDaysError, ConflictError, DaylakeError
from daylake.ingest.ingestion import CONFLICT_ATTEMPTS
from daylake.ingest.state import write_span
from daylake.settings import Settings
from daylake.storage.ledger import Ledger
from daylake.storage.transaction import Transaction, open_transaction
from daylake.tables.audits import list_audits, require_working_audits
from daylake.tables.days import UNDATED, Window, describe
from daylake.tables.declarations import Table

MAX_FAULTS = 10
"""How many times one build sets failing days aside and goes on with the others."""


@dataclass(frozen=True)
class Work:
    """What one run is asked to build."""

    tables: Sequence[str]
    """Of one schema."""
    window: Window
    forced: Collection[str] = ()
    """The tables whose days in the window are rebuilt whatever their state, and then all or none."""
    more: Sequence[Window] = ()
    retry: bool = True
    """Whether days that have failed before are tried again."""


@dataclass(frozen=True)
class Built:
    table: Table
    ledger: Ledger
    days: Collection[date] = ()
    """The days that were built."""
    changed: Collection[date] = ()
    """Those of them that are new or have other rows than before."""
    errors: Sequence[DaylakeError] = ()


def build_tables(load_graph: Callable[[], Graph], settings: Settings, work: Work) -> Iterator[Built]:
    """Inputs first. A table that fails stops only the days that need it."""
    graph, done, broken = load_graph(), set[str](), set[str]()
    scopes: dict[str, Scope] = {}
    while todo := [
        table for table in graph.tables.values() if table.name in work.tables and table.name not in done
    ]:
        table = todo[0]
        scopes = scopes or _plan(graph.read(), work)
        done.add(table.name)
        if work.forced and any(source.table in broken for source in table.inputs):
            broken.add(table.name)
            continue
        built = _build_table(graph, settings, table, scopes[table.name], work)
        if built.errors:
            broken.add(table.name)
        # The columns of a table that is computed in Python decide those of the models that read it.
        if built.table.shape != table.shape:
            graph, scopes = load_graph(), {}
        yield built


def _plan(state: LakeState, work: Work) -> dict[str, Scope]:
    tables = [table for table in state.graph.tables.values() if table.name in work.tables]
    window = work.window & state.calendars[tables[0].schema].partitions
    return planner.plan_scopes(state, tables, window, work.forced, work.more)


def _build_table(graph: Graph, settings: Settings, table: Table, scope: Scope, work: Work) -> Built:
    for _ in range(CONFLICT_ATTEMPTS):
        with open_transaction(graph.store, table) as transaction:
            state = graph.read()
            built = _TableBuild(state, transaction, settings, scope, work).run()
        if not any(isinstance(error, ConflictError) for error in built.errors):
            break
    return built


class _TableBuild:
    def __init__(
        self, state: LakeState, transaction: Transaction, settings: Settings, scope: Scope, work: Work
    ) -> None:
        self.state, self.transaction, self.settings, self.scope, self.work = (
            state,
            transaction,
            settings,
            scope,
            work,
        )
        self.table, self.old = transaction.table, transaction.base.ledger
        self.is_indivisible = self.table.is_whole or transaction.is_reshaped

    def run(self) -> Built:
        try:
            days = self._choose_days()
        except DaylakeError as error:
            return Built(self.table, self.old, errors=[error])
        errors, failed, built = list[DaylakeError](), set[date](), Built(self.table, self.old)
        while True:
            try:
                built = self._build(days)
                break
            except DaylakeError as error:
                errors.append(error)
                bad = error.days & days if isinstance(error, BadDaysError) else set()
                gives_up = (
                    not bad or self.is_indivisible or bool(self.work.forced) or len(errors) == MAX_FAULTS
                )
                failed |= days if not bad or self.is_indivisible else bad
                if gives_up:
                    break
                days -= bad
                self.transaction.restart(self.table)
        self._note_failures(failed, built.days, errors)
        return replace(built, errors=errors)

    def _choose_days(self) -> set[date]:
        days = planner.choose_days(self.state, self.table, self.scope, self.work.retry)
        unready = planner.find_unready(self.state, self.table, days)
        if self.work.forced and (lacking := unready if self.is_indivisible else unready & self.scope.needed):
            raise DaylakeError(self._explain_unready(lacking))
        return set() if unready and self.is_indivisible else days - unready

    def _explain_unready(self, days: Collection[date]) -> str:
        for source in self.table.inputs:
            if (unbuilt := planner.find_unbuilt(self.state, source)) is None:
                return f"{self.table.name} needs {source.table}, which must be built or read first."
            windows = planner.find_windows(self.state, self.table, source, days)
            if read := {day for day in unbuilt if any(day in window for window in windows)}:
                which = f" for {describe(read)}" if self.state.graph.tables[source.table].day else ""
                return (
                    f"{self.table.name} needs {source.table}{which}, which was never built. "
                    f"Select {source.table} too, or materialize it first."
                )
        raise AssertionError("Every input is built.")

    def _build(self, days: set[date]) -> Built:
        state, transaction = self.state, self.transaction
        expected = planner.list_expected(state, self.table)
        surplus = planner.list_surplus(state, self.table, expected)
        if not days and (self.is_indivisible or not surplus):
            return Built(self.table, self.old)
        transaction.drop(surplus)
        require_working_audits(self.table)
        try:
            self._stage(days)
        except duckdb.Error as error:
            cause = explain_safely(error, state.graph, self.table)
            raise DaylakeError(f"{self.table.name} could not be checked: {cause}") from None
        except DaylakeError as error:
            cause = explain_safely(error, state.graph, self.table)
            raise (error if cause == str(error) else DaylakeError(cause)) from None
        if transaction.is_reshaped and (broken := state.graph.find_broken_by(transaction.table)):
            raise DaylakeError(
                f"{self.table.name} keeps its old columns, as the new ones would break a reader. "
                f"Mend or remove that first. {' '.join(broken)}"
            )
        if (table := transaction.table).is_whole:
            self._keep_only_current_days()
        fingerprints = planner.fingerprint(state, table, transaction.days)
        changed = transaction.find_changed() | (transaction.days.keys() - self.old.days.keys())
        ledger = transaction.publish(
            fingerprints, rewrite=self.scope.forced, cause=self._explain(fingerprints)
        )
        if state.graph.sets_calendar(table):
            write_span(state.graph.store, table, ledger)
        return Built(table, ledger, set(transaction.days), changed)

    def _keep_only_current_days(self) -> None:
        """A whole table's ledger has its calendar's days and those with rows, or else a mark of its build."""
        transaction, table = self.transaction, self.transaction.table
        data = set(self.state.calendars[table.schema].data) if table.day else set[date]()
        has_rows = any(day.rows for day in transaction.days.values())
        kept = (data or (set() if has_rows else {UNDATED})) | (self.scope.forced if table.day else set())
        transaction.mark_empty([*kept, *self.old.days])
        transaction.drop(transaction.days.keys() - kept)

    def _stage(self, days: set[date]) -> None:
        state, transaction, settings = self.state, self.transaction, self.settings
        is_python = (
            self.table.compute and not self.table.sql and not find_cluster(settings, state.graph.store)
        )
        local = settings.model_copy(update={"engine": "duckdb"})
        with open_engine(local if is_python else settings, state.graph.store, transaction.scratch) as engine:
            stager = Stager(state, transaction, engine, settings)
            if days:
                stager.stage(days)
            transaction.stage_dropped(engine)
            table = transaction.table
            if table.checks_windows or any(audit.whole for audit in list_audits(table)):
                self._check_whole(stager)

    def _check_whole(self, stager: Stager) -> None:
        """The checks that see the staged days together with the published ones."""
        state, transaction, table = self.state, self.transaction, self.transaction.table
        kept = set() if transaction.is_reshaped else self.old.days.keys() - transaction.days.keys()
        valid = kept - planner.find_stale(state, table, kept)
        if table.checks_windows:
            recipe = planner.write_recipe(table, state.calendars[table.schema].partitions.first)
            is_new = not any(day.rows and day.inputs.startswith(recipe) for day in self.old.days.values())
            with open_duckdb(self.settings.memory_mb, transaction.scratch / "check") as checker:
                WindowCheck(stager, checker, valid).run(is_new)
        others = {name: state.files(name) for audit in table.audits for name in audit.reads}
        transaction.audit_whole(
            stager.engine, stager.list_parameters(), others, valid | transaction.days.keys()
        )

    def _explain(self, fingerprints: dict[date, str]) -> str:
        old = [found.inputs for day, found in self.old.days.items() if day in fingerprints]
        recipe = next(iter(fingerprints.values()), "")[: planner.RECIPE_LENGTH]
        if not all(inputs.startswith(recipe) for inputs in old):
            return "its SQL, code or a setting changed"
        if self.scope.forced and not self.transaction.find_changed():
            return "asked for"
        change = describe_last_change(self.state.graph, [self.table.name])
        return "computed again" if self.table.recomputed and not change else change

    def _note_failures(
        self, failed: set[date], built: Collection[date], errors: Sequence[DaylakeError]
    ) -> None:
        store, before = self.state.graph.store, self.state.failed(self.table.name)
        possible = planner.list_expected(self.state, self.table) | self.old.days.keys()
        left = () if self.table.is_whole and built else before.days.intersection(possible).difference(built)
        days = frozenset(failed).union(left)
        if errors and not isinstance(errors[-1], ConflictError):
            audit = next((error.audit for error in errors if isinstance(error, AuditError)), None)
            store.write_state(self.table.name, Failed(days, str(errors[0]), audit))
        elif before.days and not errors and days != before.days:
            store.write_state(self.table.name, replace(before, days=days) if days else Failed())

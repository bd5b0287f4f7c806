"""Building one table: choose its days, stage them, audit them, and publish them in one commit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date

import duckdb

from daylake.errors import AuditError, BadDaysError, ConflictError, DaylakeError, MemoryLimitError
from daylake.ingest.ingestion import CONFLICT_ATTEMPTS
from daylake.ingest.state import write_span
from daylake.settings import Settings
from daylake.storage.environments import list_environments
from daylake.storage.transaction import Transaction, open_transaction
from daylake.tables.audits import list_audits, require_working_audits
from daylake.tables.days import UNDATED, describe
from daylake.tables.declarations import Table
from daylake.transform import planner
from daylake.transform.adopting import adopt
from daylake.transform.engines import Engines
from daylake.transform.graph import Failed, Graph, LakeState
from daylake.transform.planner import Goal, Scope
from daylake.transform.privacy import explain_safely, fail_safely
from daylake.transform.settled import Settled
from daylake.transform.stager import Stager
from daylake.transform.status import describe_last_change
from daylake.transform.window_check import WindowCheck

MAX_FAULTS = 10
"""How many times one attempt sets failing days aside and goes on with the others."""
MAX_ATTEMPTS = 5


@dataclass(frozen=True)
class Outcome:
    """How the building of one table ended."""

    days: frozenset[date] = frozenset()
    changed: frozenset[date] = frozenset()
    errors: Sequence[DaylakeError] = ()
    failed: frozenset[date] = frozenset()
    is_waiting: bool = False
    is_adopted: bool = False


def build_table(
    graph: Graph, engines: Engines, settled: Settled, table: Table, goal: Goal, scope: Scope | None
) -> Outcome:
    """Build the table's days that are due in `scope`, or all its due days if `scope` is None.

    Days that have failed before are tried last and separately, so that they hold up no others.
    """

    def attempt(retry: bool) -> Outcome:
        for _ in range(CONFLICT_ATTEMPTS):
            with open_transaction(graph.store, table) as transaction:
                state = graph.read()
                own = scope or planner.cover(state, table, goal.force)
                outcome = _TableBuild(state, transaction, engines, own).run(retry)
                if scope is None and not (
                    outcome.errors or outcome.is_waiting or state.failed(table.name).days
                ):
                    settled.note(state, table)
            if not any(isinstance(error, ConflictError) for error in outcome.errors):
                break
        return outcome

    earlier, outcomes = graph.read().failed(table.name).days, [attempt(goal.force)]
    while len(outcomes[-1].errors) == MAX_FAULTS and len(outcomes) < MAX_ATTEMPTS:
        outcomes.append(attempt(retry=False))
    if goal.retry and not goal.force and earlier.difference(*(one.days | one.failed for one in outcomes)):
        outcomes.append(attempt(retry=True))
    days = frozenset[date]().union(*(one.days for one in outcomes))
    # What failed alone may have succeeded together with the days that were tried again.
    errors = {
        str(error): error for one in outcomes for error in one.errors if not one.failed or one.failed - days
    }
    changed = frozenset[date]().union(*(one.changed for one in outcomes))
    return Outcome(
        days, changed, list(errors.values()), frozenset(), outcomes[-1].is_waiting, outcomes[0].is_adopted
    )


def build_day(graph: Graph, settings: Settings, name: str, day: date) -> None:
    """Build one day of a table on this host, whatever its state. Raise if that fails."""
    days, local = frozenset([day]), settings.model_copy(update={"engine": "duckdb"})
    with (
        Engines(local, graph.store) as engines,
        open_transaction(graph.store, graph.find(name)) as transaction,
    ):
        outcome = _TableBuild(graph.read(), transaction, engines, Scope(days, days, days)).run(retry=True)
    if outcome.errors:
        raise outcome.errors[0]


class _TableBuild:
    def __init__(self, state: LakeState, transaction: Transaction, engines: Engines, scope: Scope) -> None:
        self.state, self.transaction, self.engines, self.scope = state, transaction, engines, scope
        self.table, self.old = transaction.table, transaction.base.ledger
        transaction.rewritten = scope.forced
        self.is_indivisible = self.table.is_whole or transaction.is_reshaped

    def run(self, retry: bool) -> Outcome:
        due = planner.choose_days(self.state, self.table, self.scope, retry)
        unready = planner.find_unready(self.state, self.table, due)
        if self.scope.forced and (lacking := unready if self.is_indivisible else unready & self.scope.needed):
            return Outcome(errors=[DaylakeError(self._explain_unready(lacking))])
        days = set() if unready and self.is_indivisible else due - unready
        errors, failed, outcome = list[DaylakeError](), set[date](), Outcome()
        while True:
            try:
                outcome = self._build(days)
                break
            except Exception as error:
                errors.append(fail_safely(error, self.state.graph, self.table))
                bad = error.days & days if isinstance(error, BadDaysError) else set()
                failed |= days if not bad or self.is_indivisible else bad
                if not bad or self.is_indivisible or self.scope.forced or len(errors) == MAX_FAULTS:
                    break
                days -= bad
                self.transaction.restart(self.table)
        self._note_failures(failed, outcome.days, errors)
        return replace(outcome, errors=errors, failed=frozenset(failed), is_waiting=bool(unready))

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

    def _build(self, days: set[date]) -> Outcome:
        state, transaction = self.state, self.transaction
        expected = planner.list_expected(state, self.table)
        surplus = planner.list_surplus(state, self.table, expected)
        if not days and (self.is_indivisible or not surplus):
            return Outcome()
        transaction.drop(surplus)
        require_working_audits(self.table)
        if adopted := self._adopt(days):
            return adopted
        try:
            self._stage(days)
        except duckdb.Error as error:
            cause = explain_safely(error, state.graph, self.table)
            kind = MemoryLimitError if isinstance(error, duckdb.OutOfMemoryException) else DaylakeError
            raise kind(f"{self.table.name} could not be checked: {cause}") from None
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
        ledger = transaction.publish(fingerprints, cause=self._explain(fingerprints))
        if state.graph.sets_calendar(table):
            write_span(state.graph.store, table, ledger)
        return Outcome(frozenset(transaction.days), frozenset(changed))

    def _adopt(self, days: set[date]) -> Outcome | None:
        """Publish an environment's files in place of building the days, or return None if that cannot be.

        An environment computes on DuckDB, so its files can stand in only for what would be computed on
        DuckDB.
        """
        state, table, old = self.state, self.table, self.old.days
        is_elsewhere = self.engines.settings.engine != "duckdb" or (table.sql and table.compute)
        if self.scope.forced or is_elsewhere or not days or not list_environments(state.graph.store):
            return None
        cause = self._explain(planner.fingerprint(state, table, days))
        if (ledger := adopt(state, self.transaction, days, cause)) is None:
            return None
        if state.graph.sets_calendar(table):
            write_span(state.graph.store, table, ledger)
        changed = {day for day in days if day not in old or old[day][:2] != ledger.days[day][:2]}
        return Outcome(frozenset(days), frozenset(changed), is_adopted=True)

    def _keep_only_current_days(self) -> None:
        """Limit the ledger of a table that is built whole to its calendar's days and those with rows.

        If there are neither, one empty entry records that the table was built.
        """
        transaction, table = self.transaction, self.transaction.table
        data = set(self.state.calendars[table.schema].data) if table.day else set[date]()
        has_rows = any(day.rows for day in transaction.days.values())
        kept = (data or (set() if has_rows else {UNDATED})) | (self.scope.forced if table.day else set())
        transaction.mark_empty([*kept, *self.old.days])
        transaction.drop(transaction.days.keys() - kept)

    def _stage(self, days: set[date]) -> None:
        transaction = self.transaction
        with self.engines.open(self.table, self.state.graph.tables) as engine:
            stager = Stager(self.state, transaction, engine, self.engines.settings)
            if days:
                stager.stage(days)
            transaction.stage_dropped(engine)
            table = transaction.table
            if table.checks_windows or any(audit.whole for audit in list_audits(table)):
                self._check_whole(stager)

    def _check_whole(self, stager: Stager) -> None:
        """Run the checks that read the staged days together with the published ones."""
        state, transaction, table = self.state, self.transaction, self.transaction.table
        kept = set() if transaction.is_reshaped else self.old.days.keys() - transaction.days.keys()
        valid = kept - planner.find_stale(state, table, kept)
        if table.checks_windows:
            recipe = planner.write_recipe(table, state.calendars[table.schema].partitions.first)
            is_new = not any(day.rows and day.inputs.startswith(recipe) for day in self.old.days.values())
            with self.engines.open_local() as checker:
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
        if not errors and not before.days:
            return
        possible = planner.list_expected(self.state, self.table) | self.old.days.keys()
        left = () if self.table.is_whole and built else before.days.intersection(possible).difference(built)
        days = frozenset(failed).union(left)
        if errors and not isinstance(errors[-1], ConflictError):
            audit = next((error.audit for error in errors if isinstance(error, AuditError)), None)
            store.write_state(self.table.name, Failed(days, str(errors[0]), audit))
        elif before.days and not errors and days != before.days:
            store.write_state(self.table.name, replace(before, days=days) if days else Failed())

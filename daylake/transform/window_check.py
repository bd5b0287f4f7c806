"""Verifying the declared windows that are not proved, before a table's days are published.

With a window that is too short, a day's rows depend on the batch that it happens to be built in. So the
table is compared with what its whole inputs give, and under a new recipe with what some days give alone.
"""

from collections.abc import Collection, Mapping
from datetime import date
from itertools import pairwise

from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import AuditError
from daylake.storage.staging import Engine
from daylake.storage.transaction import select_typed
from daylake.tables.audits import WINDOW_CHECK
from daylake.tables.comparing import select_first_difference
from daylake.tables.days import ALL_DAYS, Window, to_ranges
from daylake.tables.declarations import Input, TableFiles
from daylake.transform import planner
from daylake.transform.engines import find_cluster
from daylake.transform.stager import Stager

LOCAL_ROWS = 5_000_000
"""A comparison that reads more runs on the table's own engine. For fewer, DuckDB is the quicker."""
CANDIDATE = "daylake_candidate"
MAX_DAYS_ALONE = 16


class WindowCheck:
    """The check that a table's staged rows do not depend on how many days of its inputs were read."""

    def __init__(self, stager: Stager, engine: DuckDBEngine, valid: Collection[date]) -> None:
        """Prepare the check. `valid` has the published, up-to-date days, which must stay right too."""
        self.stager, self.engine, self.state, self.table = stager, engine, stager.state, stager.table
        self.checked = [source for source in self.table.inputs if source.is_checked]
        self.staged = sorted(stager.transaction.days)
        known = planner.list_expected(self.state, self.table) | self.state.ledger(self.table.name).days.keys()
        self.unknown = to_ranges(known.difference(self.staged, valid))
        """Days that are yet to be built, on which the table may differ."""

    def run(self, is_new_recipe: bool) -> None:
        """Raise an `AuditError` if the table's rows differ from what its whole inputs give.

        With a new recipe, some days are also computed alone and compared.
        """
        self._compare(ALL_DAYS, self.stager.find_inputs(None))
        # The rows are right now. This only finds early a window that a later, smaller build would fail on.
        for day in self._choose_alone() if is_new_recipe else ():
            self._compare(Window(day, day), self.stager.find_inputs([day]))

    def _choose_alone(self) -> list[date]:
        """Return the days to compute alone.

        They are those beside the longest gaps, the last week's, and some spread over the rest.
        """
        staged = self.stager.transaction.days
        filled = [day for day in self.staged if staged[day].rows]
        gaps = sorted(pairwise(filled), key=lambda pair: pair[0] - pair[1])[:2]
        days = [*filled[-1:], *(day for gap in gaps for day in reversed(gap)), *filled[:1], *filled[-7:]]
        days = list(dict.fromkeys([*days, *filled[:: max(1, len(filled) // 5)]]))
        return days[:MAX_DAYS_ALONE]

    def _compare(self, days: Window, inputs: Mapping[str, TableFiles]) -> None:
        if (day := self._find_difference(days, inputs, self.stager.transaction.files([days]))) is None:
            return
        culprits = self._find_culprits(day)
        windows = " and ".join(f"{source.table} ({source.describe()})" for source in culprits)
        raise AuditError(
            WINDOW_CHECK,
            f"{self.table.name} was not published: its rows for {day} change when it reads more or fewer "
            f"days, so its window on {windows} is too short. Widen it in {self.table.model_file}, "
            "or remove it to read the whole table. "
            "A result that depends on the order of rows looks the same.",
            (),
        )

    def _write_query(
        self, days: Window, inputs: Mapping[str, TableFiles]
    ) -> tuple[Engine, str, dict[str, TableFiles]]:
        """Return the engine that suits the inputs' size, SQL for the days' rows, and what it reads."""
        stager = self.stager
        is_large = stager.count_rows(inputs) > LOCAL_ROWS and not isinstance(stager.engine, DuckDBEngine)
        cluster = find_cluster(stager.settings, self.state.graph.store) if is_large else None
        sql, read = stager.write_query(inputs, cluster=cluster)
        return stager.engine if is_large else self.engine, select_typed(self.table, sql, [days]), read

    def _set_aside(self, days: Window, inputs: Mapping[str, TableFiles]) -> TableFiles:
        engine, query, read = self._write_query(days, inputs)
        return self.stager.transaction.set_aside(engine, [query], read)

    def _find_difference(
        self, days: Window, inputs: Mapping[str, TableFiles], candidate: TableFiles
    ) -> date | None:
        engine, query, read = self._write_query(days, inputs)
        queries = {WINDOW_CHECK: select_first_difference(self.table, query, CANDIDATE, self.unknown)}
        found = self.stager.transaction.ask(engine, {**read, CANDIDATE: candidate}, queries)[WINDOW_CHECK]
        return found[0][0] if found else None

    def _find_culprits(self, day: date) -> list[Input]:
        """Return the inputs whose window alone changes the day's rows, or all checked inputs if none does."""
        if len(self.checked) == 1:
            return self.checked
        whole, narrow, days = self.stager.find_inputs(None), self.stager.find_inputs([day]), Window(day, day)
        wide = self._set_aside(days, whole)
        return [
            source
            for source in self.checked
            if self._find_difference(days, whole | {source.table: narrow[source.table]}, wide)
        ] or self.checked

"""Verifying a model's declared windows before its days are published.

With a window that is too short, a day's rows depend on the batch that it happens to be built in. So the
table is compared with what wider inputs give, and under a new recipe with what some days give alone.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date
from itertools import pairwise

from daylake.build import planner
from daylake.build.engines import find_cluster
from daylake.build.stager import Stager
from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import AuditError
from daylake.storage.staging import Engine
from daylake.storage.transaction import select_typed
from daylake.tables.audits import WINDOW_CHECK
from daylake.tables.days import ALL_DAYS, Window, merge, shift, to_ranges
from daylake.tables.declarations import Input, Table, TableFiles
from daylake.tables.sql import identifier, within

CHECK_ROWS = 1_000_000
"""About how many input rows a check may read. An input with fewer is read whole, which settles the matter."""
LOCAL_ROWS = 5_000_000
"""A comparison that reads more runs on the table's own engine. For fewer, DuckDB is the quicker."""
CANDIDATE = "daylake_candidate"
MIN_MARGIN_DAYS = 3
MAX_DAYS_ALONE, MIN_DAYS_ALONE = 16, 3
RELATIVE_ERROR, ABSOLUTE_ERROR = 1e-7, 1e-9
"""A sum of floats depends on their order, and so on where a window starts."""


class WindowCheck:
    def __init__(self, stager: Stager, engine: DuckDBEngine, valid: Collection[date]) -> None:
        """`valid` has the published days that are up to date, which must stay right too."""
        self.stager, self.engine, self.state, self.table = stager, engine, stager.state, stager.table
        self.checked = [source for source in self.table.inputs if source.checked and not source.is_whole]
        self.staged = sorted(stager.transaction.days)
        known = planner.list_expected(self.state, self.table) | self.state.ledger(self.table.name).days.keys()
        self.unknown = to_ranges(known.difference(self.staged, valid))
        """Days that are yet to be built, on which the table may differ."""

    def run(self, is_new_recipe: bool) -> None:
        for window, margin in self._choose_wider():
            self._compare(
                window, {source.table: self._read(source, window, margin) for source in self.table.inputs}
            )
        for day in self._choose_alone() if is_new_recipe else ():
            self._compare(Window(day, day), self.stager.find_inputs([day]))

    def _count_rows(self, windows: Sequence[Window]) -> int:
        return sum(
            self.state.ledger(source.table).rows_in(window) for source in self.checked for window in windows
        )

    def _choose_wider(self) -> Iterator[tuple[Window, int]]:
        """The days around each batch's edges, and by how much to widen their inputs."""
        if self._count_rows([ALL_DAYS]) <= CHECK_ROWS:
            yield ALL_DAYS, 0
            return
        ranges = [days for batch in self.stager.batches for days in to_ranges(batch or ())]
        edges = [edge for days in ranges for edge in (days.first, days.last)]

        def around(margin: int) -> list[Window]:
            return merge(Window(shift(edge, -margin), shift(edge, margin)) for edge in edges)

        declared = max(
            (source.before or 0) + (source.after or 0) + 31 * source.month for source in self.checked
        )
        margin = MIN_MARGIN_DAYS
        while self._count_rows(around(4 * margin)) <= CHECK_ROWS:
            margin *= 2
        yield from ((window, max(margin, declared)) for window in around(margin))

    def _choose_alone(self) -> list[date]:
        """The days beside the longest gaps, the last week's, and some spread over the rest."""
        staged = self.stager.transaction.days
        filled = [day for day in self.staged if staged[day].rows]
        gaps = sorted(pairwise(filled), key=lambda pair: pair[0] - pair[1])[:2]
        days = [*filled[-1:], *(day for gap in gaps for day in reversed(gap)), *filled[:1], *filled[-7:]]
        days = list(dict.fromkeys([*days, *filled[:: max(1, len(filled) // 5)]]))
        source = self.checked[0]
        rows = self._count_rows(planner.find_windows(self.state, self.table, source, days[:1]))
        return days[: max(MIN_DAYS_ALONE, min(MAX_DAYS_ALONE, CHECK_ROWS // (rows or 1)))]

    def _read(self, source: Input, days: Window, margin: int) -> TableFiles:
        if days == ALL_DAYS:
            return self.state.files(source.table)
        (window,) = planner.find_windows(self.state, self.table, source, days)
        margin = margin if source in self.checked else 0
        return self.state.files(
            source.table, [Window(shift(window.first, -margin), shift(window.last, margin))]
        )

    def _compare(self, days: Window, inputs: Mapping[str, TableFiles]) -> None:
        if (day := self._find_difference(days, inputs, self.stager.transaction.files([days]))) is None:
            return
        culprits = self._find_culprits(day)
        windows = " and ".join(f"{source.table} ({source.describe()})" for source in culprits)
        raise AuditError(
            WINDOW_CHECK,
            f"{self.table.name} was not published: its rows for {day} change when it reads more or fewer "
            f"days, so its window on {windows} is too short. Widen it in {self.table.model_file}, or remove "
            "it to read the whole table. A result that depends on the order of rows looks the same.",
            (),
        )

    def _write_query(
        self, days: Window, inputs: Mapping[str, TableFiles]
    ) -> tuple[Engine, str, dict[str, TableFiles]]:
        """The engine that suits these inputs' size, and its SQL for the days' rows with all that it reads."""
        stager = self.stager
        rows = sum(
            self.state.ledger(name).rows_in(window)
            for name, files in inputs.items()
            for window in ([ALL_DAYS] if files.days is None else files.days)
        )
        is_large = rows > LOCAL_ROWS and not isinstance(stager.engine, DuckDBEngine)
        cluster = find_cluster(stager.settings, self.state.graph.store) if is_large else None
        sql, read = stager.write_query(inputs, cluster=cluster)
        return stager.engine if is_large else self.engine, select_typed(self.table, sql, [days]), read

    def _find_difference(
        self, days: Window, inputs: Mapping[str, TableFiles], candidate: TableFiles
    ) -> date | None:
        engine, query, read = self._write_query(days, inputs)
        queries = {WINDOW_CHECK: _write_comparison(self.table, query, self.unknown)}
        found = self.stager.transaction.ask(engine, {**read, CANDIDATE: candidate}, queries)[WINDOW_CHECK]
        return found[0][0] if found else None

    def _find_culprits(self, day: date) -> list[Input]:
        """The inputs whose window alone changes the day."""
        if len(self.checked) == 1:
            return self.checked
        whole, narrow, days = self.stager.find_inputs(None), self.stager.find_inputs([day]), Window(day, day)
        wide = self.stager.transaction.set_aside(*self._write_query(days, whole))
        return [
            source
            for source in self.checked
            if self._find_difference(days, whole | {source.table: narrow[source.table]}, wide)
        ] or self.checked


def _write_comparison(table: Table, query: str, unknown: Sequence[Window]) -> str:
    """The first day on which the candidate differs. Rows that are not identical are paired in order."""
    day, is_known = table.day_sql, f"not {within(table.day_sql, unknown)}"
    floats = [identifier(column.name) for column in table.columns if column.type == "double"]
    exact = [identifier(column.name) for column in table.columns if column.type != "double"]
    order = ", ".join([*(f"try_cast({name} as float)" for name in floats), *floats] or [day])
    place = f"row_number() over (partition by {', '.join(exact)} order by {order}) as daylake_place"
    same = [f"a.{name} is not distinct from b.{name}" for name in [*exact, "daylake_place"]]
    # The bound is finite, so infinity and NaN are near nothing else.
    apart = [
        f"(a.{name} is distinct from b.{name} and not coalesce(abs(a.{name} - b.{name}) <= "
        f"least({ABSOLUTE_ERROR} + {RELATIVE_ERROR} * abs(a.{name}), 1e305), false))"
        for name in floats
    ]
    columns = ", ".join(map(identifier, table.column_names))
    return f"""
        with recomputed as materialized (select * from ({query}) as given where {is_known}),
        offered as (select {columns} from {CANDIDATE} where {is_known}),
        a as (select *, {place} from (from recomputed except all from offered) as gone),
        b as (select *, {place} from (from offered except all from recomputed) as added)
        select coalesce(a.{day}, b.{day}) from a full join b on {" and ".join(same)}
        where {" or ".join(["a.daylake_place is null", "b.daylake_place is null", *apart])}
        order by 1 limit 1
    """

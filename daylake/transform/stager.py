"""Staging a table's days: by its SQL on the engine, by its Python function, or as links to its input."""

import logging
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from itertools import pairwise
from uuid import uuid4

import duckdb

from daylake.engines.duckdb import DuckDBEngine
from daylake.errors import BadDaysError, DaylakeError, MemoryLimitError
from daylake.settings import Settings
from daylake.storage.staging import Cluster, Engine
from daylake.storage.transaction import Prepared, Transaction, select_typed
from daylake.tables.days import ALL_DAYS, Window, describe, to_ranges
from daylake.tables.declarations import Input, Parameters, Table, TableFiles
from daylake.tables.sql import (
    cast,
    identifier,
    list_parameters,
    render,
    select_nothing,
)
from daylake.transform import planner
from daylake.transform.engines import find_cluster
from daylake.transform.graph import LakeState
from daylake.transform.privacy import explain_safely
from daylake.transform.sharing import find_shared_days
from daylake.transform.spreading import compute_on

ROWS_PER_MB = 1_000
"""Input rows in one batch, for each megabyte that the engine may use."""
BATCH_FILES = 64
"""DuckDB holds buffers for every file that it is writing."""

Batch = list[date] | None
"""The days that are computed together. None stands for the whole table."""

log = logging.getLogger(__name__)


class Stager:
    """The step of a build that computes one table's days, in batches, and stages them in a transaction."""

    def __init__(
        self, state: LakeState, transaction: Transaction, engine: Engine, settings: Settings
    ) -> None:
        self.state, self.transaction, self.engine, self.settings = state, transaction, engine, settings
        self.batches: Sequence[Batch] = []

    @property
    def table(self) -> Table:
        """The table as the transaction now declares it."""
        return self.transaction.table

    def list_parameters(self, batch: Batch = None) -> Parameters:
        """Return the values of the SQL's `$name` parameters for this batch."""
        first = self.state.calendars[self.table.schema].partitions.first
        return list_parameters(first, Window(batch[0], batch[-1]) if batch else ALL_DAYS)

    def find_inputs(self, batch: Batch) -> dict[str, TableFiles]:
        """Return, by name, each input's files for the days that this batch reads."""
        return {
            source.table: self.state.files(
                source.table, planner.find_windows(self.state, self.table, source, batch) if batch else None
            )
            for source in self.table.inputs
        }

    def stage(self, days: Collection[date]) -> None:
        """Compute, stage and audit these days, in batches that are sized for the engine.

        If a fault in the data fails a batch of SQL, the error names one day that has the fault.
        """
        self.batches = self._split(days)
        computed = self._compute_all(days) if self.table.compute and not self.table.sql else {}
        for number, batch in enumerate(() if self._spread(computed) else self.batches):
            what = describe(batch) if batch else "all rows"
            log.info("%s: building %s (%d of %d)", self.table.name, what, number + 1, len(self.batches))
            try:
                self._stage_batch(batch, computed.get(number))
            except duckdb.Error as error:
                cause = explain_safely(error, self.state.graph, self.table)
                # Only a fault in the data can belong to one day.
                if (
                    batch
                    and not computed
                    and isinstance(error, duckdb.DataError | duckdb.InvalidInputException)
                ):
                    day = self._narrow_down(batch)
                    raise BadDaysError(f"{self.table.name} failed on {day}: {cause}", [day]) from None
                kind = MemoryLimitError if isinstance(error, duckdb.OutOfMemoryException) else DaylakeError
                raise kind(f"{self.table.name} failed on {what}: {cause}") from None
        if self.table.is_whole:
            self.transaction.mark_empty(days)

    def write_query(
        self, inputs: Mapping[str, TableFiles], batch: Batch = None, cluster: Cluster | None = None
    ) -> tuple[str, dict[str, TableFiles]]:
        """Return SQL for the table's rows from these inputs, and the files that the SQL reads.

        A table that is computed by Python is computed first, on `cluster` if one is given and the table has
        no SQL. The SQL then selects from the result.
        """
        if not self.table.compute:
            return render(self.table.sql or "", self.list_parameters(batch)), dict(inputs)
        if cluster and not self.table.sql:
            return self._select_computed(compute_on(cluster, self.transaction, [inputs])[0], inputs)
        return self._select_computed(self._compute(inputs, batch), inputs)

    def _split(self, days: Collection[date]) -> Sequence[Batch]:
        if self.table.is_whole:
            return [None]
        is_local = isinstance(self.engine, DuckDBEngine | Cluster) or not self.table.sql
        limits = (
            (self.settings.memory_mb * ROWS_PER_MB, BATCH_FILES) if is_local else (sys.maxsize, sys.maxsize)
        )
        return list(planner.split(self.state, self.table, days, *limits))

    def _spread(self, computed: Mapping[int, TableFiles]) -> bool:
        """Give a cluster all the batches at once, and return whether that staged them.

        If it fails, the caller stages them one by one, which finds the cause.
        """
        transaction = self.transaction
        # Batches may share the file of a year, which only a table of few rows has.
        if not isinstance(self.engine, Cluster) or len(self.batches) < 2 or transaction.has_years:
            return False
        log.info("%s: building %d batches on the cluster", self.table.name, len(self.batches))
        try:
            shared = self._link([day for batch in self.batches for day in batch or ()])
            left = [[day for day in batch or () if day not in shared] for batch in self.batches]
            transaction.carry_out(
                self.engine, [self._prepare(days, computed.get(at)) for at, days in enumerate(left) if days]
            )
        except duckdb.Error:
            transaction.restart()
            return False
        return True

    def _link(self, batch: Batch) -> set[date]:
        """Stage the days whose files the table can share with its input, and return them."""
        if shared := find_shared_days(self.state, self.transaction, self.engine, self.settings, batch):
            source = self.state.snapshot(self.table.inputs[0].table)
            self.transaction.link(self.engine, source, shared, self.list_parameters())
        return shared

    def _prepare(
        self, batch: Batch, computed: TableFiles | None, later: list[date] | None = None
    ) -> Prepared:
        inputs = self.find_inputs(batch)
        sql, read = self._select_computed(computed, inputs) if computed else self.write_query(inputs, batch)
        return self.transaction.prepare(
            sql, batch, self.list_parameters(), read, True, self.count_rows(inputs), later
        )

    def _stage_batch(self, batch: Batch, computed: TableFiles | None = None) -> None:
        last, engine = batch[-1] if batch else date.max, self.engine
        later = [day for one in self.batches for day in one or () if day > last]
        if (shared := self._link(batch)) and not (batch := [day for day in batch or () if day not in shared]):
            return
        prepared = self._prepare(batch, computed, later)
        try:
            self.transaction.carry_out(engine, [prepared])
        except duckdb.OutOfMemoryException:
            if "$from_key" in (self.table.sql or ""):
                prepared = self._prepare(batch, self._compute_in_parts(batch), later)
            elif isinstance(engine, Cluster) and self._is_portable():
                log.warning("%s is too large for one executor, so it runs as Spark SQL.", self.table.name)
                engine = engine.translating
            # The rows then go to files before they are audited.
            request = replace(prepared.request, expected_rows=None)
            self.transaction.carry_out(engine, [prepared._replace(request=request)])

    def _is_portable(self) -> bool:
        from daylake.engines.portable import find_unportable

        inputs = {one.table: self.state.snapshot(one.table).stored for one in self.table.inputs}
        return bool(self.table.sql) and not find_unportable(self.table, inputs)

    def count_rows(self, inputs: Mapping[str, TableFiles]) -> int:
        """Return how many rows these days of the inputs have."""
        return sum(
            self.state.ledger(name).rows_in(window)
            for name, files in inputs.items()
            for window in ([ALL_DAYS] if files.days is None else files.days)
        )

    def _compute_in_parts(self, batch: Batch) -> TableFiles:
        """Compute the batch in sixteen ranges of its keys, and return the files.

        This is for a day that is too large for the memory, since DuckDB cannot spill every aggregate.
        """
        ends = [{"from_key": first, "to_key": last} for first, last in pairwise("0123456789abcdefg")]
        parts = [render(self.table.sql or "", {**self.list_parameters(batch), **one}) for one in ends]
        queries = [select_typed(self.table, sql, to_ranges(batch) if batch else None) for sql in parts]
        return self.transaction.set_aside(self.engine, queries, self.find_inputs(batch))

    def _narrow_down(self, days: list[date]) -> date:
        """Return one of the days on which staging fails, found by halving the batch."""
        while len(days) > 1:
            try:
                self._stage_batch(days[: len(days) // 2])
                days = days[len(days) // 2 :]
            except duckdb.Error:
                days = days[: len(days) // 2]
        return days[0]

    def _compute(self, inputs: Mapping[str, TableFiles], batch: Batch) -> TableFiles:
        table = self.table
        assert table.compute
        sql = render(table.sql, self.list_parameters(batch)) if table.sql else ""
        return table.compute(sql, inputs, self.transaction.scratch / f"{uuid4().hex}.parquet")

    def _select_computed(
        self, computed: TableFiles, inputs: Mapping[str, TableFiles]
    ) -> tuple[str, dict[str, TableFiles]]:
        """Return SQL that selects the table's columns from a function's result, and the files that it reads.

        A function may give a batch fewer columns than the table has. The others are then null.
        """
        empty = select_nothing(self.table)
        if not computed.paths:
            return empty, dict(inputs)
        known = tuple(column for column in computed.table.columns if column.type)
        computed = replace(computed, table=replace(computed.table, columns=known))
        given = {column.name.lower() for column in known}
        columns = (
            identifier(c.name) if c.name.lower() in given else cast("null", c) for c in self.table.columns
        )
        return f"select {', '.join(columns)} from computed", {**inputs, "computed": computed}

    def _compute_all(self, days: Collection[date]) -> dict[int, TableFiles]:
        """Run the table's function for every batch, and return the results by the batch's number.

        A function's columns show only in its result. If they have changed, every built day is computed again.
        """
        built = self.transaction.base.ledger.days
        recipe = planner.write_recipe(self.table, self.state.calendars[self.table.schema].partitions.first)
        is_same_code = any(day.inputs.startswith(recipe) for day in built.values())
        everything = self.table.is_whole or set(days) >= built.keys()
        if cluster := find_cluster(self.settings, self.state.graph.store):
            parts = compute_on(cluster, self.transaction, [*map(self.find_inputs, self.batches)])
        else:
            parts = [self._compute(self.find_inputs(batch), batch) for batch in self.batches]
        found = settle_columns(self.table, parts, is_same_code and not everything)
        is_reshaped = found.shape != self.transaction.base.stored.shape
        has_become_whole = found.is_whole and not self.table.is_whole
        must_recompute = (is_reshaped and not everything) or has_become_whole
        self.transaction.restart(found)
        if must_recompute:
            self.batches = self._split({*days, *built})
            return self._compute_all({*days, *built})
        return dict(enumerate(parts))


def settle_columns(table: Table, parts: Sequence[TableFiles], keeps_columns: bool) -> Table:
    """Return the table's declaration with columns that can hold every computed part.

    With `keeps_columns`, they can hold the stored rows too.
    """
    from daylake.engines.frames import unite_columns

    # pandas gives a result with no rows any types, so one counts only where nothing else is known.
    found = [part.table for part in parts if part.paths]
    if not found and table.columns:
        return table
    if not (found := found or [part.table for part in parts if part.table.columns]):
        raise DaylakeError(f"{table.name} has no columns yet, since its inputs have no rows on these days.")
    columns = unite_columns([table.columns if keeps_columns else (), *(one.columns for one in found)], parts)
    # A function knows nothing of the audits that were added to its table, or of the tables that they read.
    read = [Input.whole(name) for audit in table.audits for name in audit.reads]
    known = {source.table for source in found[0].inputs}
    inputs = (*found[0].inputs, *(one for one in table.inputs if one in read and one.table not in known))
    return replace(found[0], columns=columns, audits=table.audits, inputs=inputs)

"""The article's way: three Databricks jobs of the user's own, recorded as bronze, silver and gold.

Their tables stay in Databricks. The home notes only which days each job has done.
"""

import json
from collections.abc import Mapping
from datetime import date
from typing import TYPE_CHECKING, Any

from daylake.days import WholeMonth, Window, stretches
from daylake.home import lock, prepare, write_atomically
from daylake.pipeline import Status, TableStatus
from daylake.planner import Outstanding
from daylake.remote import Waiter
from daylake.tables import Table

if TYPE_CHECKING:
    import dagster as dg

    from stock_pipeline.pipeline import Stocks


class ExistingJobs:
    def __init__(self, stocks: "Stocks") -> None:
        self.stocks = stocks
        self.jobs = dict(zip(stocks.built, map(int, stocks.options.databricks_jobs), strict=True))

    def _read_done(self, table: Table) -> set[date]:
        path = self.stocks.root / "databricks_jobs" / f"{self.jobs[table]}.json"
        return set(map(date.fromisoformat, json.loads(path.read_text()))) if path.exists() else set()

    def find_outstanding(self) -> Outstanding:
        done = set.intersection(*map(self._read_done, self.jobs))
        return Outstanding(stretches(day for day in self.stocks.calendar().partitions if day not in done), [])

    def status(self) -> Status:
        days = set(self.stocks.calendar().partitions)
        done = {table: self._read_done(table) for table in self.jobs}
        tables = [
            TableStatus(table.name, None, len(found), len(days - found)) for table, found in done.items()
        ]
        return Status(tables, ["The rows are in Databricks."])

    def run(self, context: "dg.AssetExecutionContext", table: Table) -> Mapping[str, Any]:
        """The window is widened to whole months, or a month's highest open would be that of a part."""
        from daylake.databricks.client import connect
        from daylake.databricks.runs import JobRun

        options = self.stocks.settings.databricks
        root = self.stocks.root
        partitions = self.stocks.calendar().partitions
        first, last = (
            WholeMonth().of(date.fromisoformat(key), partitions.first) for key in context.partition_key_range
        )
        window = Window(first.first, last.last) & partitions
        parameters = {"first_day": str(window.first), "last_day": str(window.last)}
        prepare(root)
        waiter = Waiter(root, options.timeout_seconds, options.poll_seconds, context.log.info)
        state = waiter.run(JobRun(connect(options), self.jobs[table], str(window), parameters))
        with lock(root, "databricks_jobs"):
            done = sorted(map(str, self._read_done(table).union(window)))
            write_atomically(root / "databricks_jobs" / f"{self.jobs[table]}.json", json.dumps(done).encode())
        return {"Databricks run": state.link, "days built": str(window)}

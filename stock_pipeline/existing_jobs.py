"""The article's way: three Databricks jobs of the user's own, recorded as bronze, silver and gold.

Their tables stay in Databricks. The store notes only which days each job has done.
"""

from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import ClassVar

from daylake import Flow, Setup
from daylake.tables import Window
from daylake.transform import LakeState
from stock_pipeline.settings import StockSettings

STEPS = {
    "bronze": "Each ticker's daily prices as your first job loads them.",
    "silver": "The prices as your second job cleans them.",
    "gold": "Each month's highest open, as your third job finds it.",
}


@dataclass(frozen=True)
class Done:
    """The days that one job has done."""

    KIND: ClassVar[str] = "databricks_jobs"
    days: frozenset[date] = frozenset()


class ExistingJobs(Flow):
    """A flow with a step for each of the user's three Databricks jobs."""

    def __init__(self, setup: Setup, options: StockSettings) -> None:
        super().__init__()
        self.setup, self.options = setup, options
        self.jobs = dict(zip(STEPS, options.databricks_jobs, strict=True))
        for name, description in STEPS.items():
            self.add_step(name, description, "databricks", partial(self._run, name))

    def read_done(self, step: str) -> frozenset[date]:
        """Return the days that this step's job has done."""
        return (self.setup.store.read_state(Done, self.jobs[step]) or Done()).days

    def explain(self, days: Window) -> list[str]:
        """Return a line for each stretch of days that some job has not done."""
        return [f"the Databricks jobs: {window}: never run" for window in self.find_due(days)]

    def list_remarks(self, state: LakeState) -> list[str]:
        """Return the remark that the rows are in Databricks."""
        return ["The rows are in Databricks."]

    def _run(self, table: str, asked: Window) -> dict[str, str]:
        """Run one table's job, and record the days as done.

        The window is widened to whole months. Otherwise a month's highest open would be that of only a part.
        """
        store, job = self.setup.store, self.jobs[table]
        window = asked.widen_to_months() & self.setup.read().calendars["stocks"].partitions
        parameters = {"first_day": str(window.first), "last_day": str(window.last)}
        link = self.setup.run_databricks_job(int(job), parameters, str(window))
        with store.lock("databricks_jobs"):
            store.write_state(job, Done(self.read_done(table).union(window)))
        return {"Databricks run": link, "days built": str(window)}

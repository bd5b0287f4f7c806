"""A flow is a chain of steps whose work is done outside the store, such as jobs in a cloud."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any

from daylake.tables.days import Window, to_ranges
from daylake.transform.graph import LakeState

Metadata = Mapping[str, Any]
"""For the UI: numbers, text, URLs, paths, `TableFiles` to preview, and a `Snapshot` of rejects."""


@dataclass(frozen=True)
class Step:
    """One asset of a flow."""

    name: str
    description: str
    kind: str
    run: Callable[[Window], Metadata]
    """Takes the run's days, if the pipeline has any."""


class Flow:
    """Steps that run one after another. A pipeline subclasses it, and overrides what applies to its steps."""

    schedule: str | None = None
    """A cron line in UTC, for a pipeline with no days."""
    reads_files: bool = False
    """Whether it reads files into the pipeline's `result`, and can refuse some and count their rows."""

    def __init__(self) -> None:
        self.steps: list[Step] = []

    def add_step(self, name: str, description: str, kind: str, run: Callable[[Window], Metadata]) -> None:
        """Append a step. `run` takes the run's days, and returns what the UI shows. `kind` is its icon."""
        self.steps.append(Step(name, description, kind, run))

    def read_done(self, step: str) -> Collection[date]:
        """Return the days that this step has done, in a pipeline that has days."""
        return ()

    def find_due(self, days: Window) -> list[Window]:
        """Return the stretches of these days that some step has not done."""
        done = [self.read_done(step.name) for step in self.steps]
        return list(to_ranges({day for day in days if any(day not in one for one in done)}))

    def is_due(self) -> bool:
        """Return whether there is anything to do, in a pipeline that has no days."""
        return True

    def explain(self, days: Window) -> list[str]:
        """Return what a run would do, and why."""
        return []

    def list_remarks(self, state: LakeState) -> list[str]:
        """Return what `daylake status` says besides the tables."""
        return []

    def list_refusals(self) -> list[str]:
        """Return a sentence for each file that was refused."""
        return []

    def count_duplicates(self) -> int:
        """Return how many of the rows that it has read were copies of others."""
        return 0

    def forget(self, file: str) -> bool:
        """Take this file's rows out, and return whether it had any."""
        return False

    def tidy(self) -> None:
        """Do its part of the nightly upkeep."""

    def deploy(self) -> list[str]:
        """Create or update its jobs in the cloud, and return what was done."""
        return []

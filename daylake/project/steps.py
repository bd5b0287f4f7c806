"""What the store remembers of each step of a flow, which has no ledger to say that it ran."""

import secrets
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from daylake.errors import to_failure
from daylake.project.events import Stepped
from daylake.project.flows import Step
from daylake.storage.metadata import dump_metadata
from daylake.storage.store import Store
from daylake.tables.days import Window


@dataclass(frozen=True)
class StepRecord:
    """A record of a step's runs, by day. A flow with no days uses the empty text as its one day."""

    KIND: ClassVar[str] = "steps"
    versions: dict[str, str] = field(default_factory=dict)
    """Each success gives its days a new one."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """That of the last success."""
    failed: tuple[str, ...] = ()
    cause: str = ""


def read_step(store: Store, name: str) -> StepRecord:
    """Return the record of a step such as `glue.parquet`."""
    return store.read_state(StepRecord, name) or StepRecord()


def run_step(store: Store, name: str, step: Step, window: Window) -> Stepped:
    """Run the step, and record how it ended."""
    days, version = {str(day) for day in window} or {""}, secrets.token_hex(8)
    try:
        metadata = step.run(window)
    except Exception as caught:
        error = to_failure(caught, name)
        last = read_step(store, name)
        store.write_state(
            name, replace(last, failed=tuple(sorted(days.union(last.failed))), cause=str(error))
        )
        return Stepped(name, [error])
    last = read_step(store, name)
    failed = tuple(day for day in last.failed if day not in days)
    versions = last.versions | dict.fromkeys(sorted(days), version)
    store.write_state(
        name, StepRecord(versions, dump_metadata(metadata), failed, last.cause if failed else "")
    )
    return Stepped(name, metadata=metadata, version=version)

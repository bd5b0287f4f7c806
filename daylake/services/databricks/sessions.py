"""The Dagster Pipes session in which a task on Databricks runs. The asset that is running provides it."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from daylake.errors import DaylakeError


class Pipes(Protocol):
    def __call__(
        self,
        client: Any,
        folder: str,
        extras: Mapping[str, Any],
        poll_seconds: float,
        run: Callable[[list[str]], object],
    ) -> Sequence[Any]:
        """Call `run` with the arguments that connect the task, and return the task's messages."""


PIPES: ContextVar[Pipes] = ContextVar("pipes")


def find_pipes() -> Pipes:
    if (pipes := PIPES.get(None)) is None:
        raise DaylakeError("Work on Databricks starts only inside a Dagster run.")
    return pipes

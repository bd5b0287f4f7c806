"""The way to a Dagster Pipes session from below Dagster. The running asset or the command provides it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Literal

from daylake.errors import DaylakeError

PIPES: ContextVar[Callable[..., Any]] = ContextVar("pipes")


def run_with_pipes(service: Literal["databricks", "glue"], *arguments: Any) -> Any:
    """Run remote work in a Pipes session. `daylake.orchestration.pipes` has each service's function."""
    if (pipes := PIPES.get(None)) is None:
        raise DaylakeError(f"Work on {service.title()} starts only inside a Dagster run.")
    return pipes(service, *arguments)

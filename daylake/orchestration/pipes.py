"""Opening a service's Pipes session, in a Dagster run or for the command."""

import logging
from collections.abc import Callable
from typing import Any

import dagster as dg

from daylake.orchestration import databricks, glue
from daylake.orchestration.compat import hide_notices

SESSIONS: dict[str, Callable[..., Any]] = {"databricks": databricks.run_task, "glue": glue.run_script}


def run_in_asset(service: str, *arguments: Any) -> Any:
    """Run the service's session in the step that is under way."""
    return SESSIONS[service](dg.OpExecutionContext.get(), *arguments)


def run_without_asset(service: str, *arguments: Any) -> Any:
    """Run the service's session for the command, outside any run. The remote log becomes its progress."""

    # An op that is called like a function has a context, and leaves errors and signals as they are.
    @dg.op
    def remote_work(context: dg.OpExecutionContext) -> Any:
        context.log.handlers[:] = logging.getLogger("daylake").handlers
        return SESSIONS[service](context, *arguments)

    with hide_notices(), dg.build_op_context() as context:
        return remote_work(context)

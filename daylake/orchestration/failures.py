"""Why a run failed, in words, and the sensor that alerts on it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import dagster as dg

from daylake.errors import DaylakeError, TransientError
from daylake.orchestration.databricks import run_with_pipes
from daylake.project.loading import Project
from daylake.services.databricks.sessions import PIPES

RETRIES = dg.RetryPolicy(max_retries=2, delay=1, backoff=dg.Backoff.EXPONENTIAL)
"""For transient errors alone. Trying again mends neither a user's mistake nor one of ours."""


def fail(errors: Sequence[DaylakeError]) -> dg.Failure:
    message = "\n\n".join(dict.fromkeys(map(str, errors)))
    return dg.Failure(message, allow_retries=all(isinstance(error, TransientError) for error in errors))


@contextmanager
def run_step() -> Iterator[None]:
    """Around each step's work: it may start tasks on Databricks, and a user's mistake shows as its message."""
    PIPES.set(run_with_pipes)
    try:
        yield
    except DaylakeError as error:
        raise fail([error]) from None
    except dg.Failure:
        raise
    except Exception as error:
        raise dg.Failure(f"{type(error).__name__}: {error}", allow_retries=False) from error


def explain_steps(events: Iterable[dg.DagsterEvent]) -> list[str]:
    causes = []
    for event in events:
        failure = event.step_failure_data
        if failure.user_failure_data:
            causes += (failure.user_failure_data.description or "").split("\n\n")
        elif failure.error:
            cause = (failure.error.cause or failure.error).message.strip()
            causes += cause.removeprefix("dagster._core.definitions.events.Failure: ").split("\n\n")
    return causes


def define_failure_alert(project: Project, jobs: Sequence[str]) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        description="Sends the cause of a failed run, and a link to it, to the channels in the alerts settings.",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def failure_alert(context: dg.RunFailureSensorContext) -> None:
        from daylake.services.alerts import Alert, send

        run = context.dagster_run
        is_ours = run.job_name in jobs or any(
            key.path[0] in project.pipelines for key in run.asset_selection or ()
        )
        if is_ours:
            causes = explain_steps(context.get_step_failure_events()) or [context.failure_event.message or ""]
            alert = Alert(f"{run.job_name} failed", "\n".join(causes), f"/runs/{run.run_id}")
            send(alert, project.settings.alerts, project.store)

    return failure_alert

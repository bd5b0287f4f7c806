"""Why a run failed, in words, and the sensor that alerts on it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import dagster as dg

from daylake.errors import DaylakeError, TransientError
from daylake.orchestration.pipes import run_in_asset
from daylake.project.loading import Project
from daylake.services.pipes import PIPES

MAX_RETRIES = 2


class _TransientFailure(dg.Failure):
    """A failure that a retry may mend, unlike a user's mistake or a bug."""


def fail(errors: Sequence[DaylakeError]) -> dg.Failure:
    """Return one Dagster failure for these errors. `run_step` may retry it only if all are transient."""
    message = "\n\n".join(dict.fromkeys(map(str, errors)))
    is_transient = all(isinstance(error, TransientError) for error in errors)
    return (_TransientFailure if is_transient else dg.Failure)(message, allow_retries=False)


@contextmanager
def run_step(context: dg.AssetExecutionContext | None = None) -> Iterator[None]:
    """Wrap a step's work, so that it can open a Pipes session and a user's mistake shows as its message.

    If a context is given, a transient fault is retried. A retry policy is not used, because it would also
    retry a step that was cancelled.
    """
    PIPES.set(run_in_asset)
    try:
        yield
    except (DaylakeError, _TransientFailure) as error:
        failure = fail([error]) if isinstance(error, DaylakeError) else error
        if context and isinstance(failure, _TransientFailure) and context.retry_number < MAX_RETRIES:
            raise dg.RetryRequested(MAX_RETRIES, 2**context.retry_number) from failure
        raise failure from None


def explain_steps(events: Iterable[dg.DagsterEvent]) -> list[str]:
    """Return the causes that these events of failed steps give."""
    causes = []
    for event in events:
        failure = event.step_failure_data
        if failure.user_failure_data:
            causes += (failure.user_failure_data.description or "").split("\n\n")
        elif failure.error:
            causes.append((failure.error.cause or failure.error).message.strip())
    return causes


def define_failure_alert(project: Project, jobs: Sequence[str]) -> dg.SensorDefinition:
    """Return the sensor that sends an alert when a run of these jobs or of the project's assets fails."""

    @dg.run_failure_sensor(
        description="Sends the cause of a failed run, and a link to it, as the alerts settings say.",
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

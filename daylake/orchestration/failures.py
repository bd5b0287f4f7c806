"""Why a run failed, in words, and the sensor that alerts on it."""

from collections.abc import Iterable

import dagster as dg

from daylake.settings import Settings


def explain_steps(events: Iterable[dg.DagsterEvent]) -> list[str]:
    causes = []
    for event in events:
        failure = event.step_failure_data
        if failure.user_failure_data:
            causes += (failure.user_failure_data.description or "").split("\n\n")
        elif failure.error:
            causes.append(
                f"{event.step_key} failed: {(failure.error.cause or failure.error).message.strip()}"
            )
    return causes


def define_failure_alert(settings: Settings) -> dg.SensorDefinition:
    @dg.run_failure_sensor(
        description=(
            "Sends the cause of a failed run, and a link to it, to the channels in the alerts settings."
        ),
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def failure_alert(context: dg.RunFailureSensorContext) -> None:
        from daylake.alerts import Alert, send

        run = context.dagster_run
        causes = explain_steps(context.get_step_failure_events()) or [context.failure_event.message or ""]
        alert = Alert(f"{run.job_name} failed", "\n".join(causes), f"/runs/{run.run_id}")
        send(alert, settings.alerts, settings.home)

    return failure_alert

"""Which runs are really under way.

Dagster's default launcher never notices a run whose process was killed.
"""

import time
from collections.abc import Iterable

import dagster as dg

from daylake.orchestration.compat import is_on_code_server, is_on_this_host

_STARTING = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING]
_WORKING = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
START_SECONDS = 120
"""A run that has not started after this long holds nothing back."""


def close_dead_runs(instance: dg.DagsterInstance, job: str, in_code_server: bool = False) -> None:
    """A process id means something only on the run's own host."""
    import psutil

    for run in instance.get_runs(dg.RunsFilter(job_name=job, statuses=_WORKING)):
        if not (is_on_this_host(instance) or (in_code_server and is_on_code_server(instance, run))):
            continue
        for event in instance.all_logs(run.run_id, dg.DagsterEventType.RUN_START)[-1:]:
            try:
                process = psutil.Process(event.get_dagster_event().pid)
                alive = (
                    process.create_time() < event.timestamp + 60 and process.status() != psutil.STATUS_ZOMBIE
                )
            except psutil.NoSuchProcess:
                alive = False
            if not alive and (now := instance.get_run_by_id(run.run_id)) and not now.is_finished:
                instance.report_run_failed(
                    now, "Its process has ended without a word. It may have been killed."
                )


def is_running(instance: dg.DagsterInstance, jobs: Iterable[str]) -> bool:
    """For sensors and schedules."""
    for job in jobs:
        close_dead_runs(instance, job, in_code_server=True)
        statuses = [dg.DagsterRunStatus.QUEUED, *_STARTING, *_WORKING]
        for record in instance.get_run_records(dg.RunsFilter(job_name=job, statuses=statuses)):
            if (
                record.dagster_run.status not in _STARTING
                or time.time() - record.update_timestamp.timestamp() < START_SECONDS
            ):
                return True
    return False

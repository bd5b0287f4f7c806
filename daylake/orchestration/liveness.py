"""Which runs are really under way.

Dagster's default launcher never notices a run whose process was killed.
"""

import time
from collections.abc import Collection
from contextlib import suppress

import dagster as dg

from daylake.orchestration.compat import is_on_code_server, is_on_this_host

_STARTING = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTING]
_WORKING = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
START_SECONDS = 120
"""A run that has not started after this long holds nothing back."""


def list_under_way(
    instance: dg.DagsterInstance, jobs: Collection[str], assets: Collection[str]
) -> list[dg.RunRecord]:
    """Return the unfinished runs of these jobs, and those launched from the pages of these assets."""
    statuses = [dg.DagsterRunStatus.QUEUED, *_STARTING, *_WORKING]
    return [
        record
        for record in instance.get_run_records(dg.RunsFilter(statuses=statuses))
        if record.dagster_run.job_name in jobs
        or any(".".join(key.path[-2:]) in assets for key in record.dagster_run.asset_selection or ())
    ]


def _close_if_dead(instance: dg.DagsterInstance, run: dg.DagsterRun, in_code_server: bool) -> bool:
    """Mark the run as failed if its process has gone, and return whether it has.

    A process id means something only on the run's own host, so runs that may be elsewhere are left alone.
    """
    import psutil

    if run.status not in _WORKING or not (
        is_on_this_host(instance) or (in_code_server and is_on_code_server(instance, run))
    ):
        return False
    for event in instance.all_logs(run.run_id, dg.DagsterEventType.RUN_START)[-1:]:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(event.get_dagster_event().pid)
            if process.create_time() < event.timestamp + 60 and process.status() != psutil.STATUS_ZOMBIE:
                return False
        if (now := instance.get_run_by_id(run.run_id)) and not now.is_finished:
            instance.report_run_failed(now, "Its process has ended without a word. It may have been killed.")
        return True
    return False


def close_dead_runs(
    instance: dg.DagsterInstance, jobs: Collection[str], assets: Collection[str] = ()
) -> None:
    """Mark as failed the unfinished runs of these jobs or assets whose process has gone."""
    for record in list_under_way(instance, jobs, assets):
        _close_if_dead(instance, record.dagster_run, in_code_server=False)


def is_running(instance: dg.DagsterInstance, jobs: Collection[str], assets: Collection[str] = ()) -> bool:
    """Return whether a run of these jobs or assets is under way, for a sensor or a schedule.

    Runs that have died are marked as failed on the way.
    """
    alive = [
        record
        for record in list_under_way(instance, jobs, assets)
        if not _close_if_dead(instance, record.dagster_run, in_code_server=True)
    ]
    return any(
        record.dagster_run.status not in _STARTING
        or time.time() - record.update_timestamp.timestamp() < START_SECONDS
        for record in alive
    )

"""Run tags, and finding the runs that are under way."""

from collections.abc import Iterable

import dagster as dg

_UNDER_WAY = [
    dg.DagsterRunStatus[name] for name in ("QUEUED", "NOT_STARTED", "STARTING", "STARTED", "CANCELING")
]


def range_tags(first: object, last: object) -> dict[str, str]:
    return {"dagster/asset_partition_range_start": str(first), "dagster/asset_partition_range_end": str(last)}


def is_running(instance: dg.DagsterInstance, jobs: Iterable[str]) -> bool:
    return any(
        instance.get_run_ids(dg.RunsFilter(job_name=job, statuses=_UNDER_WAY), limit=1) for job in jobs
    )

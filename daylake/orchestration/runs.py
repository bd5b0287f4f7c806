"""Real Dagster runs in this process, for `daylake run`."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import dagster as dg
import sqlalchemy as sa

from daylake.days import Window
from daylake.errors import DaylakeError
from daylake.orchestration.failures import explain_steps
from daylake.orchestration.instance import find_dagster_home
from daylake.orchestration.lake import ONLY_STALE, Lake
from daylake.orchestration.liveness import close_dead_runs
from daylake.orchestration.location import define_location
from daylake.orchestration.sync import forget_sample
from daylake.orchestration.tags import range_tags
from daylake.pipeline import Pipeline

if TYPE_CHECKING:
    from daylake.build import Build

log = logging.getLogger(__name__)


@contextmanager
def open_instance(pipeline: Pipeline) -> Iterator[dg.DagsterInstance]:
    settings = pipeline.settings
    try:
        with dg.DagsterInstance.from_config(str(find_dagster_home(settings.home))) as instance:
            forget_sample(instance, pipeline)
            yield instance
    except sa.exc.OperationalError as error:
        raise DaylakeError(f"Dagster could not keep its records: {error.orig}") from error


def execute(
    job: dg.JobDefinition, instance: dg.DagsterInstance, tags: Mapping[str, str], resources: Mapping[str, Any]
) -> list[str]:
    """Run the job with nothing on the console, and return why it failed."""
    close_dead_runs(instance, job.name)
    result = job.execute_in_process(
        {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
        instance,
        tags=tags,
        resources=resources,
        raise_on_error=False,
    )
    problems = explain_steps(result.get_step_failure_events())
    return problems or ([] if result.success else [f"The run {result.run_id} did not finish."])


def run_daily(build: "Build", windows: Sequence[Window], force: bool) -> list[str]:
    pipeline = build.pipeline
    job = define_location([pipeline]).resolve_job_def(pipeline.job)
    problems = []
    with open_instance(pipeline) as instance:
        for window in windows:
            log.info("%s: starting a run for %s (%s days)", pipeline.name, window, f"{len(window):,}")
            tags = range_tags(window.first, window.last) | ({} if force else {ONLY_STALE: "true"})
            problems += execute(job, instance, tags, {"lake": Lake(build)})
    return problems

"""The runs that sensors and schedules ask for."""

from collections.abc import Sequence
from typing import Any

import dagster as dg

from daylake.orchestration.assets import name_build_op, name_export_op
from daylake.orchestration.location import Location, range_tags
from daylake.project.pipelines import Pipeline
from daylake.tables.days import Window
from daylake.transform.exports import Export


def name_discovery(pipeline: Pipeline) -> str:
    """Return the name of the job that reads what is new in the pipeline's sources."""
    return f"discover_{pipeline.name}"


def request_discovery(pipeline: Pipeline) -> dg.RunRequest:
    """Return the run that takes a quick look at the pipeline's sources and lands what is new."""
    config = {"ops": {name_build_op(pipeline): {"config": {"quick": True}}}}
    return dg.RunRequest(job_name=name_discovery(pipeline), run_config=config)


def request_build(location: Location, pipeline: Pipeline, window: Window, **config: bool) -> dg.RunRequest:
    """Return a run of the pipeline's job over the window.

    Unless `config` says otherwise, it builds what is missing or stale from what has already landed.
    """
    config, graph = {"only_stale": True, "read_sources": False} | config, location.project.graph
    is_daily = pipeline.days or any(table.day for table in graph.list_built(pipeline.name))
    ops: dict[str, Any] = {
        name_export_op(one): {"config": {"only_stale": config["only_stale"]}} for one in pipeline.exports
    }
    if not pipeline.flow and not pipeline.fan_out:
        ops[name_build_op(pipeline)] = {"config": config}
    tags = range_tags(window.first, window.last) if window and is_daily else {}
    return dg.RunRequest(job_name=pipeline.job, run_config={"ops": ops}, tags=tags)


def request_exports(location: Location, pipeline: Pipeline, exports: Sequence[Export]) -> dg.RunRequest:
    """Return the run that loads these exports."""
    return dg.RunRequest(
        job_name=name_export_job(pipeline), asset_selection=[location.key(one.name) for one in exports]
    )


def name_export_job(pipeline: Pipeline) -> str:
    """Return the name of the job that loads the pipeline's exports."""
    return f"export_{pipeline.name}"


def list_job_names(pipeline: Pipeline) -> list[str]:
    """Return the names of all the jobs that the pipeline may have."""
    stages = [f"{pipeline.name}_{stage}" for stage in ("steps", "close") if pipeline.fan_out]
    return [pipeline.job, name_discovery(pipeline), name_export_job(pipeline), *stages]

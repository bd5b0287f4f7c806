"""A project's definitions: each pipeline's assets, jobs and automation, and what all share."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg

from daylake.orchestration import assets, compat
from daylake.orchestration.automation import define_schedule, define_sensor
from daylake.orchestration.failures import define_failure_alert
from daylake.orchestration.fanout.definitions import define_fan_out
from daylake.orchestration.location import Location
from daylake.orchestration.metadata import describe_columns
from daylake.orchestration.requests import name_discovery, name_export_job
from daylake.orchestration.sync import define_sync
from daylake.orchestration.upkeep import define_upkeep
from daylake.project.loading import Project, load_project
from daylake.project.pipelines import Pipeline
from daylake.tables.declarations import schema_of

SAMPLE_VARIABLE = "_DAYLAKE_SAMPLE"
"""The variable by which `daylake dev --sample` tells the processes that it starts."""


def load_definitions(config: str | Path | None = None) -> dg.Definitions:
    """Return definitions to merge with your own.

    They hold the pipelines that have a source, your models, and the resource `lake`. They hold no samples,
    and set no executor. `config` is the settings file. Without it, the file is found as the command finds it.
    """
    return define_project(Location(load_project(config, sample=False)))


def load_code_location() -> dg.Definitions:
    """Return the definitions for a code location that holds nothing else.

    If no source is set, they show the samples.
    """
    compat.quicken_run_starts()
    project = load_project(sample=True if os.environ.get(SAMPLE_VARIABLE) else None)
    location = Location(project, ("sample",) if project.is_sample and _is_instance_shared(project) else ())
    # The engine uses every core already, and a process for each step would cost 1.5 s.
    return dg.Definitions.merge(define_project(location), dg.Definitions(executor=dg.in_process_executor))


def _is_instance_shared(project: Project) -> bool:
    """Return whether the instance outlasts the sample. Bare `dagster dev` makes a temporary one."""
    home = Path(os.environ.get("DAGSTER_HOME") or project.store.root / "dagster").expanduser().resolve()
    return home != project.store.root / "dagster" and not home.name.startswith(".tmp_dagster_home_")


def define_project(location: Location) -> dg.Definitions:
    """Return the definitions of all the project's pipelines and views, and of the automation they share."""
    project = location.project
    with compat.hide_notices():
        parts = [define_pipeline(location, pipeline) for pipeline in project.pipelines.values()]
        jobs = [job.name for part in parts for job in part.jobs or ()]
        views = [assets.specify_view(location, view) for view in project.views.values()]
        shared = dg.Definitions(views, resources={"lake": location.lake})
        if parts:
            alerts = (
                [define_failure_alert(project, [*jobs, "upkeep"])] if project.settings.alerts.is_on else []
            )
            automation = dg.Definitions(
                sensors=[define_sync(location, jobs), *alerts], schedules=[define_upkeep(project.settings)]
            )
            parts.append(automation)
        return dg.Definitions.merge(shared, dg.Definitions(), *parts)


def define_pipeline(location: Location, pipeline: Pipeline) -> dg.Definitions:
    """Return one pipeline's assets, checks, jobs and automation, without the resource `lake`."""
    project = location.project
    broken = [
        assets.define_broken(location, name, one)
        for name, one in project.broken.items()
        if schema_of(name) == pipeline.name
    ]
    exports = [assets.define_export(location, export) for export in pipeline.exports]
    export_jobs = (
        [_define_job(name_export_job(pipeline), "Loads what the tables' copies lack.", exports)]
        if exports
        else []
    )
    if pipeline.fan_out:
        own = dg.Definitions([*broken, *exports], jobs=export_jobs)
        return dg.Definitions.merge(own, _define_fan_out(location, pipeline))
    checks, flow = [], pipeline.flow
    work = assets.define_flow(location, pipeline, flow) if flow else assets.define_tables(location, pipeline)
    if not work:
        return dg.Definitions(broken)
    if flow and flow.reads_files:
        checks.append(assets.define_flow_check(pipeline, flow, work[-1].key))
    jobs = [_define_job(pipeline.job, pipeline.description, [*work, *exports]), *export_jobs]
    if keys := [location.key(source.table.name) for source in pipeline.sources]:
        text = "Reads what is new in the sources. The sensor runs it when they change."
        jobs.append(dg.define_asset_job(name_discovery(pipeline), keys, description=text))
    return dg.Definitions(
        [*work, *exports, *broken],
        asset_checks=checks,
        jobs=jobs,
        schedules=[define_schedule(location, pipeline, jobs[0])],
        sensors=[] if flow and flow.schedule else [define_sensor(location, pipeline, jobs)],
    )


def _define_job(name: str, description: str, members: Sequence[dg.AssetsDefinition]) -> Any:
    return dg.define_asset_job(name, members, description=description)


def _define_fan_out(location: Location, pipeline: Pipeline) -> dg.Definitions:
    assert pipeline.fan_out and pipeline.result
    table = location.project.graph.tables[pipeline.result]
    return define_fan_out(
        replace(pipeline.fan_out, key_prefix=location.prefix),
        location.define_partitions(pipeline.name),
        [dg.AssetDep(location.key(source.table)) for source in table.inputs],
        describe_columns(table),
        dg.DefaultSensorStatus[location.starts_running(pipeline)],
    )

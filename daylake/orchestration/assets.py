"""A pipeline's assets: its sources and tables, its exports, its steps, and its broken models."""

import textwrap
from collections.abc import Iterator
from typing import Any, TypeVar

import dagster as dg

from daylake.errors import DaylakeError
from daylake.orchestration.failures import fail, run_step
from daylake.orchestration.holdings import SOURCE_CHECK, version_export
from daylake.orchestration.lake import Lake
from daylake.orchestration.location import Location, read_window
from daylake.orchestration.materializing import BuildConfig, Materializer, Results
from daylake.orchestration.metadata import convert_metadata, describe_columns
from daylake.project.applying import apply
from daylake.project.events import Copied, Event, Stepped
from daylake.project.flows import Flow, Step
from daylake.project.loading import Project
from daylake.project.models.files import Broken
from daylake.project.pipelines import Pipeline
from daylake.project.plans import Plan
from daylake.project.status import list_schema_checks
from daylake.tables.days import describe
from daylake.tables.declarations import Table, schema_of
from daylake.transform.checks import list_checks
from daylake.transform.exports import Export
from daylake.transform.planner import Goal, write_recipe

E = TypeVar("E", bound=Event)
SINGLE_RUN = dg.BackfillPolicy.single_run()


class ExportConfig(dg.Config):
    """The options of a run that loads an export."""

    only_stale: bool = False
    """Load only the days that the destination lacks, and not the run's days besides."""


def name_build_op(pipeline: Pipeline) -> str:
    """Return the name of the op that builds the pipeline's tables."""
    return f"build_{pipeline.name}"


def name_export_op(export: Export) -> str:
    """Return the name of the op that loads the export."""
    return f"export_{export.name.replace('.', '_')}"


def define_tables(location: Location, pipeline: Pipeline) -> list[dg.AssetsDefinition]:
    """Return the assets of a pipeline's sources and tables, with their checks.

    One step serves the whole schema, so that its tables share one plan under any executor.
    """
    graph = location.project.graph
    sources, tables = graph.list_sources(pipeline.name), graph.list_built(pipeline.name)
    if not sources and not tables:
        return []
    days = location.define_partitions(pipeline.name)
    specs = [_specify(location, graph.tables[source.table.name], source.kind) for source in sources]
    specs += [_specify_built(location, table, days) for table in tables]
    checks = [
        dg.AssetCheckSpec(
            SOURCE_CHECK, asset=location.key(one.table.name), description="Fails if any input is refused."
        )
        for one in sources
    ]
    checks += [
        dg.AssetCheckSpec(
            audit.name, asset=location.key(table.name), description=audit.description, blocking=audit.blocking
        )
        for table in tables
        for audit in list_checks(table)
    ]
    checks += [
        dg.AssetCheckSpec(c.name, asset=location.key(c.table), description=c.description)
        for c in list_schema_checks(location.project, pipeline)
    ]

    @dg.multi_asset(
        name=name_build_op(pipeline),
        description=pipeline.description,
        specs=specs,
        check_specs=checks,
        can_subset=True,
        backfill_policy=SINGLE_RUN,
    )
    def build(context: dg.AssetExecutionContext, config: BuildConfig, lake: Lake) -> Results:
        with run_step(context):
            yield from Materializer(context, config, location, lake.open(), pipeline.name).run()

    return [build]


def _specify(location: Location, table: Table, kind: str, **more: Any) -> dg.AssetSpec:
    query: dict[str, Any] = (
        {"SQL": dg.MetadataValue.md(f"```sql\n{table.sql.strip()}\n```")} if table.sql else {}
    )
    if trusted := [one for one in table.inputs if not (one.checked or one.proved)]:
        query["unchecked windows"] = "; ".join(f"{one.table}: {one.describe()}" for one in trusted)
    has_days = not table.is_view and location.is_partitioned(table.name)
    ending = location.explain_end(table.schema) if has_days else ""
    return dg.AssetSpec(
        location.key(table.name),
        description=location.label(table.description + ending),
        group_name=table.schema,
        kinds={kind} if table.is_view else {kind, "deltalake"},
        tags=location.describe_tags(),
        metadata=describe_columns(table) | query,
        skippable=not table.is_view,
        **more,
    )


def _specify_built(location: Location, table: Table, days: dg.DailyPartitionsDefinition) -> dg.AssetSpec:
    project = location.project
    return _specify(
        location,
        table,
        project.settings.engine if table.sql else "pandas",
        deps=[
            dg.AssetDep(location.key(name), partition_mapping=location.map_partitions(table, name))
            for name in dict.fromkeys(source.table for source in table.inputs)
            if location.is_asset(project.graph.tables[name])
        ]
        + [dg.AssetDep(location.key(name)) for name in table.through],
        partitions_def=days if table.day else None,
        code_version=write_recipe(table, location.calendars[table.schema].partitions.first),
    )


def specify_view(location: Location, view: Table) -> dg.AssetSpec:
    """Return a view as an asset that nothing materializes. Its readers depend on its tables as well."""
    tables = [one.table for one in view.inputs if location.is_asset(location.project.graph.tables[one.table])]
    return _specify(location, view, "view", deps=map(location.key, [*tables, *view.through]))


def _apply_one(project: Project, planned: Plan, kind: type[E]) -> E:
    """Apply a plan of one export or step, and return its event."""
    events = list(apply(project, planned))
    if errors := [error for event in events for error in event.errors]:
        raise fail(errors)
    if not events or not isinstance(events[0], kind):
        raise DaylakeError("The settings no longer have this asset. Reload the definitions.")
    return events[0]


def define_export(location: Location, export: Export) -> dg.AssetsDefinition:
    """Return the asset that loads a table's copy into the export's target."""
    spec = dg.AssetSpec(
        location.key(export.name),
        description=location.label(
            f"The copy of {export.table} in {export.target}. Only days that it lacks are loaded."
        ),
        deps=[location.key(export.table)],
        group_name=schema_of(export.table),
        kinds={"sql"},
        tags=location.describe_tags(),
    )

    @dg.multi_asset(name=name_export_op(export), specs=[spec], backfill_policy=SINGLE_RUN)
    def load(
        context: dg.AssetExecutionContext, config: ExportConfig, lake: Lake
    ) -> dg.MaterializeResult[Any]:
        with run_step(context):
            window = None if config.only_stale else read_window(context.run.tags)
            event = _apply_one(project := lake.open(), Plan(exports=(export.name,), window=window), Copied)
        is_dated = project.graph.find(export.table).day
        loaded = (describe(event.days) if is_dated else "all") if event.days else "none: all were up to date"
        version = dg.DataVersion(version_export(project, export))
        return dg.MaterializeResult(metadata={"days loaded": loaded}, data_version=version)

    return load


def define_flow(location: Location, pipeline: Pipeline, flow: Flow) -> list[dg.AssetsDefinition]:
    """Return an asset for each step of the flow. Each depends on the one before it."""
    assets: list[dg.AssetsDefinition] = []

    def define(step: Step) -> dg.AssetsDefinition:
        @dg.asset(
            key=location.key(f"{pipeline.name}.{step.name}"),
            deps=assets[-1:],
            description=location.label(step.description),
            group_name=pipeline.name,
            kinds={step.kind},
            tags=location.describe_tags(),
            partitions_def=location.define_partitions(pipeline.name) if pipeline.days else None,
            backfill_policy=SINGLE_RUN,
        )
        def run(context: dg.AssetExecutionContext, lake: Lake) -> dg.MaterializeResult[Any]:
            with run_step():
                goal, window = Goal("window", force=True), read_window(context.run.tags)
                planned = Plan(steps={f"{pipeline.name}.{step.name}": goal}, window=window or None)
                event = _apply_one(project := lake.open(), planned, Stepped)
                return dg.MaterializeResult(
                    metadata=convert_metadata(event.metadata, project.settings.memory_mb),
                    data_version=dg.DataVersion(event.version),
                )

        return run

    for step in flow.steps:
        assets.append(define(step))
    return assets


def define_flow_check(pipeline: Pipeline, flow: Flow, last: dg.AssetKey) -> dg.AssetChecksDefinition:
    """Return the check, on the flow's last asset, that fails if an input file was refused.

    So a refused file fails the run only after the other files have reached the end of the flow.
    """
    spec = dg.AssetCheckSpec(SOURCE_CHECK, asset=last, description="Fails if any input file is refused.")

    @dg.multi_asset_check(name=f"{pipeline.name}_checks", specs=[spec])
    def check() -> Iterator[dg.AssetCheckResult]:
        with run_step():
            refused = "\n\n".join(flow.list_refusals())
        yield dg.AssetCheckResult(passed=not refused, description=refused or None)
        if refused:
            raise dg.Failure(refused, allow_retries=False)

    return check


def define_broken(location: Location, name: str, broken: Broken) -> dg.AssetsDefinition:
    """Return the asset of a broken model, which shows its cause and is in no job."""
    # As a block of code, a user's text is not read as Markdown. The UI does not wrap such a block.
    cause = textwrap.fill(str(broken), 70, initial_indent="    ", subsequent_indent="    ")

    @dg.asset(
        key=location.key(name),
        description=f"Broken. It is built again once its file and those that it reads are mended.\n\n{cause}",
        group_name=schema_of(name),
        tags={"broken": ""},
        backfill_policy=SINGLE_RUN,
    )
    def refuse() -> None:
        raise dg.Failure(str(broken), allow_retries=False)

    return refuse

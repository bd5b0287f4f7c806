"""Keeping Dagster in step with the lake: the days that it holds, and the definitions that it would give."""

import time

import dagster as dg

from daylake.ingest.ingestion import read_ingested
from daylake.orchestration import compat, events
from daylake.orchestration.instance import open_instance
from daylake.orchestration.liveness import close_dead_runs, is_running
from daylake.orchestration.location import Location
from daylake.orchestration.requests import list_job_names
from daylake.orchestration.retries import choose_due
from daylake.project.loading import Project
from daylake.project.pipelines import Pipeline
from daylake.project.status import list_freshness_checks
from daylake.tables.declarations import Table
from daylake.transform.checks import Verdict, list_checks, recall_audits
from daylake.transform.due import assess
from daylake.transform.status import list_spare_days

MAX_EVENTS = 30_000
"""In one tick, which then takes a few seconds."""
FOUND = {"found": "in the lake, as an earlier run left it"}


def report_built(instance: dg.DagsterInstance, location: Location) -> int:
    """Report what Dagster does not know to be built, and return the number of events."""
    graph, reported = location.project.graph, 0
    state, ended_badly = graph.read(), [dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
    has_failures = bool(instance.get_runs(dg.RunsFilter(statuses=ended_badly), limit=1))
    for table in filter(location.is_asset, graph.tables.values()):
        ledger, key = state.ledger(table.name), location.key(table.name)
        if not ledger.days or table.locate:
            continue
        if source := graph.sources.get(table.name):
            found: list[compat.Materialization] = [
                events.announce_source(location, state, source, read_ingested(graph.store, source))
            ]
        elif location.is_partitioned(table.name):
            partitions = state.calendars[table.schema].partitions
            built = {
                str(day): day
                for day in ledger.days.keys() - list_spare_days(state, table)
                if day in partitions
            }
            unknown = built.keys() - instance.get_materialized_partitions(key)
            if has_failures and (red := _find_red(instance, location, table, list(built))):
                one = assess(state, table.schema).get(table.name)
                unknown |= red - {*map(str, one.pending | state.failed(table.name).days)} if one else set()
            days = sorted(built[name] for name in unknown)
            found = events.announce_table(location, state, table, days[: MAX_EVENTS - reported], FOUND)
        else:
            found = events.announce_table(location, state, table, ledger.days, FOUND)
        if found and (found[0].partition or not events.is_announced(instance, found[0])):
            compat.report_without_run(instance, found)
            reported += len(found)
    for pipeline in location.project.pipelines.values():
        if pipeline.flow and pipeline.result and (rows := state.ledger(pipeline.result).rows):
            reported += _report_flow(instance, location, pipeline, rows)
    return reported


def _report_flow(instance: dg.DagsterInstance, location: Location, pipeline: Pipeline, rows: int) -> int:
    """The steps up to the one that gave these rows have run, if in no run that this instance knows."""
    assert pipeline.flow and pipeline.result
    names = [f"{pipeline.name}.{step.name}" for step in pipeline.flow.steps]
    keys = [location.key(name) for name in names[: names.index(pipeline.result) + 1]]
    unknown = [key for key in keys if not instance.get_latest_materialization_event(key)]
    for key in unknown:
        compat.report_without_run(
            instance, [dg.AssetMaterialization(key, metadata={"dagster/row_count": rows, **FOUND})]
        )
    return len(unknown)


def _find_red(instance: dg.DagsterInstance, location: Location, table: Table, days: list[str]) -> set[str]:
    """The days that Dagster shows as failed, as it does all days of a run that was interrupted."""
    found = instance.get_status_by_partition(
        location.key(table.name), days, location.define_partitions(table.schema)
    )
    return {day for day, status in (found or {}).items() if status and status.name == "FAILED"}


def report_checks(instance: dg.DagsterInstance, location: Location) -> int:
    """Report the verdicts of sources and audits that Dagster lacks or has otherwise. Return their number."""
    graph, verdicts = location.project.graph, dict[dg.AssetCheckKey, tuple[Verdict, bool]]()
    state = graph.read()
    for name, source in graph.sources.items():
        if (ingested := read_ingested(graph.store, source)).probe or ingested.error:
            verdicts[dg.AssetCheckKey(location.key(name), events.SOURCE_CHECK)] = (
                events.judge_source(ingested),
                True,
            )
    for table in graph.tables.values():
        if table.is_built and (state.ledger(table.name).days or state.failed(table.name).days):
            recalled = recall_audits(state, table)
            for audit in list_checks(table):
                verdicts[dg.AssetCheckKey(location.key(table.name), audit.name)] = (
                    recalled[audit.name],
                    audit.blocking,
                )
    for pipeline in location.project.pipelines.values():
        if (flow := pipeline.flow) and flow.list_refusals and pipeline.result:
            last, refused = (
                location.key(f"{pipeline.name}.{flow.steps[-1].name}"),
                "\n\n".join(flow.list_refusals()),
            )
            if refused or state.ledger(pipeline.result).rows:
                verdicts[dg.AssetCheckKey(last, events.SOURCE_CHECK)] = (
                    Verdict(not refused, refused or None),
                    True,
                )
        for check in list_freshness_checks(location.project, pipeline):
            if state.ledger(check.table).days:
                verdicts[dg.AssetCheckKey(location.key(check.table), check.name)] = check.judge(state), False
    shown = instance.event_log_storage.get_latest_asset_check_execution_by_key(list(verdicts))
    wrong = {
        key: found
        for key, found in verdicts.items()
        if key not in shown or shown[key].status.name != ("SUCCEEDED" if found[0].passed else "FAILED")
    }
    for check_key, (verdict, is_error) in wrong.items():
        instance.report_runless_asset_event(
            dg.AssetCheckEvaluation(
                check_key.asset_key,
                check_key.name,
                verdict.passed,
                dict(verdict.figures),
                severity=dg.AssetCheckSeverity.ERROR if is_error else dg.AssetCheckSeverity.WARN,
                description=verdict.description,
            )
        )
    return len(wrong)


def catch_up(instance: dg.DagsterInstance, location: Location) -> None:
    """Before the UI opens, since no sensor may be on."""
    jobs = [name for one in location.project.pipelines.values() for name in list_job_names(one)]
    close_dead_runs(instance, jobs, location.project.graph.tables)
    report_built(instance, location)
    report_checks(instance, location)


def report_to_instance(project: Project) -> None:
    """Bring the project's instance in line with the lake."""
    with compat.hide_notices(), open_instance(project) as instance:
        catch_up(instance, Location(project))


@dg.op(description="Asks the code server to load the definitions again.")
def reload_daylake(context: dg.OpExecutionContext) -> None:
    if not compat.reload_location(context):
        context.log.info("daylake's assets or first days have changed. Reload the definitions to see them.")


def define_sync(loaded: Location, jobs: list[str]) -> dg.SensorDefinition:
    @dg.job(
        description="Reloads the definitions. lake_sync runs it when a model or a first day changes.",
        executor_def=dg.in_process_executor,
    )
    def reload_definitions() -> None:
        reload_daylake()

    @dg.sensor(
        name="lake_sync",
        description="Tells this Dagster instance what the lake holds, and reloads outdated definitions.",
        job=reload_definitions,
        minimum_interval_seconds=loaded.project.settings.sensor_seconds,
        default_status=dg.DefaultSensorStatus[
            "STOPPED" if loaded.project.settings.automation == "off" else "RUNNING"
        ],
    )
    def sync(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        now = loaded.reopen()
        outdated = {"definitions": now.outline} if now.outline != loaded.outline else {}
        due, cursor = choose_due(outdated, context.cursor, time.time())
        if due:
            return dg.SensorResult([dg.RunRequest()], cursor=cursor)
        if is_running(context.instance, jobs, now.project.graph.tables):
            return dg.SensorResult(skip_reason="A run is under way, and reports its own days.", cursor=cursor)
        reported = report_built(context.instance, now)
        report_checks(context.instance, now)
        said = f"Reported {reported:,} built days." if reported else "Dagster knows every built day."
        return dg.SensorResult(skip_reason=said, cursor=cursor)

    return sync

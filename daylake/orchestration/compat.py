"""Every use of Dagster's private parts, except for the event log.

Most of them have a public alternative that is only slower.
"""

import logging
import multiprocessing
import os
import sys
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple
from uuid import uuid4

import dagster as dg


class Plain(NamedTuple):
    """A materialization whose metadata are numbers. Thousands of them cost far less than Dagster's own."""

    asset_key: dg.AssetKey
    partition: str | None
    metadata: Mapping[str, int | float] = {}
    tags: Mapping[str, str] = {}
    description: str | None = None


class FailedAsset(NamedTuple):
    """An asset with the cause for each of its partitions that failed."""

    key: dg.AssetKey
    partitions: dg.PartitionsDefinition | None
    causes: Mapping[str, str]


Materialization = dg.AssetMaterialization | Plain
AssetEvent = Materialization | dg.AssetObservation
MANY = 20
WHOLE = ""
"""Stands for the partition key of an asset that has no partitions."""
FAILED_JOB = "daylake_failures"
NAMED_CAUSES = 20

OWN_DAEMON = "_DAYLAKE_DEV"
"""The variable by which `daylake dev` marks the processes that it starts."""
BACKFILL_SECONDS, QUEUE_SECONDS = 3, 0.25
_PRELOADED = [
    "dagster._grpc.server", "dagster._core.storage.runs", "dagster._core.storage.schedules",
    "daylake.orchestration.definitions", "daylake.orchestration.event_log", "daylake.transform.builder",
    "daylake.storage.commits", "daylake.tables.lineage", "daylake.ingest.formats.typed", "pyarrow.dataset",
    "pyarrow.parquet", "pandas", "jinja2",
]  # fmt: skip


@cache
def find_private(module: str, name: str) -> Any:
    """Return a private name from one of Dagster's modules, or None if this release lacks it."""
    try:
        return getattr(import_module(f"dagster.{module}"), name, None)
    except ImportError:
        return None


def has_own_event_log(instance: dg.DagsterInstance) -> bool:
    """Return whether the instance uses daylake's event log, which stores a range of partitions at once."""
    return hasattr(instance.event_log_storage, "store_partitions")


def _complete(event: Materialization) -> dg.AssetMaterialization:
    if not isinstance(event, Plain):
        return event
    return dg.AssetMaterialization(
        event.asset_key, event.description, event.metadata, event.partition, event.tags or None
    )


def _wrap(event: Materialization, run: str, job: str, step: str | None) -> dg.EventLogEntry:
    data = find_private("_core.events", "StepMaterializationData")(_complete(event))
    kind = dg.DagsterEventType.ASSET_MATERIALIZATION.value
    found = dg.DagsterEvent(kind, job, event_specific_data=data, step_key=step)
    return dg.EventLogEntry(None, logging.INFO, "", run, time.time(), step, job, found)  # type: ignore[no-untyped-call]


def _store_plain(
    instance: dg.DagsterInstance, events: Sequence[Materialization], run: str, job: str, step: str | None
) -> Sequence[Materialization]:
    """Store in bulk those of one asset's events that daylake's event log can, and return the others."""
    if len(events) < MANY or not has_own_event_log(instance):
        return events
    storage: Any = instance.event_log_storage
    alike: dict[object, list[Plain]] = {}
    for event in events[:-1]:
        if isinstance(event, Plain):
            alike.setdefault((*event.metadata, None, *event.tags, event.description), []).append(event)
    for group in alike.values():
        storage.store_partitions(_wrap(group[0], run, job, step), group)
    return [*(event for event in events[:-1] if not isinstance(event, Plain)), events[-1]]


def report(context: dg.AssetExecutionContext, events: Sequence[AssetEvent]) -> None:
    """Report the events from a running step, in batches.

    The effect is that of calling `context.log_event` for each, which would take one transaction per event.
    """
    place, step = (
        find_private("_core.events", "DagsterEventBatchMetadata"),
        context.get_step_execution_context(),
    )
    batches: dict[tuple[bool, dg.AssetKey], list[Any]] = {}
    # The PostgreSQL storage takes a batch to be of one kind and about one asset.
    for event in events:
        batches.setdefault((isinstance(event, dg.AssetObservation), event.asset_key), []).append(event)
    for (is_observed, _), batch in batches.items():
        if not is_observed:
            left = _store_plain(context.instance, batch, context.run.run_id, context.job_name, step.step.key)
            batch = [*map(_complete, left)]
        name = uuid4().hex
        log: Any = dg.DagsterEvent.asset_observation if is_observed else dg.DagsterEvent.asset_materialization
        for number, one in enumerate(batch, 1):
            log(step, one, place(name, number == len(batch))) if place else context.log_event(one)


def report_without_run(instance: dg.DagsterInstance, materializations: Sequence[Materialization]) -> None:
    """Report materializations that belong to no run.

    They must all be of one asset. The effect is that of calling `instance.report_runless_asset_event` for
    each.
    """
    run, job = (find_private("_core.instance.utils", name) for name in ("RUNLESS_RUN_ID", "RUNLESS_JOB_NAME"))
    if find_private("_core.events", "StepMaterializationData") is None or run is None or job is None:
        for one in materializations:
            instance.report_runless_asset_event(_complete(one))
        return
    events = [_wrap(one, run, job, None) for one in _store_plain(instance, materializations, run, job, None)]
    for start in range(0, len(events), 1000):
        instance.event_log_storage.store_event_batch(events[start : start + 1000])


def report_checks(instance: dg.DagsterInstance, key: dg.AssetKey, results: Mapping[str, Any]) -> None:
    """Report the results of checks, given by name, against the asset's latest materialization."""
    module = "_core.definitions.asset_checks.asset_check_evaluation"
    describe, target = find_private(module, "AssetCheckEvaluationTargetMaterializationData"), None
    for latest in instance.fetch_materializations(key, 1).records if describe else ():
        target = describe(storage_id=latest.storage_id, run_id=latest.run_id, timestamp=latest.timestamp)
    for name, fields in results.items():
        instance.report_runless_asset_event(
            dg.AssetCheckEvaluation(key, name, target_materialization_data=target, **fields)
        )


def record_failed_run(instance: dg.DagsterInstance, failures: Sequence[FailedAsset]) -> None:
    """Turn partitions red, which in Dagster only a failed run that planned them can do.

    The run is stored as failed from the start. No event says that it failed, so it wakes no failure sensor.
    """
    plan = find_private("_core.events", "AssetMaterializationPlannedData")
    failure = find_private("_core.execution.plan.objects", "StepFailureData")
    error = find_private("_utils.error", "SerializableErrorInfo")
    if not (plan and failure and error):
        return
    keys, kinds = {one.key for one in failures}, dg.DagsterEventType
    run = instance.add_run(
        dg.DagsterRun(FAILED_JOB, asset_selection=keys, status=dg.DagsterRunStatus.FAILURE)
    )
    for key, partitions, causes in failures:
        step = key.to_python_identifier()
        if partitions and len(causes) >= MANY and has_own_event_log(instance):
            subset = partitions.subset_with_partition_keys(causes).to_serializable_subset()
            planned = [plan(key, None, subset)]
        else:
            planned = [plan(key, name or None) for name in causes]
        for data in planned:
            kind = kinds.ASSET_MATERIALIZATION_PLANNED.value
            event = dg.DagsterEvent(kind, FAILED_JOB, event_specific_data=data, step_key=step)
            instance.report_dagster_event(event, run.run_id, logging.DEBUG)
        text = "\n\n".join(list(dict.fromkeys(causes.values()))[:NAMED_CAUSES])
        data = failure(error(text, [], None), None)
        event = dg.DagsterEvent(
            kinds.STEP_FAILURE.value, FAILED_JOB, event_specific_data=data, message=text, step_key=step
        )
        instance.report_dagster_event(event, run.run_id, logging.ERROR)
        # Ids fail each for a reason of their own, which the partition's page then shows.
        for name, cause in causes.items() if isinstance(partitions, dg.DynamicPartitionsDefinition) else ():
            instance.report_runless_asset_event(dg.AssetObservation(key, f"❌ Failed: {cause}", None, name))
    # The UI shows an asset with no partitions as red only if the run ended after its last materialization.
    instance.run_storage.handle_run_event(run.run_id, dg.DagsterEvent(kinds.RUN_FAILURE.value, FAILED_JOB))


def release(context: dg.AssetExecutionContext, key: dg.AssetKey) -> Iterator[dg.MaterializeResult[None]]:
    """Let the run's later steps go on from an asset whose materializations were reported one by one.

    A result costs several events, and a plain one stamps every day of the run once more. So it is given only
    where a step waits.
    """
    layer = context.job_def.asset_layer
    readers = layer.get(key).child_keys & (layer.executable_asset_keys - context.selected_asset_keys)
    checks = layer.get(key).check_keys & (
        {*layer.asset_graph.asset_check_keys} - context.selected_asset_check_keys
    )
    if readers or checks:
        silent = find_private(
            "_core.definitions.source_asset", "SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION"
        )
        yield dg.MaterializeResult(asset_key=key, metadata={silent: True} if silent else None)


def reload_location(context: dg.OpExecutionContext | dg.AssetExecutionContext) -> bool:
    """Ask the run's code server to load the definitions again. Return whether it could be asked."""
    origin = context.run.remote_job_origin
    location: Any = origin.repository_origin.code_location_origin if origin else None
    if not hasattr(location, "port"):
        return False
    location.reload_location(context.instance).cleanup()
    return True


def is_on_this_host(instance: dg.DagsterInstance) -> bool:
    """Return whether every run is on this host, as it must be when the event log is in SQLite."""
    local = find_private("_core.storage.event_log", "SqliteEventLogStorage")
    return local is not None and isinstance(instance.event_log_storage, local)


def is_on_code_server(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Return whether the default launcher started the run.

    That launcher starts runs on the code server, which is also where the sensors are evaluated.
    """
    launcher = None if instance.is_ephemeral else getattr(instance.get_ref(), "run_launcher_data", None)
    return run.remote_job_origin is not None and getattr(launcher, "class_name", "") == "DefaultRunLauncher"


def quicken_daemon() -> None:
    """Shorten the waits of Dagster's daemon, if `daylake dev` started it.

    By default it waits 30 s before each wave of a backfill, and at least a second for its queue.
    """
    if OWN_DAEMON in os.environ and (controller := sys.modules.get("dagster._daemon.controller")):
        vars(controller)["DEFAULT_DAEMON_INTERVAL_SECONDS"] = BACKFILL_SECONDS
        dg.QueuedRunCoordinator.dequeue_interval_seconds = QUEUE_SECONDS  # type: ignore[method-assign,assignment]


def quicken_run_starts() -> None:
    """Make the code server of `daylake dev` fork its runs from a process that has the libraries loaded.

    That is a second quicker than starting a new Python for each run. It is done on Linux only.
    """
    is_server = "dagster._grpc.server" in sys.modules and multiprocessing.parent_process() is None
    if OWN_DAEMON in os.environ and is_server and "grpc" in sys.argv and sys.platform == "linux":
        from multiprocessing import forkserver

        forkserver.set_forkserver_preload(_PRELOADED)
        forkserver.ensure_running()
        vars(multiprocessing.get_context("spawn"))["Process"] = multiprocessing.get_context(
            "forkserver"
        ).Process


@contextmanager
def hide_notices() -> Iterator[None]:
    """Hide Dagster's warnings about beta and preview features, which are meant for us and not for users."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)
        warnings.simplefilter("ignore", dg.PreviewWarning)
        yield

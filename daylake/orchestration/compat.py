"""Every use of a private part of Dagster but the event log. Each has a public way that is only slower."""

import logging
import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any
from uuid import uuid4

import dagster as dg

AssetEvent = dg.AssetMaterialization | dg.AssetObservation

OWN_DAEMON = "_DAYLAKE_DEV"
"""The variable by which `daylake dev` marks the processes that it starts."""
BACKFILL_SECONDS = 3


@cache
def find_private(module: str, name: str) -> Any:
    """None where this release of Dagster has no such part."""
    try:
        return getattr(import_module(f"dagster.{module}"), name, None)
    except ImportError:
        return None


def report(context: dg.AssetExecutionContext, events: Sequence[AssetEvent]) -> None:
    """Like `context.log_event` for each, which takes one transaction per event."""
    if (place := find_private("_core.events", "DagsterEventBatchMetadata")) is None:
        for event in events:
            context.log_event(event)
        return
    step, batches = context.get_step_execution_context(), dict[object, list[AssetEvent]]()
    # The PostgreSQL storage takes a batch to be of one kind and about one asset.
    for event in events:
        batches.setdefault((type(event), event.asset_key), []).append(event)
    for batch in batches.values():
        name = uuid4().hex
        for number, event in enumerate(batch, 1):
            if isinstance(event, dg.AssetMaterialization):
                dg.DagsterEvent.asset_materialization(step, event, place(name, number == len(batch)))
            else:
                dg.DagsterEvent.asset_observation(step, event, place(name, number == len(batch)))


def report_without_run(
    instance: dg.DagsterInstance, materializations: Sequence[dg.AssetMaterialization]
) -> None:
    """Like `instance.report_runless_asset_event` for each. They must all be of one asset."""
    wrap = find_private("_core.events", "StepMaterializationData")
    run, job = (find_private("_core.instance.utils", name) for name in ("RUNLESS_RUN_ID", "RUNLESS_JOB_NAME"))
    if wrap is None or run is None or job is None:
        for one in materializations:
            instance.report_runless_asset_event(one)
        return
    kind = dg.DagsterEventType.ASSET_MATERIALIZATION.value
    events = [
        dg.EventLogEntry(  # type: ignore[no-untyped-call]
            None,
            logging.INFO,
            "",
            run,
            time.time(),
            job_name=job,
            dagster_event=dg.DagsterEvent(kind, job, event_specific_data=wrap(one)),
        )
        for one in materializations
    ]
    for start in range(0, len(events), 1000):
        instance.event_log_storage.store_event_batch(events[start : start + 1000])


def release(context: dg.AssetExecutionContext, key: dg.AssetKey) -> Iterator[dg.MaterializeResult[None]]:
    """Let the run's later steps go on from an asset whose materializations were reported one by one.

    A plain result would stamp every day of the run once more, so it is given only where a step waits.
    """
    if silent := find_private(
        "_core.definitions.source_asset", "SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION"
    ):
        yield dg.MaterializeResult(asset_key=key, metadata={silent: True})
        return
    layer = context.job_def.asset_layer
    if layer.get(key).child_keys & (layer.executable_asset_keys - context.selected_asset_keys):
        yield dg.MaterializeResult(asset_key=key)


def reload_location(context: dg.OpExecutionContext | dg.AssetExecutionContext) -> bool:
    """Ask the run's code server to load the definitions again. Return whether it could be asked."""
    origin = context.run.remote_job_origin
    location: Any = origin.repository_origin.code_location_origin if origin else None
    if not hasattr(location, "port"):
        return False
    location.reload_location(context.instance).cleanup()
    return True


def is_on_this_host(instance: dg.DagsterInstance) -> bool:
    """Whether every run is on this host, as it must be with SQLite."""
    local = find_private("_core.storage.event_log", "SqliteEventLogStorage")
    return local is not None and isinstance(instance.event_log_storage, local)


def is_on_code_server(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Whether the default launcher has started it, which does so where the sensors are evaluated."""
    launcher = None if instance.is_ephemeral else getattr(instance.get_ref(), "run_launcher_data", None)
    return run.remote_job_origin is not None and getattr(launcher, "class_name", "") == "DefaultRunLauncher"


def quicken_backfills() -> None:
    """Dagster's own pace has no setting. It is 30 s before each wave of runs, and 30 s more to finish."""
    if OWN_DAEMON in os.environ and (controller := sys.modules.get("dagster._daemon.controller")):
        vars(controller)["DEFAULT_DAEMON_INTERVAL_SECONDS"] = BACKFILL_SECONDS


@contextmanager
def hide_notices() -> Iterator[None]:
    """Some of what daylake uses is still marked beta. Those notices are for us, and not for users."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)
        warnings.simplefilter("ignore", dg.PreviewWarning)
        yield

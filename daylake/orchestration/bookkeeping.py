"""Reporting thousands of partitions in linear time, through private parts of Dagster's step context."""

import logging
import time
from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

import dagster as dg
from dagster._core.definitions.metadata import normalize_metadata
from dagster._core.events import DagsterEventBatchMetadata, StepMaterializationData
from dagster._core.execution.context.metadata_logging import AssetMetadataHandle, OutputMetadataAccumulator
from dagster._core.instance.utils import RUNLESS_JOB_NAME, RUNLESS_RUN_ID


def report(
    context: dg.AssetExecutionContext, events: Sequence[dg.AssetMaterialization | dg.AssetObservation]
) -> None:
    """Like `context.log_event` for each, which would take one transaction per event."""
    step = context.get_step_execution_context()
    batches: dict[object, list[dg.AssetMaterialization | dg.AssetObservation]] = {}
    # The PostgreSQL storage takes a batch to be of one kind and about one asset.
    for event in events:
        batches.setdefault((type(event), event.asset_key), []).append(event)
    for batch in batches.values():
        name = uuid4().hex
        for number, event in enumerate(batch, 1):
            place = DagsterEventBatchMetadata(name, number == len(batch))
            if isinstance(event, dg.AssetMaterialization):
                dg.DagsterEvent.asset_materialization(step, event, place)
            else:
                dg.DagsterEvent.asset_observation(step, event, place)


def add_partition_metadata(
    context: dg.AssetExecutionContext, metadata: Mapping[str, Mapping[str, Any]]
) -> None:
    """Like `context.add_asset_metadata` for each key, which would list the run's whole range each time."""
    step, asset = context.get_step_execution_context(), context.asset_key
    added: dict[Any, Any] = {
        AssetMetadataHandle(asset_key=asset, partition_key=key): normalize_metadata(values)
        for key, values in metadata.items()
    }
    known = step._metadata_accumulator.per_output_metadata
    step._metadata_accumulator = OutputMetadataAccumulator(per_output_metadata={**known, **added})


def report_without_run(
    instance: dg.DagsterInstance, materializations: Sequence[dg.AssetMaterialization]
) -> None:
    """Like `instance.report_runless_asset_event` for each. They must all be of one asset."""
    kind = dg.DagsterEventType.ASSET_MATERIALIZATION.value
    events = [
        dg.EventLogEntry(  # type: ignore[no-untyped-call]
            None,
            logging.INFO,
            "",
            RUNLESS_RUN_ID,
            time.time(),
            job_name=RUNLESS_JOB_NAME,
            dagster_event=dg.DagsterEvent(
                kind, RUNLESS_JOB_NAME, event_specific_data=StepMaterializationData(one)
            ),
        )
        for one in materializations
    ]
    for start in range(0, len(events), 1000):
        instance.event_log_storage.store_event_batch(events[start : start + 1000])

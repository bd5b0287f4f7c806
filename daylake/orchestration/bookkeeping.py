"""Reporting thousands of partitions in linear time, through private parts of Dagster's step context."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

import dagster as dg
from dagster._core.definitions.metadata import normalize_metadata
from dagster._core.events import DagsterEventBatchMetadata
from dagster._core.execution.context.metadata_logging import AssetMetadataHandle, OutputMetadataAccumulator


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

"""The events that say what the lake holds. Runs and the sensor `lake_sync` report the same ones."""

from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any

import dagster as dg

from daylake.ingest.sources import Source
from daylake.ingest.state import Ingested
from daylake.orchestration.compat import Materialization, Plain
from daylake.orchestration.location import Location
from daylake.orchestration.metadata import DATA_VERSION, describe_day, describe_rejects, describe_table
from daylake.storage.ledger import EMPTY
from daylake.tables.declarations import Table
from daylake.transform.checks import Verdict
from daylake.transform.graph import LakeState

SOURCE_CHECK = "source_accepted"


def tag_version(content: int) -> dict[str, str]:
    return {DATA_VERSION: f"{content:016x}"}


def announce_table(
    location: Location, state: LakeState, table: Table, days: Iterable[date], more: Mapping[str, Any]
) -> list[Materialization]:
    """One for each day, or one in all for an asset with no partitions. Data versions come from the ledger."""
    key, ledger, days = location.key(table.name), state.ledger(table.name), sorted(days)
    if not days:
        return []
    # The UI shows an asset's latest event, so that is of a day with rows, and it alone has the bulky details.
    if filled := [day for day in days if ledger.days.get(day, EMPTY).rows]:
        days.remove(filled[-1])
        days.append(filled[-1])
    details = describe_table(location, state, table, days[-1]) | dict(more)
    if not location.is_partitioned(table.name):
        return [dg.AssetMaterialization(key, metadata=details, tags=tag_version(ledger.content))]
    *earlier, last = (
        Plain(key, str(day), describe_day(record := ledger.days.get(day, EMPTY)), tag_version(record.content))
        for day in days
    )
    return [
        *earlier,
        dg.AssetMaterialization(key, None, {**details, **last.metadata}, last.partition, last.tags),
    ]


def announce_source(
    location: Location, state: LakeState, source: Source, ingested: Ingested
) -> dg.AssetMaterialization:
    snapshot = state.snapshot(source.table.name)
    metadata: dict[str, Any] = {
        "dagster/row_count": snapshot.ledger.rows,
        **ingested.counts,
        **({"last change": ingested.cause} if ingested.cause else {}),
        **({"warnings": " ".join(ingested.warnings)} if ingested.warnings else {}),
        **describe_rejects(state.snapshot(source.rejected.name), location.project.settings.memory_mb),
        "dagster/uri": snapshot.url,
    }
    return dg.AssetMaterialization(
        location.key(source.table.name), metadata=metadata, tags=tag_version(snapshot.ledger.content)
    )


def judge_source(ingested: Ingested) -> Verdict:
    return Verdict(not ingested.problems, "\n\n".join(ingested.problems) or None, ingested.counts)


def is_announced(instance: dg.DagsterInstance, event: Materialization) -> bool:
    """Whether the latest materialization of an asset with no partitions has this one's data version."""
    latest = instance.get_latest_materialization_event(event.asset_key)
    tags = (latest and latest.asset_materialization and latest.asset_materialization.tags) or {}
    return tags.get(DATA_VERSION) == (event.tags or {})[DATA_VERSION]

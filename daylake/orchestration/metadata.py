"""What the UI shows about a table: columns, lineage, a preview and figures."""

from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import dagster as dg

from daylake.orchestration.location import Location
from daylake.storage.ledger import Day
from daylake.storage.snapshots import Snapshot
from daylake.tables.days import ALL_DAYS, Window
from daylake.tables.declarations import Table, TableFiles
from daylake.tables.values import to_text
from daylake.transform.charts import Chart, draw_chart, read_charts, sketch_chart
from daylake.transform.graph import LakeState

INLINE_CHARACTERS = 1000
"""The UI hides longer Markdown behind a link."""


def describe_columns(table: Table) -> dict[str, Any]:
    """Return the metadata that names a table and describes its columns.

    The open-source UI draws no column lineage, so a model's lineage is added to its columns' descriptions.
    """

    def describe(name: str, description: str) -> str:
        origins = [".".join(origin) for origin in (table.lineage or {}).get(name, ())]
        more = f" and {len(origins) - 4} more" if len(origins) > 4 else ""
        return f"{description} From {', '.join(origins[:4])}{more}.".strip() if origins else description

    columns = [
        dg.TableColumn(
            column.name,
            column.type,
            describe(column.name, column.description),
            dg.TableColumnConstraints(nullable=not column.required),
            {"personal": column.personal} if column.personal else None,
        )
        for column in table.columns
    ]
    return {"dagster/table_name": table.name, "dagster/column_schema": dg.TableSchema(columns)}


def describe_day(day: Day) -> dict[str, Any]:
    """Return a day's row count and totals as numbers, which the UI plots over the partitions."""
    return {"dagster/partition_row_count": day.rows} | {
        name: float(total) for name, total in (day.totals or {}).items()
    }


def describe_preview(files: TableFiles, memory_mb: int) -> dg.MetadataValue[Any]:
    """Return a few rows of these files as a table for the UI."""
    from daylake.transform.reading import preview

    return _tabulate(*preview(files, memory_mb))


def describe_rejects(rejected: Snapshot, owned: str, memory_mb: int) -> dict[str, Any]:
    """Count the `owned` rejected rows by reason, without the ids and values that a reason quotes."""
    if not rejected.ledger.rows:
        return {}
    from daylake.engines.duckdb import DuckDBEngine

    query = f"""
        select
            trim(regexp_replace(reason, ?, '', 'g')) as why,
            count(*),
            array_to_string(min(file || ':' || line, 3), ', ')
        from rejected where {owned} group by why order by 2 desc, 1 limit 10
    """
    with DuckDBEngine.connect({"rejected": rejected.files()}, memory_mb) as connection:
        found = connection.execute(query, [r"^\w+ \S+: |'[^']*'| on \d{4}-\d\d-\d\d"]).fetchall()
    return {"rejected rows": _tabulate(["reason", "rows", "such as"], found)} if found else {}


def _tabulate(names: Sequence[str], rows: Sequence[Sequence[object]]) -> dg.MetadataValue[Any]:
    """Return the rows as a table of plain values, which the UI does not read as Markdown."""
    records = [dg.TableRecord(dict(zip(names, map(to_text, row), strict=True))) for row in rows]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def convert_metadata(metadata: Mapping[str, Any], memory_mb: int) -> dict[str, Any]:
    """Convert a pipeline's metadata to Dagster's values, with previews of tables and drawn charts."""
    converted: dict[str, Any] = {}
    for name, value in metadata.items():
        if isinstance(value, TableFiles):
            converted |= {name: describe_preview(value, memory_mb), **describe_columns(value.table)}
        elif isinstance(value, Snapshot):
            converted |= describe_rejects(value, "true", memory_mb)
        elif isinstance(value, Chart):
            converted[value.title] = dg.MetadataValue.md(sketch_chart(value, INLINE_CHARACTERS))
            converted[name] = dg.MetadataValue.md(draw_chart(value, name))
        elif isinstance(value, str) and value.startswith(("https://", "http://")):
            converted[name] = dg.MetadataValue.url(value)
        else:
            converted[name] = value
    return converted


def recall_metadata(kept: Mapping[str, Any], state: LakeState | None, memory_mb: int) -> dict[str, Any]:
    """Return what `dump_metadata` kept as Dagster's values, with previews of the tables as they are now."""
    from daylake.transform.reading import find_latest

    found: dict[str, Any] = {}
    for name, value in kept.items():
        if not isinstance(value, dict):
            found[name] = value
        elif "path" in value:
            found[name] = Path(value["path"])
        elif state and value["table"] in state.graph.tables:
            snapshot = state.snapshot(value["table"])
            if value.get("is_rejected"):
                found[name] = snapshot
            elif snapshot.ledger.rows:
                days = [Window(*map(date.fromisoformat, ends)) for ends in value["days"]]
                found[name] = snapshot.files(days) if days else find_latest(snapshot)
    return convert_metadata(found, memory_mb)


def describe_table(location: Location, state: LakeState, table: Table, day: date | None) -> dict[str, Any]:
    """Return the table's metadata for the event of `day`.

    The table's latest rows are labelled "preview" only on their own day, and "latest rows" on any other.
    """
    from daylake.transform.reading import find_latest

    snapshot = state.snapshot(table.name)
    lineage = {
        name: [dg.TableColumnDep(location.key(source), column) for source, column in origins]
        for name, origins in (table.lineage or {}).items()
    }
    filled = snapshot.ledger.filled if location.is_partitioned(table.name) else []
    label = "latest rows" if filled and day != filled[-1] else "preview"
    shown = {**read_charts(snapshot, location.project.settings.memory_mb), label: find_latest(snapshot)}
    days = {"days with rows": f"{filled[0]} to {filled[-1]}"} if filled else {}
    return {
        "dagster/row_count": snapshot.ledger.rows,
        **{f"total {name}": float(snapshot.ledger.total(name, ALL_DAYS)) for name in table.totals},
        **days,
        **convert_metadata(shown, location.project.settings.memory_mb),
        **describe_columns(table),
        "dagster/uri": snapshot.url,
        "dagster/column_lineage": dg.TableColumnLineage(lineage),
    }

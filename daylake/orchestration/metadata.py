"""What the UI shows about a table: columns, lineage, a preview and the audits' findings."""

from typing import Any

import dagster as dg

from daylake.days import Window, stretches
from daylake.ledger import Day, Ledger
from daylake.output import to_text
from daylake.pipeline import Pipeline
from daylake.tables import Rows, Table


def asset_key(table: Table) -> dg.AssetKey:
    return dg.AssetKey(table.name.split("."))


def describe_columns(table: Table) -> dict[str, Any]:
    columns = [
        dg.TableColumn(
            column.name,
            column.type,
            column.description,
            dg.TableColumnConstraints(nullable=not column.required),
            {"personal": column.personal} if column.personal else None,
        )
        for column in table.columns
    ]
    return {"dagster/table_name": table.name, "dagster/column_schema": dg.TableSchema(columns)}


def describe_day(day: Day) -> dict[str, Any]:
    """Numbers, which the UI plots over the partitions."""
    return {"dagster/partition_row_count": day.rows} | {
        name: float(total) for name, total in (day.totals or {}).items()
    }


def describe_preview(rows: Rows, memory_mb: int) -> dg.MetadataValue[Any]:
    """As a table of plain values, which the UI does not read as Markdown."""
    from daylake.query import preview

    names, found = preview(rows, memory_mb)
    records = [dg.TableRecord(dict(zip(names, map(to_text, row), strict=True))) for row in found]
    return dg.MetadataValue.table(records, dg.TableSchema([dg.TableColumn(name) for name in names]))


def describe_table(pipeline: Pipeline, table: Table, ledger: Ledger, asked: Window) -> dict[str, Any]:
    from daylake.lineage import trace_columns

    snapshot = pipeline.store.snapshot(table)
    latest = [day for day in ledger.filled if day <= asked.last][-(1 if table.files_by == "day" else 10) :]
    lineage = {
        name: [dg.TableColumnDep(asset_key(source), column) for source, column in origins if source.sql]
        for name, origins in trace_columns(table).items()
    }
    return {
        "dagster/row_count": ledger.rows,
        "dagster/uri": snapshot.url,
        "dagster/column_lineage": dg.TableColumnLineage(lineage),
        "preview": describe_preview(snapshot.rows(stretches(latest)), pipeline.settings.memory_mb),
    }

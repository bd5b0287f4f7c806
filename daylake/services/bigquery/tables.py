"""A day-partitioned table in BigQuery, as the destination of an export and as a query's input."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet

from daylake.engines.dialects import translate
from daylake.engines.duckdb import DuckDBEngine, open_duckdb
from daylake.errors import DaylakeError
from daylake.services.bigquery.jobs import Dataset, bigquery, exceptions, explain  # type: ignore[attr-defined]
from daylake.services.bigquery.results import read_batches
from daylake.tables.days import Window, describe, to_ranges
from daylake.tables.declarations import Table, TableFiles
from daylake.tables.sql import literal, within

MAX_PARTITIONS = 4_000
"""What one job may change."""
LOAD_FILE_BYTES = "500MB"
"""A table may take 1,500 loads a day, so days are loaded together."""

_EXPIRY = " with expiry "
"""In a loaded day's note, it stands between the content and the table's partition expiry in milliseconds."""

_TYPES = {
    "string": "STRING",
    "long": "INT64",
    "double": "FLOAT64",
    "boolean": "BOOL",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
}


class BigQueryTable:
    """A day-partitioned copy of a table in BigQuery, beside a table that lists the days loaded."""

    def __init__(self, dataset: Dataset, name: str, table: Table, memory_mb: int) -> None:
        if table.day_zone:
            raise DaylakeError(f"BigQuery needs a date as the day of {table.name}. Add a column of dates.")
        self.dataset, self.table, self.memory_mb = dataset, table, memory_mb
        self.name, self.loaded = f"{dataset.name}.{name}", f"{dataset.name}.{name}_loaded_days"

    def read_contents(self) -> Mapping[date, str]:
        """Return the content that each loaded day was noted with.

        A day that was loaded under another partition expiry may have been dropped since, so its content is
        empty.
        """
        with explain(f"read {self.loaded}"), suppress(exceptions.NotFound):
            expiry = str(self._read_expiry_ms() or "")
            rows = self.dataset.client.list_rows(self.loaded, timeout=60)
            notes = {row["day"]: row["content"].partition(_EXPIRY) for row in rows}
            return {day: content if then == expiry else "" for day, (content, _, then) in notes.items()}
        return {}

    def _read_expiry_ms(self) -> int | None:
        """Return the table's partition expiry in milliseconds, if it has one.

        A table takes its dataset's default when it is created, and its owner may change it.
        """
        partitioning = self.dataset.client.get_table(self.name, timeout=60).time_partitioning
        return int(partitioning.expiration_ms) if partitioning and partitioning.expiration_ms else None

    def _refuse_expired(self, windows: Sequence[Window]) -> None:
        with explain(f"read {self.name}"):
            expiry = self._read_expiry_ms()
        if expiry is None:
            return
        last = (datetime.now(UTC) - timedelta(milliseconds=expiry)).date()
        filled = [day for day, content in self.read_contents().items() if content != "0"]
        if expired := [day for day in filled if day <= last and any(day in window for window in windows)]:
            raise DaylakeError(
                f"The partition expiry of {self.name} has dropped {describe(expired)}. Lift it with "
                f"`alter table {self.name} set options (partition_expiration_days = null)`, and run again."
            )

    def replace(self, files: TableFiles, contents: Mapping[date, str]) -> None:
        """Replace the days in `contents` by these rows.

        The rows are first loaded into a table of their own. From there, one transaction moves in up to
        `MAX_PARTITIONS` days at a time.
        """
        client, arriving = self.dataset.client, f"{self.name}_arriving_{uuid4().hex[:12]}"
        is_new = self._create_tables(arriving)
        try:
            with tempfile.TemporaryDirectory() as folder, open_duckdb(self.memory_mb, None) as engine:
                engine.bind("wanted", files)
                engine.fetch(
                    f"copy wanted to {literal(folder)} (format parquet, file_size_bytes '{LOAD_FILE_BYTES}')"
                )
                for file in sorted(Path(folder).iterdir()):
                    self.dataset.load(file, arriving)
            with explain(f"read {self.name}"):
                if expiry := self._read_expiry_ms():
                    contents = {day: f"{content}{_EXPIRY}{expiry}" for day, content in contents.items()}
            days = sorted(contents)
            for start in range(0, len(days), MAX_PARTITIONS):
                script = self._write_script(
                    arriving, days[start : start + MAX_PARTITIONS], contents, is_new and not start
                )
                self.dataset.query(script, f"replaces days of {self.name}")
        finally:
            with suppress(DaylakeError), explain("delete a table"):
                client.delete_table(arriving, not_found_ok=True, timeout=60)

    def _create_tables(self, arriving: str) -> bool:
        """Create the tables that a load needs, add new columns, and return whether the main one is new."""
        schema = [
            bigquery.SchemaField(c.name, _TYPES.get(c.type, "NUMERIC"), description=c.description)
            for c in self.table.columns
        ]
        main, temporary = bigquery.Table(self.name, schema), bigquery.Table(arriving, schema)
        main.time_partitioning = bigquery.TimePartitioning(field=self.table.day)
        main.require_partition_filter = True
        temporary.expires = datetime.now(UTC) + timedelta(days=1)
        loaded = bigquery.Table(
            self.loaded, [bigquery.SchemaField("day", "DATE"), bigquery.SchemaField("content", "STRING")]
        )
        with explain(f"create {self.name}"):
            for table in (loaded, temporary):
                self.dataset.client.create_table(table, exists_ok=True, timeout=60)
            with suppress(exceptions.Conflict):
                self.dataset.client.create_table(main, timeout=60)
                return True
            stored = self.dataset.client.get_table(self.name, timeout=60)
            if added := [field for field in schema if all(field.name != one.name for one in stored.schema)]:
                stored.schema = [*stored.schema, *added]
                self.dataset.client.update_table(stored, ["schema"], timeout=60)
        return False

    def _write_script(
        self, arriving: str, days: Sequence[date], contents: Mapping[date, str], is_new: bool
    ) -> str:
        ours, theirs = (within(column, to_ranges(days)) for column in (f"`{self.table.day}`", "day"))
        columns = ", ".join(f"`{name}`" for name in self.table.column_names)
        notes = ", ".join(f"({literal(day)}, {literal(contents[day])})" for day in days)
        return f"""
            begin transaction;
            delete from `{self.name}` where {ours};
            insert into `{self.name}` ({columns}) select {columns} from `{arriving}` where {ours};
            delete from `{self.loaded}` where {"true" if is_new else theirs};
            insert into `{self.loaded}` (day, content) values {notes};
            commit transaction;
        """

    def compute(self, sql: str, days: Sequence[Window], result: Table, path: Path, work: str) -> TableFiles:
        """Run a transform on these days of this table, and save its rows, typed as `result` declares."""
        self._refuse_expired(days)
        name = ".".join(f'"{part}"' for part in self.name.split("."))
        source = f"(select * from {name} where {within(self.table.day_sql, days)})"
        job = self.dataset.query(
            translate(sql, "bigquery", {self.table.name: source}), f"computes {result.name}", work
        )
        with DuckDBEngine.connect({"typed": TableFiles(result, ())}, self.memory_mb) as connection:
            schema = connection.sql("from typed").to_arrow_table().schema
        with explain(f"return {result.name}"), pyarrow.parquet.ParquetWriter(path, schema) as writer:
            for batch in read_batches(self.dataset, job.destination):
                writer.write_table(pa.Table.from_batches([batch]).select(schema.names).cast(schema))
        return TableFiles(result, (str(path),))

"""The default engine: DuckDB in memory, with no database file and no downloaded extension."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from daylake.days import Window
from daylake.engines import PERIOD, Answers, Files, Order
from daylake.sql import cast, identifier, literal, within
from daylake.tables import Rows, Table


class Embedded:
    writes_to_storage = False

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def bind(self, name: str, rows: Rows) -> None:
        if rows.files:
            files = ", ".join(map(literal, rows.fetch()))
            # Spark's older timestamps carry no zone, and are in UTC.
            instants = ", ".join(
                cast(identifier(c.name), c) for c in rows.table.columns if c.type == "timestamp"
            )
            query = (
                f"select * {instants and f'replace ({instants})'} from "
                f"read_parquet([{files}], hive_partitioning = false)"
            )
            if rows.hive_keys is not None:
                hive = f"hive_partitioning = {bool(rows.hive_keys)}, hive_types_autocast = false"
                typed = ", ".join(cast(identifier(column.name), column) for column in rows.table.columns)
                query = f"select {typed} from read_parquet([{files}], union_by_name = true, {hive})"
            if rows.days is not None:
                query += f" where {within(rows.table.day_sql, rows.days)}"
        else:
            query = f"select {', '.join(cast('null', column) for column in rows.table.columns)} where false"
        parts = [identifier(part) for part in name.split(".")]
        if len(parts) > 1:
            self.connection.execute(f"create schema if not exists {parts[0]}")
        self.connection.execute(f"create or replace view {'.'.join(parts)} as {query}")

    def fetch(self, sql: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql).fetchall()

    def stage(self, order: Order, folder: str) -> tuple[Files, Answers]:
        for name, rows in order.inputs.items():
            self.bind(name, rows)
        options = f"format parquet, partition_by ({PERIOD}), write_bloom_filter false, return_stats"
        cursor = self.connection.execute(f"copy ({order.query}) to {literal(folder)} ({options})")
        names, files = [column[0] for column in cursor.description], dict[str, dict[str, int]]()
        for row in cursor.fetchall():
            file = dict(zip(names, row, strict=True))
            files.setdefault(file["partition_keys"][PERIOD], {})[file["filename"]] = file["count"]
        return files, self.answer(order.table, files, order.days, order.questions)

    def answer(
        self, table: Table, files: Files, days: tuple[Window, ...] | None, questions: Mapping[str, str]
    ) -> Answers:
        self.bind("staged", Rows(table, tuple(file for group in files.values() for file in group), days))
        return {name: self.fetch(sql) for name, sql in questions.items()}


@contextmanager
def open_embedded(memory_mb: int, spill: Path | None, threads: int | None = None) -> Iterator[Embedded]:
    """With no folder to spill into, nothing that the engine sees can reach the disk."""
    config: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "memory_limit": f"{memory_mb}MB",
        "temp_directory": str(spill or ""),
    }
    if threads:
        config["threads"] = threads
    with duckdb.connect(config=config) as connection:
        connection.execute("set global timezone = 'UTC'; set enable_progress_bar = false")
        yield Embedded(connection)

"""The default engine: DuckDB in memory, with no database file and no downloaded extension."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from daylake.sql import cast, identifier, literal, within
from daylake.tables import Rows


class Embedded:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def bind(self, name: str, rows: Rows) -> None:
        if rows.files:
            files = ", ".join(map(literal, rows.files))
            query = f"select * from read_parquet([{files}], hive_partitioning = false)"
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

    def write(self, sql: str, folder: Path, partition: str) -> Mapping[str, Mapping[Path, int]]:
        options = f"format parquet, partition_by ({partition}), write_bloom_filter false, return_stats"
        written: dict[str, dict[Path, int]] = {}
        cursor = self.connection.execute(f"copy ({sql}) to {literal(str(folder))} ({options})")
        names = [column[0] for column in cursor.description]
        for row in cursor.fetchall():
            file = dict(zip(names, row, strict=True))
            written.setdefault(file["partition_keys"][partition], {})[Path(file["filename"])] = file["count"]
        return written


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

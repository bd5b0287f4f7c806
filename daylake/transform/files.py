"""A table as one file: Parquet, CSV or a workbook."""

import math
import tempfile
from collections.abc import Callable
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb

from daylake.engines.duckdb import explain_error, open_duckdb
from daylake.errors import DaylakeError
from daylake.tables.declarations import Column, Table, TableFiles
from daylake.tables.sql import flatten, identifier, list_flat, literal
from daylake.tables.values import FORMULA, to_text

SHEET_ROWS, CELL_LENGTH, EXACT_DIGITS = 1_048_576, 32_767, 15
"""Excel's limits."""

Writer = Callable[[duckdb.DuckDBPyConnection, Table, Path], int]


def write_file(files: TableFiles, path: Path, memory_mb: int) -> int:
    """Write the rows to one Parquet, CSV or Excel file, chosen by the suffix, and return their number.

    The rows are in the order of the table's key, or else of its day. The file is written whole or not at all.
    """
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise DaylakeError(f"{path.name} must end in one of {', '.join(_WRITERS)}.")
    if not path.parent.is_dir():
        raise DaylakeError(f"There is no folder {path.parent}.")
    with (
        tempfile.TemporaryDirectory(dir=path.parent.absolute(), prefix=".") as folder,
        open_duckdb(memory_mb, Path(folder, "spill")) as engine,
    ):
        try:
            engine.bind("wanted", files)
            count = write(engine.connection, files.table, Path(folder, "file"))
        except duckdb.Error as error:
            raise DaylakeError(f"{path} could not be written: {explain_error(error)}") from None
        Path(folder, "file").replace(path)
    return count


def _select(table: Table, columns: str = "*") -> str:
    order = [f"wanted.{identifier(name)}" for name in table.key or filter(None, [table.day])]
    return f"select {columns} from wanted" + (f" order by {', '.join(order)}" if order else "")


def _copy(connection: duckdb.DuckDBPyConnection, sql: str, path: Path, options: str) -> int:
    ((count,),) = connection.execute(f"copy ({sql}) to {literal(str(path))} ({options})").fetchall()
    return int(count)


def _write_parquet(connection: duckdb.DuckDBPyConnection, table: Table, path: Path) -> int:
    return _copy(connection, _select(table), path, "format parquet, compression zstd")


def _write_csv(connection: duckdb.DuckDBPyConnection, table: Table, path: Path) -> int:
    def select(column: Column) -> str:
        name = flatten(column)
        guarded = f"if(regexp_matches({name}, {literal(FORMULA.pattern)}), '''' || {name}, {name})"
        heading = "'" + column.name if FORMULA.match(column.name) else column.name
        return f"{guarded if column.type == 'string' else name} as {identifier(heading)}"

    return _copy(
        connection, _select(table, ", ".join(map(select, table.columns))), path, "format csv, header"
    )


def _write_workbook(connection: duckdb.DuckDBPyConnection, table: Table, path: Path) -> int:
    import xlsxwriter

    ((count,),) = connection.execute("select count(*) from wanted").fetchall()
    if count >= SHEET_ROWS:
        raise DaylakeError(f"{count:,} rows are more than a sheet holds. Give --from and --to, or use CSV.")
    with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent}) as book:
        sheet, cursor = book.add_worksheet(), connection.execute(_select(table, list_flat(table.columns)))
        styles: dict[type, str] = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss"}
        formats = {kind: book.add_format({"num_format": style}) for kind, style in styles.items()}
        sheet.set_column(0, len(table.columns) - 1, 19)
        sheet.freeze_panes(1, 0)
        for at, name in enumerate(table.column_names):
            sheet.write_string(0, at, name)
        for line, row in enumerate(iter(cursor.fetchone, None), 1):
            for at, value in enumerate(map(_to_cell, row)):
                if isinstance(value, str):
                    sheet.write_string(line, at, value)
                elif value is not None:
                    sheet.write(line, at, value, formats.get(type(value)))
    return int(count)


def _to_cell(value: object) -> object:
    """Return a value for an Excel cell, as text if Excel would round it or cannot hold it. Times are UTC."""
    if value is None or isinstance(value, bool) or (isinstance(value, float) and math.isfinite(value)):
        return value
    if isinstance(value, int | Decimal) and len(str(value).strip("-0.").replace(".", "")) <= EXACT_DIGITS:
        return value
    if isinstance(value, date) and value.year > 1900:
        return value.astimezone(UTC).replace(tzinfo=None) if isinstance(value, datetime) else value
    if len(text := to_text(value)) > CELL_LENGTH:
        raise DaylakeError(f"A value is longer than the {CELL_LENGTH:,} characters of a cell. Use CSV.")
    return text


_WRITERS: dict[str, Writer] = {".parquet": _write_parquet, ".csv": _write_csv, ".xlsx": _write_workbook}

"""Rows that come with types of their own: a user's dicts and DataFrames, Parquet files and query results."""

import base64
import json
import sys
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from daylake.engines.frames import to_arrow
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.formats.cells import Cells
from daylake.ingest.formats.contract import Batch
from daylake.ingest.formats.headers import list_shortened, name_headings, name_with_signs, to_snake_case
from daylake.ingest.formats.json_values import write_json
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.numbers import Clues
from daylake.ingest.formats.streams import read_parquet
from daylake.ingest.formats.typed import convert_cells, name_folders
from daylake.ingest.formats.values import Converter, arrow_type
from daylake.tables.types import is_nested

BATCH_DICTS, BATCH_ROWS = 50_000, 500_000
_PLAIN = (bool, int, float, str, bytes, Decimal, datetime, date)


def type_table(
    rows: pa.Table, types: Mapping[str, str], spelling: Spelling, first_line: int = 1, delimiter: str = ","
) -> Batch:
    """Give rows their columns' names and declared types, which apply by way of text, as in any file.

    A struct or a map with no declared type becomes JSON text.
    """
    names = name_keys(rows.column_names, {*types, *spelling.personal})
    columns = [column.combine_chunks() for column in rows.columns]
    numbers: dict[str, str] = {}
    others: dict[str, str] = {}
    for at, name in enumerate(names):
        found = columns[at].type
        if _has_fields(found) or (pa.types.is_nested(found) and name in types):
            columns[at], found = write_json(columns[at]), pa.string()
        if name in types and not _fits(found, types[name]):
            is_number = pa.types.is_floating(found) or pa.types.is_decimal(found)
            (numbers if is_number else others)[name] = types[name]
            columns[at] = columns[at].cast(pa.string())
    texts = dict(zip(names, columns, strict=True))
    cells = Cells((), pa.array(np.arange(first_line, first_line + len(rows))), [])
    # A real number is written with a point, whatever the mark of the texts beside it.
    converter = Converter(numbers, replace(spelling, decimal_mark="."), Clues(","), lambda: [texts])
    first = convert_cells(cells, texts, converter)
    texts = dict(zip(names, first.rows.columns, strict=True))
    converter = Converter(others, spelling, Clues(delimiter), lambda: [texts])
    batch = convert_cells(replace(cells, lines=first.lines), texts, converter)
    shortened = list_shortened(rows.column_names, names)
    return replace(batch, rejects=[*first.rejects, *batch.rejects], shortened=shortened)


def read_parquet_file(
    path: Path, types: Mapping[str, str], spelling: Spelling, folders: Mapping[str, str]
) -> Iterator[Batch]:
    """Yield the file's rows, with a column for each of its Hive-style `folders`. A row counts as a line."""
    line = 1
    for rows in read_parquet(path):
        for name, value in name_folders(folders, rows.column_names).items():
            rows = rows.append_column(name, pa.repeat(pa.scalar(value or None, pa.string()), len(rows)))
        yield type_table(rows, types, spelling, line)
        line += len(rows)


def name_keys(keys: Sequence[str], declared: Collection[str] | None = None) -> list[str]:
    """Return the keys' column names in snake case, and refuse two keys that would share one.

    Without `declared`, a name always has its key's signs, as befits JSON, whose keys differ from row to row.
    """
    wanted = [*map(name_with_signs, keys)] if declared is None else name_headings(keys, declared)
    names: dict[str, str] = {}
    for position, key in enumerate(keys, 1):
        spelled = " ".join(unicodedata.name(mark, "") for mark in key.strip())
        name = wanted[position - 1] or to_snake_case(spelled) or f"column_{position}"
        if name in names:
            raise BadFileError(f"two of its columns would both be named {name}; rename one, or leave it out")
        names[name] = key
    return list(names)


def _has_fields(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind)) or any(
        _has_fields(kind.field(at).type) for at in range(kind.num_fields)
    )


def _fits(found: pa.DataType, declared: str) -> bool:
    if declared == "day":
        return bool(pa.types.is_date(found) or pa.types.is_timestamp(found))
    return not is_nested(declared) and bool(found == arrow_type(declared))


def gather_records(items: Iterable[object]) -> Iterator[pa.Table]:
    """Turn dicts, DataFrames, Arrow data and lists of these into Arrow tables of bounded size, in order."""
    for is_dict, alike in groupby(_flatten(items), lambda item: isinstance(item, dict)):
        if not is_dict:
            yield from alike
            continue
        while rows := list(islice(alike, BATCH_DICTS)):
            if keys := dict.fromkeys(chain.from_iterable(rows)):
                columns = [_to_column(str(key), [row.get(key) for row in rows]) for key in keys]
                yield pa.table(columns, names=[*map(str, keys)])


def _flatten(item: Any) -> Iterator[Any]:
    """Yield each dict as a copy, since its maker may use it again, and all else as Arrow tables."""
    if isinstance(item, Mapping):
        yield dict(item)
    elif (pandas := sys.modules.get("pandas")) and isinstance(item, pandas.DataFrame):
        for start in range(0, len(item), BATCH_ROWS):
            yield _from_frame(item.iloc[start : start + BATCH_ROWS])
    elif hasattr(item, "__arrow_c_stream__") and hasattr(item, "schema"):
        for batch in pa.RecordBatchReader.from_stream(item):
            for start in range(0, len(batch), BATCH_ROWS):
                yield pa.Table.from_batches([batch.slice(start, BATCH_ROWS)])
    elif isinstance(item, Iterable) and not isinstance(item, str | bytes):
        for one in item:
            yield from _flatten(one)
    elif item is not None:
        raise DaylakeError(
            f"it must give dicts, lists of dicts, DataFrames or Arrow tables, not {type(item).__name__}"
        )


def _from_frame(frame: Any) -> pa.Table:
    import pandas as pd

    frame = frame.copy(deep=False)
    for at, (name, values) in enumerate(list(frame.items())):
        if values.dtype == object:
            column = _to_column(str(name), values.where(values.notna(), None).tolist())
            frame.isetitem(at, pd.arrays.ArrowExtensionArray(column))
    return to_arrow(frame, ())


def _to_column(name: str, values: list[Any]) -> pa.Array:
    """Return the values with the one type that holds them all exactly, or else as text."""
    try:
        if not set(map(type, values)) <= {*_PLAIN, type(None)}:
            values = [*map(_simplify, values)]
        found = set(map(type, values)) - {type(None)}
        kinds = {next(kind for kind in _PLAIN if issubclass(one, kind)) for one in found}
        if datetime in kinds and kinds <= {datetime, date}:
            zone = "UTC" if any(getattr(value, "tzinfo", None) for value in values) else None
            return pa.array([value and _to_instant(value) for value in values], pa.timestamp("us", zone))
        if len(kinds) <= 1 or kinds == {int, float}:
            with suppress(pa.ArrowInvalid, OverflowError, TypeError):
                if not pa.types.is_decimal((column := pa.array(values)).type):
                    return column
        if kinds <= {int, Decimal}:
            with suppress(pa.ArrowInvalid, TypeError):
                column = pa.array([None if value is None else Decimal(value) for value in values])
                return column.cast(pa.decimal128(38, max(column.type.scale, 0)))
        return pa.array([None if value is None else _to_text(value) for value in values], pa.string())
    except (TypeError, ValueError) as error:
        cause = "text that is not valid Unicode" if isinstance(error, UnicodeError) else error
        raise DaylakeError(f"its column {name} has a value that cannot be stored: {cause}") from None


def _simplify(value: object) -> object:
    if isinstance(value, Enum | np.generic | timedelta):
        return _simplify(_to_json(value))
    return value if value is None or isinstance(value, _PLAIN) else _to_text(value)


def _to_instant(value: date) -> datetime:
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _to_text(value: object) -> str:
    plain = value if isinstance(value, str | int | float | dict | list | tuple) else _to_json(value)
    if isinstance(plain, str):
        return plain
    return json.dumps(plain, default=_to_json, ensure_ascii=False, separators=(",", ":"))


def _to_json(value: object) -> object:
    """Return what stands in JSON for a value that JSON has no kind for."""
    match value:
        case date() | time():
            return value.isoformat()
        case Decimal():
            return f"{value:f}"
        case UUID() | np.datetime64():
            return str(value)
        case timedelta():
            return value.total_seconds()
        case bytes() | bytearray() | memoryview():
            return base64.b64encode(value).decode()
        case Enum():
            return value.value
        case Mapping():
            return dict(value)
        case np.ndarray() | np.generic():
            return value.tolist()
    raise TypeError(f"a {type(value).__name__}; give text, a number, a date, a dict or a list")

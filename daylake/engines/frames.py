"""Tables as pandas DataFrames, and DataFrames as typed Arrow tables."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from daylake.engines.duckdb import DuckDBEngine, select_rows
from daylake.errors import DaylakeError
from daylake.tables.declarations import Column, TableFiles
from daylake.tables.sql import identifier
from daylake.tables.types import join_type, respell_type, split_type

if TYPE_CHECKING:
    import pandas as pd

_LONG_NUMBER = r"\d[\d.]{15,}(e[+-]\d+)?"
UNKNOWN = ""
"""The type of a column that has only nulls."""


def read_frame(files: TableFiles, memory_mb: int, timezone: str | None = None) -> "pd.DataFrame":
    """Return the rows in the order of the table's key, or else of its day and then its other columns."""
    import pandas as pd

    table = files.table
    first = table.key or ([table.day] if table.day else [])
    order = ", ".join(map(identifier, first if table.key else [*first, *table.column_names])) or "all"
    zone = table.timezone if table.is_view else timezone
    with DuckDBEngine.connect({"wanted": files}, memory_mb, zone) as connection:
        rows: pa.Table = connection.sql(f"select * from wanted order by {order}").to_arrow_table()
    # By way of Arrow, money stays exact and an integer column with gaps stays integer.
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
    frame: pd.DataFrame = rows.to_pandas(date_as_object=False, types_mapper=nullable.get)
    for name in frame.select_dtypes("datetimetz") if table.is_view else ():
        frame[name] = frame[name].dt.tz_convert(timezone or "UTC")
    return frame


def to_arrow(frame: object, dates: Collection[str], timezone: str | None = None) -> pa.Table:
    """Return a function's result as typed columns. Times with no zone are in `timezone`, or else in UTC.

    pandas has no type for days, so `dates` names the columns that may hold them.
    """
    import pandas as pd

    if isinstance(frame, pd.Series) and frame.name is not None:
        frame = frame.to_frame()
    if not isinstance(frame, pd.DataFrame):
        raise DaylakeError(f"it must return a pandas DataFrame, not {type(frame).__name__}")
    frame = _keep_index(frame)
    names = ["_".join(filter(None, map(str, n))) if isinstance(n, tuple) else str(n) for n in frame.columns]
    columns = []
    for position, name in enumerate(names):
        values = frame.iloc[:, position]
        if is_period := isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.start_time
        if isinstance(getattr(values.dtype, "categories", values).dtype, pd.IntervalDtype):
            values = values.astype("string")
        try:
            array = pa.array(values, from_pandas=True)
        except (pa.ArrowException, TypeError, OverflowError):
            raise DaylakeError(f"its column {name} has values of several kinds; give it one type") from None
        if pa.types.is_dictionary(array.type):
            array = array.cast(array.type.value_type)
        if pa.types.is_decimal(array.type):
            array = array.cast(pa.decimal128(38, array.type.scale))
        if (is_period or name in dates) and _has_only_midnights(array):
            array = array.cast(pa.date32())
        elif timezone and pa.types.is_timestamp(array.type) and not array.type.tz:
            array = pc.assume_timezone(array, timezone, ambiguous="earliest", nonexistent="latest")
        columns.append(
            pa.nulls(len(array)) if array.null_count == len(array) and values.dtype == object else array
        )
    return pa.table(columns, names=names)


def _keep_index(frame: "pd.DataFrame") -> "pd.DataFrame":
    """Turn the labels of the rows into columns. Only row numbers, and copies of a column, are dropped."""
    import pandas as pd

    for level, name in enumerate(frame.index.names):
        labels = frame.index.get_level_values(level)
        if name is None:
            is_numbering = pd.api.types.is_integer_dtype(labels.dtype) or not len(labels)
            if not is_numbering and not any(labels.equals(pd.Index(one)) for _, one in frame.items()):
                raise DaylakeError("its index has labels but no name; use rename_axis(NAME), or drop it")
        elif name in frame.columns and not labels.equals(pd.Index(frame[name])):
            raise DaylakeError(f"its index and its column {name} differ; rename one, or drop the index")
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    return frame.reset_index(levels) if levels else frame


def _has_only_midnights(values: pa.Array) -> bool:
    if not pa.types.is_timestamp(values.type) or values.type.tz:
        return False
    return not pc.any(pc.not_equal(pc.floor_temporal(values, unit="day"), values)).as_py()


@lru_cache(maxsize=256)
def describe_schema(schema: pa.Schema) -> tuple[Column, ...]:
    """Return an Arrow schema's columns, with the types in which they would be stored."""
    if len({name.lower() for name in schema.names}) < len(schema):
        raise DaylakeError("two of its columns have the same name")
    if not len(schema):
        return ()
    with DuckDBEngine.share() as engine:
        engine.connection.register("found", schema.empty_table())
        columns = engine.describe("from found")
    return tuple(
        replace(column, type=_name_unknown(field.type, column.type))
        for column, field in zip(columns, schema, strict=True)
    )


def _name_unknown(found: pa.DataType, kind: str) -> str:
    if pa.types.is_list(found) and pa.types.is_null(found.value_type):
        return join_type("array", [("", UNKNOWN)])
    return UNKNOWN if pa.types.is_null(found) else kind


def unite_columns(parts: Iterable[Sequence[Column]], files: Sequence[TableFiles] = ()) -> tuple[Column, ...]:
    """Return columns that can hold the rows of every part, in the order in which they first appear.

    Exact numbers beside floats become floats. They become text if that would round one of those in `files`.
    """
    united: dict[str, Column] = {}
    widened = set()
    for column in (column for part in parts for column in part):
        known = united.setdefault(name := column.name.lower(), column)
        united[name] = replace(known, type=_unite_types(known.type, column.type))
        if "double" in united[name].type and re.search("long|decimal", known.type + column.type):
            widened |= {name} if known.type != column.type else set()
    columns = []
    for name, column in united.items():
        is_rounded = name in widened and any(_would_round(one, column.name) for one in files)
        as_text = (UNKNOWN, "double") if is_rounded else (UNKNOWN,)
        columns.append(replace(column, type=respell_type(column.type, partial(_to_text, as_text))))
    return tuple(columns)


def _to_text(kinds: Collection[str], kind: str) -> str:
    return "string" if kind in kinds else kind


def _would_round(files: TableFiles, name: str) -> bool:
    """Return whether storing the column as floats would round any exact number in these files.

    A float prints as the digits that give it back, so only an exact number can differ from its float.
    """
    table = replace(files.table, columns=(Column(name, "string"),))
    rows = select_rows(replace(files, table=table, days=None, hive_keys=()))
    query = rf"""
        with numbers as (
            select unnest(regexp_extract_all({identifier(name)}, '{_LONG_NUMBER}')) as exact from ({rows})
        ),
        digits as (
            select exact, trim(regexp_replace(columns(*), 'e.*|\D', '', 'g'), '0') as "\0_digits"
            from (select exact, try_cast(exact as double)::varchar as rounded from numbers)
        )
        from digits
        where if(contains(exact, '.'), exact_digits != rounded_digits, try_cast(exact as hugeint) > {2**53})
        limit 1
    """
    with DuckDBEngine.share() as engine:
        return bool(engine.fetch(query))


def _unite_types(one: str, other: str) -> str:
    if one == other or UNKNOWN in (one, other):
        return one or other
    (shape, ours), (other_shape, theirs) = split_type(one), split_type(other)
    if shape == other_shape == "struct":
        fields = dict(ours)
        fields |= {name: _unite_types(fields.get(name, UNKNOWN), kind) for name, kind in theirs}
        return join_type(shape, fields.items())
    if shape == other_shape:
        return join_type(shape, [("", _unite_types(a[1], b[1])) for a, b in zip(ours, theirs, strict=True)])
    kinds = {one.partition("(")[0], other.partition("(")[0]}
    if kinds <= {"decimal", "long"}:
        scales = (int(kind.rstrip(")").partition(",")[2] or 0) for kind in (one, other))
        return f"decimal(38,{max(scales)})"
    if kinds <= {"decimal", "long", "double"}:
        return "double"
    return "timestamp" if kinds == {"date", "timestamp"} else "string"

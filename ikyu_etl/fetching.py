"""Running an extract on the source database, and taking its rows as batches of text."""

from collections.abc import Generator
from contextlib import closing
from datetime import date, datetime, time

import pyarrow as pa
import pyarrow.compute as pc

from daylake import DaylakeError
from daylake.ingest import write_text
from daylake.tables import DAY, Window
from ikyu_etl.extracts import Extract

ALL_TIME = Window(date(1900, 1, 3), date(9000, 1, 1))
SETTING = "ikyu.database"


def bind(days: Window | None) -> dict[str, object]:
    """The bounds are a day wider than any zone is from another. The exact days are cut afterwards."""
    bounds = days & ALL_TIME if days else ALL_TIME
    return {
        "everything": int(days is None),
        "start": datetime.combine(bounds.first - 2 * DAY, time()),
        "end": datetime.combine(bounds.last + 3 * DAY, time()),
    }


def stream(
    extract: Extract, tables: Generator[pa.Table, None, None]
) -> Generator[dict[str, pa.Array], None, None]:
    """Yield the extract's columns as text."""
    with closing(tables):
        for table in tables:
            batch = dict(zip(map(str.lower, table.column_names), table.columns, strict=True))
            if missing := [name for name in extract.columns if name not in batch]:
                raise DaylakeError(
                    f"The extract of {extract.name} has no column {', '.join(missing)}. "
                    f"Select it, as null if need be, in ikyu.queries.{extract.name}."
                )
            yield {name: _to_text(batch[name].combine_chunks()) for name in extract.columns}


def _to_text(values: pa.Array) -> pa.Array:
    """Ids are text, and drivers and SQLite's loose columns give any type for the same value."""
    if (
        pa.types.is_binary(values.type)
        or pa.types.is_floating(values.type)
        or pa.types.is_nested(values.type)
    ):
        values = pa.array(map(write_text, values.to_pylist()), pa.string())
    text = pc.utf8_trim_whitespace(pc.replace_substring(values.cast(pa.string()), "\0", ""))
    is_absent = pc.or_(pc.equal(text, ""), pc.starts_with(text, "0000-00-00"))
    return pc.if_else(is_absent, pa.scalar(None, pa.string()), text)

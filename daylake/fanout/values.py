"""What listings and steps hand on, stored as JSON or Arrow so that any later release can read it."""

import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import to_json

from daylake.errors import DaylakeError

_ARROW = b"\xff\xff\xff\xff"


def _is_frame(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _dump_arrow(table: Any) -> bytes:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def dump(value: object) -> bytes:
    """Return a value as bytes to store: a DataFrame as Arrow, and anything else as JSON."""
    if not _is_frame(value):
        return to_json(value)
    import pyarrow as pa

    return _dump_arrow(pa.Table.from_pandas(value))


def load(stored: bytes) -> Any:
    """Return the value that `dump` stored."""
    if not stored.startswith(_ARROW):
        return json.loads(stored)
    import pyarrow as pa

    return pa.ipc.open_stream(stored).read_all().to_pandas(use_threads=False)


def dump_listing(listed: Any) -> dict[str, bytes]:
    """Return each id of a listing once, in the order listed, with its data as bytes to store."""
    if _is_frame(listed):
        import pyarrow as pa

        if "id" not in listed or listed["id"].isna().any():
            raise DaylakeError("A listing that is a DataFrame needs a column id with a value in every row.")
        table = pa.Table.from_pandas(listed, preserve_index=False).replace_schema_metadata()
        return {
            _to_id(id): _dump_arrow(table.take(rows)) for id, rows in listed.groupby("id").indices.items()
        }
    if isinstance(listed, Mapping):
        return {_to_id(id): dump(data) for id, data in listed.items()}
    if isinstance(listed, str | bytes) or not isinstance(listed, Iterable):
        raise DaylakeError(f"A listing must return ids, not {type(listed).__name__}. Return [] for none.")
    # The lines of a file often end in a blank one.
    return dict.fromkeys((_to_id(id) for id in listed if str(id).strip()), dump(None))


def _to_id(value: object) -> str:
    if value is None or isinstance(value, float | bytes) or value == "":
        raise DaylakeError(f"The listing has the id {value!r}. An id is text or a whole number.")
    return str(value)

"""Many records of one kind as JSON, with the names of their fields stated once."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar


class Record(Protocol):
    """Any `NamedTuple`, whose fields can be stored by name."""

    @property
    def _fields(self) -> tuple[str, ...]: ...


R = TypeVar("R", bound=Record)


def dump_records(records: Mapping[str, Record]) -> dict[str, Any]:
    """Return the records in a form for JSON, with the field names once and a row of values for each key."""
    fields = next((record._fields for record in records.values()), ())
    return {"fields": list(fields), "rows": records}


def load_records(kind: type[R], stored: Mapping[str, Any] | None) -> dict[str, R]:
    """Return the records that `dump_records` stored. A field that they lack gets its default."""
    if not stored:
        return {}
    fields = stored["fields"]
    if tuple(fields) == vars(kind)["_fields"]:
        return {key: kind(*row) for key, row in stored["rows"].items()}
    return {key: kind(**dict(zip(fields, row, strict=True))) for key, row in stored["rows"].items()}

"""Turning the values that a database gives into typed Arrow columns with the same meaning."""

import json
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import DaylakeError
from daylake.ingest.formats.casts import cast_all

Convert = Callable[[pa.Array], pa.Array]
"""Gives a column its type, from the text in which a server has written it."""

CLOCK, INSTANT = pa.timestamp("us"), pa.timestamp("us", "UTC")
MAX_DIGITS = 38
_NO_TEXT = pa.scalar(None, pa.string())


def require_distinct(what: str, names: Sequence[str]) -> None:
    """Refuse a result in which two columns share a name."""
    lowered = [name.lower() for name in names]
    if repeated := sorted({name for name in lowered if lowered.count(name) > 1}):
        raise DaylakeError(
            f"The query for {what} has more than one column named {', '.join(repeated)}. "
            "Select each column under a name of its own."
        )


def convert_to(kind: pa.DataType) -> Convert:
    """Return the conversion to a type that holds every value of the column."""
    return lambda texts: texts.cast(kind)


def convert_times(kind: pa.DataType, texts: pa.Array) -> pa.Array:
    """Read dates, or times with no offset. Zero dates and those outside the years 1 to 9999 are null."""
    written = CLOCK if kind == INSTANT else kind
    try:
        return cast_all(texts, written).cast(kind)
    except pa.ArrowInvalid:
        days = pc.utf8_slice_codeunits(texts, 0, 10)
        again = pc.strftime(pc.strptime(days, "%Y-%m-%d", "s", error_is_null=True), "%Y-%m-%d")
        is_real = pc.and_not(pc.equal(days, again), pc.ends_with(texts, "BC"))
        return pc.if_else(is_real, texts, _NO_TEXT).cast(written).cast(kind)


def convert_decimals(scale: int | None, texts: pa.Array) -> pa.Array:
    """Read exact numbers, at the declared scale or else the longest. Those of over 38 digits stay text.

    No decimal can hold NaN or infinity, so they are null.
    """
    if (is_odd := pc.or_(pc.equal(texts, "NaN"), pc.ends_with(texts, "Infinity"))).true_count:
        texts = pc.if_else(is_odd, _NO_TEXT, texts)
    points, lengths = pc.find_substring(texts, "."), pc.binary_length(texts)
    points = pc.if_else(pc.less(points, 0), lengths, points)
    if scale is None:
        scale = max((pc.max(pc.subtract(lengths, points)).as_py() or 0) - 1, 0)
    whole = pc.max(pc.subtract(points, pc.starts_with(texts, "-").cast(pa.int32()))).as_py() or 0
    return texts.cast(pa.decimal128(MAX_DIGITS, scale)) if whole + scale <= MAX_DIGITS else texts


def convert_objects(values: Sequence[Any]) -> pa.Array:
    """Type a driver's Python values. Several kinds, or one that a table cannot hold, become text."""
    try:
        array = pa.array(values)
    except (pa.ArrowException, OverflowError, TypeError):
        array = None
    kinds = (pa.types.is_nested, pa.types.is_duration, pa.types.is_decimal256)
    if (
        array is None
        or isinstance(array.type, pa.BaseExtensionType)
        or any(test(array.type) for test in kinds)
    ):
        return pa.array([*map(write_text, values)], pa.string())
    if pa.types.is_timestamp(array.type) and array.type.tz:
        return array.cast(INSTANT)
    if pa.types.is_decimal(array.type):
        return array.cast(pa.decimal128(MAX_DIGITS, array.type.scale))
    return array


def write_text(value: object) -> str | None:
    """Return any driver's value as text. Sixteen bytes are a UUID, and dicts and lists are JSON."""
    if isinstance(value, bytes):
        is_text = value.isascii() and value.decode().isprintable()
        return value.decode() if is_text else str(UUID(bytes=value)) if len(value) == 16 else value.hex()
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=write_text)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return None if value is None else str(value)

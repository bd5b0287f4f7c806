"""Typing the columns of MySQL and MariaDB as the server declares them, from the text that it sends."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG

from daylake.ingest.database_values import (
    CLOCK,
    INSTANT,
    MAX_DIGITS,
    Convert,
    convert_decimals,
    convert_times,
    convert_to,
)

_BINARY_CHARSET = 63
_INTEGERS = (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG)
_CONVERSIONS: dict[int, Convert] = {
    **dict.fromkeys([*_INTEGERS, FIELD_TYPE.YEAR], convert_to(pa.int64())),
    **dict.fromkeys([FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE], convert_to(pa.float64())),
    **dict.fromkeys([FIELD_TYPE.TIME, FIELD_TYPE.JSON, FIELD_TYPE.NULL], convert_to(pa.string())),
    FIELD_TYPE.DATE: partial(convert_times, pa.date32()),
    FIELD_TYPE.DATETIME: partial(convert_times, CLOCK),
    # The session's zone is UTC.
    FIELD_TYPE.TIMESTAMP: partial(convert_times, INSTANT),
}


def choose_conversions(cursor: Any) -> list[Callable[[Sequence[Any]], pa.Array]]:
    """Return for each column of PyMySQL's cursor the function that types its undecoded values."""
    # The cursor's public description tells neither unsigned from signed, nor bytes from text.
    return [partial(_convert, field) for field in cursor._result.fields]


def _convert(field: Any, values: Sequence[Any]) -> pa.Array:
    kind = field.type_code
    if kind == FIELD_TYPE.BIT:
        numbers = pa.array([None if bits is None else int.from_bytes(bits) for bits in values], pa.uint64())
        return numbers.cast({1: pa.bool_(), 64: pa.decimal128(MAX_DIGITS)}.get(field.length, pa.int64()))
    if kind in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        return convert_decimals(field.scale, pa.array(values, pa.string()))
    if kind == FIELD_TYPE.LONGLONG and field.flags & FLAG.UNSIGNED:
        return convert_decimals(0, pa.array(values, pa.string()))
    if kind in _CONVERSIONS:
        return _CONVERSIONS[kind](pa.array(values, pa.string()))
    return pa.array(values, pa.binary() if field.charsetnr == _BINARY_CHARSET else pa.string())

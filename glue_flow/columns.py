"""Declared columns: their names in a file, their types, and the folders that partition keys become."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError

ARTICLE_KEYS = ("year", "month", "day", "hour")
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
MAX_FOLDER_BYTES = 250

_TYPES = {
    "string": pa.string(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
}


@dataclass(frozen=True)
class Declaration:
    """Names are in lower case, since the Glue catalog and Athena ignore case."""

    types: Mapping[str, str]
    keys: Sequence[str]


def arrow_type(name: str) -> pa.DataType:
    return _TYPES.get(name) or pa.decimal128(*map(int, re.findall(r"\d+", name)))


def type_name(kind: pa.DataType) -> str:
    """The catalog's word for a type found in a Parquet file."""
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    others = {pa.float32(): "float", pa.int16(): "smallint", pa.int8(): "tinyint"}
    names = {found: name for name, found in _TYPES.items()} | others
    return "timestamp" if pa.types.is_timestamp(kind) else names.get(kind, "string")


def name_columns(header: Sequence[str], width: int) -> list[str]:
    """A blank or repeated heading gets its position, so that no column is lost."""
    names: dict[str, str] = {}
    for position, heading in enumerate([*header, *[""] * width][:width], 1):
        name = " ".join(heading.split()) or f"column_{position}"
        while name.lower() in names:
            name += f"_{position}"
        names[name.lower()] = name
    return list(names.values())


def convert_values(texts: pa.Array, kind: str) -> tuple[pa.Array, pa.Array | None]:
    """The values, and which cells do not fit the type. A blank cell is null."""
    target = arrow_type(kind)
    with suppress(pa.ArrowInvalid):
        return texts.cast(target), None
    encoded = texts.dictionary_encode()
    trimmed = pc.utf8_trim_whitespace(encoded.dictionary)
    trimmed = pc.if_else(pc.equal(trimmed, ""), pa.scalar(None, pa.string()), trimmed)
    if kind in ("int", "bigint"):
        trimmed = pc.replace_substring_regex(trimmed, r"^\+?(-?\d+)(?:\.0*)?$", r"\1")
    values = _cast_what_fits(trimmed, target)
    bad = pc.and_(trimmed.is_valid(), values.is_null())
    return values.take(encoded.indices), bad.take(encoded.indices) if bad.true_count else None


def _cast_what_fits(texts: pa.Array, target: pa.DataType) -> pa.Array:
    """Arrow fails a whole array for one bad value, so halve it until the bad ones stand alone."""
    with suppress(pa.ArrowInvalid):
        return texts.cast(target)
    if pa.types.is_timestamp(target):
        with suppress(pa.ArrowInvalid):
            return texts.cast(pa.timestamp("us")).cast(target)
    if len(texts) == 1:
        return pa.nulls(1, target)
    half = len(texts) // 2
    return pa.concat_arrays([_cast_what_fits(texts[:half], target), _cast_what_fits(texts[half:], target)])


def _escape(text: str) -> str:
    # Hive's own escapes. Readers take a bare NULL for no value, so that is escaped too.
    return re.sub(
        r"(?i)[\x00-\x1f\x7f\"#%'*/:=?\\{}\[\]^<>|]|^n(?=ull$)", lambda m: f"%{ord(m[0]):02X}", text
    )


def name_folder(keys: Sequence[str], values: Sequence[Any]) -> str:
    parts = []
    for key, value in zip(keys, values, strict=True):
        text = str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)
        parts.append(f"{_escape(key)}={_escape(text) or NO_VALUE}/")
        if len(parts[-1].encode()) > MAX_FOLDER_BYTES:
            raise BadFileError(f"a value of the partition key {key} is longer than {MAX_FOLDER_BYTES} bytes")
    return "".join(parts)


def read_folder(folder: str) -> dict[str, str]:
    pairs = (part.partition("=") for part in folder.split("/") if "=" in part)
    return {unquote(key): unquote(value) for key, _, value in pairs}

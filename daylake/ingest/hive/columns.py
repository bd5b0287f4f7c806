"""Declared columns: their names in a file, their types, and the folders that partition keys become."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import pyarrow as pa

from daylake.errors import BadFileError
from daylake.ingest.formats.typed import NO_VALUE
from daylake.ingest.formats.values import name_arrow_type

MAX_FOLDER_BYTES = 250


@dataclass(frozen=True)
class Declaration:
    """The types and partition keys, in lower case, since the Glue catalog and Athena ignore case."""

    types: Mapping[str, str]
    keys: Sequence[str]


def type_name(kind: pa.DataType) -> str:
    """Return the catalog's name for a type found in a Parquet file."""
    if pa.types.is_struct(kind):
        return f"struct<{','.join(f'{field.name}:{type_name(field.type)}' for field in kind)}>"
    if pa.types.is_map(kind):
        return f"map<{type_name(kind.key_type)},{type_name(kind.item_type)}>"
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return f"array<{type_name(kind.value_type)}>"
    if pa.types.is_dictionary(kind):
        return type_name(kind.value_type)
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return "binary"
    others = {pa.float32(): "float", pa.int16(): "smallint", pa.int8(): "tinyint"}
    return "timestamp" if pa.types.is_timestamp(kind) else name_arrow_type(kind) or others.get(kind, "string")


def _spell(value: Any) -> str:
    if isinstance(value, datetime):
        # Hive's form has no offset. Every time here is in UTC.
        return str(value.replace(tzinfo=None))
    return str(value).lower() if isinstance(value, bool) else "" if value is None else str(value)


def _escape(text: str) -> str:
    # Hive's own escapes. Readers take a bare NULL for no value, so that is escaped too.
    return re.sub(
        r"(?i)[\x00-\x1f\x7f\"#%'*/:=?\\{}\[\]^<>|]|^n(?=ull$)", lambda m: f"%{ord(m[0]):02X}", text
    )


def name_folder(keys: Sequence[str], values: Sequence[Any]) -> str:
    """Return the folder of the partition with these values, such as `year=2024/month=1/`."""
    parts = []
    for key, value in zip(keys, values, strict=True):
        parts.append(f"{_escape(key)}={_escape(_spell(value)) or NO_VALUE}/")
        if len(parts[-1].encode()) > MAX_FOLDER_BYTES:
            raise BadFileError(f"a value of the partition key {key} is longer than {MAX_FOLDER_BYTES} bytes")
    return "".join(parts)

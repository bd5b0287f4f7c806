"""The types from which each pipeline declares its settings."""

import codecs
import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Self
from zoneinfo import ZoneInfo

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_settings import NoDecode


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use a name such as Asia/Tokyo") from None
    return name


def check_encoding(name: str) -> str:
    """Return the name of the Python codec to use for an encoding, or raise `ValueError` if it is unknown."""
    try:
        b"a".decode(name, "replace")
        found = codecs.lookup(name).name.replace("-", "_")
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; use a name such as cp932 or cp1252") from None
    # Windows writes its own, larger sets under these names.
    return {"shift_jis": "cp932", "utf_8_sig": "utf_8"}.get(found, found)


def _split_names(value: object) -> object:
    if isinstance(value, list):
        return [str(name) if isinstance(name, int) else name for name in value]
    if not isinstance(value, str):
        return [str(value)] if isinstance(value, int) else value
    return [name for part in value.strip("[] ").split(",") if (name := part.strip("\"' "))]


def check_type(name: str) -> str:
    """Return the standard name of a column's declared type, or raise `ValueError` if it is unknown."""
    name = name.lower().replace(" ", "").replace("numeric(", "decimal(")
    name = _TYPE_SYNONYMS.get(name, name)
    decimal = re.fullmatch(r"decimal\((\d+),(\d+)\)", name)
    is_decimal = decimal and int(decimal[2]) <= int(decimal[1]) and 0 < int(decimal[1]) <= 38
    if not is_decimal and name not in ("string", "int", "bigint", "double", "boolean", "date", "timestamp"):
        raise ValueError("a type is string, int, bigint, double, boolean, date, timestamp or decimal(p,s)")
    return name


def resolve_path(text: str, folder: Path) -> str:
    """Return a path, or a SQLite URL that holds one, with a relative path taken from `folder`.

    Any other URL, empty text and the word `none` stay as they are.
    """
    if sqlite := re.fullmatch(r"(sqlite[+\w]*:///)(?!file:|:memory:)(.+)", text):
        return sqlite[1] + resolve_path(sqlite[2], folder)
    is_path = text and "://" not in text and text.lower() != "none"
    return str(folder / Path(text).expanduser()) if is_path else text


@dataclass(frozen=True)
class RelativePath:
    """A mark on a setting that may hold a path.

    A relative path in the settings file is taken from that file's folder.
    """

    suffix: str = ""
    """Only a value that ends so is a path."""


_TYPE_SYNONYMS = {
    **{"integer": "int", "long": "bigint", "float": "double", "bool": "boolean"},
    **{"text": "string", "varchar": "string", "datetime": "timestamp", "timestamptz": "timestamp"},
}

Cron = Annotated[str, Field(pattern=r"^(@(hourly|daily|weekly|monthly)|[\w*/,#-]+( +[\w*/,#-]+){4})$")]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_names)]
"""The type of a setting that lists names, which an environment variable separates by commas."""


class Section(BaseModel):
    """One `[table]` of the settings file. Each pipeline declares its own."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @field_validator("timezone", "encoding", check_fields=False)
    @classmethod
    def _check_named(cls, value: str | None, field: ValidationInfo) -> str | None:
        """Require, in any section, that a setting named `timezone` or `encoding` names a known one."""
        check = _check_zone if field.field_name == "timezone" else check_encoding
        return None if value is None else check(value)


class DailySection(Section):
    """The settings of a pipeline that has days."""

    timezone: str = "UTC"
    start: date | None = Field(None, examples=["2020-01-01"])
    """The first partition. Unset, it is the first day in the data."""
    end: date | None = Field(None, examples=["2020-12-31"])
    """The last partition. Unset, it is yesterday."""
    schedule: Cron = "0 3 * * *"
    """When the daily run starts, as a cron line in the pipeline's time zone."""
    quiet_days: int = Field(0, ge=0)
    """How many days in a row may have no rows, or very few, before an alert."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"start ({self.start}) is after end ({self.end})")
        return self

"""The values that SQL files use as `$name`: those of `[vars]`, and a pipeline's plain settings."""

import os
import re
import tomllib
from collections.abc import Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any

from daylake.errors import DaylakeError
from daylake.settings import PREFIX, Settings
from daylake.settings.sections import RelativePath

BUILT_IN = ("first_day", "first_built", "last_built", "from_key", "to_key")
"""The parameters that daylake fills in for each build."""
_PLAIN = str | int | float | Decimal | date


def read_variables(written: Mapping[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
    """Return the variables of the settings file, overridden by the environment.

    `written` has the file's variables, and `names` those of both. A variable that only the environment sets
    is an error.
    """
    found, environment = {}, {name.upper(): text for name, text in os.environ.items()}
    for name in names:
        variable = f"{PREFIX}VARS__{name.upper()}"
        if name not in written or f"{PREFIX}VARS" in environment:
            raise DaylakeError(f"Set {name} under [vars] in the settings file. {variable} then overrides it.")
        if name in BUILT_IN or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise DaylakeError(
                f"Wrong setting vars.{name}: a name has small letters, digits and underscores, "
                f"and is none of {', '.join(BUILT_IN)}."
            )
        if not _is_plain(value := written[name]):
            raise DaylakeError(f"Wrong setting vars.{name}: use text, a number, a boolean, a date or a list.")
        found[name] = _override(variable, text, value) if (text := environment.get(variable)) else value
    return found


def _is_plain(value: object) -> bool:
    return all(isinstance(one, _PLAIN) for one in (value if isinstance(value, list | tuple) else [value]))


def _override(variable: str, text: str, written: object) -> object:
    try:
        if isinstance(written, str):
            return text
        return _convert(tomllib.loads(f"value = {text}", parse_float=Decimal)["value"], written)
    except ValueError:
        raise DaylakeError(f"{variable} must be TOML, of the type that the settings file gives.") from None


def _convert(value: object, like: object) -> object:
    """Return the value in the type of `like`. Raise ValueError if it has another."""
    if isinstance(value, list) and isinstance(like, list) and _is_plain(value):
        widest = max(like, key=lambda one: isinstance(one, Decimal), default=None)
        return [_convert(one, widest) for one in value] if like else value
    if type(value) is int and isinstance(like, Decimal):
        return Decimal(value)
    zones = {one.tzinfo is None for one in (value, like) if isinstance(one, datetime)}
    if type(value) is not type(like) or len(zones) > 1 or not _is_plain(value):
        raise ValueError
    return value


def list_variables(settings: Settings, schema: str) -> dict[str, Any]:
    """Return the values that a schema's SQL can use as `$name`.

    They are those of `[vars]`, and the plain settings of the schema's pipeline except secrets, paths and
    URLs.
    """
    found = dict(settings.vars)
    if schema in type(settings).model_fields.keys() - Settings.model_fields.keys():
        section = getattr(settings, schema)
        for name, field in type(section).model_fields.items():
            value = getattr(section, name)
            is_path = any(isinstance(mark, RelativePath) for mark in field.metadata)
            is_private = is_path or re.search(r"Secret|(\b|_)url\b|://", f"{field.annotation} {name} {value}")
            if not is_private and (value is None or _is_plain(value)):
                found[name] = value
    return found

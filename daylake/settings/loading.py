"""Reading `daylake.toml`, overridden by `DAYLAKE_<SECTION>__<KEY>`."""

import os
import tomllib
from collections.abc import Mapping
from decimal import Decimal
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, Field, ValidationError, create_model
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from daylake.errors import DaylakeError
from daylake.settings import PREFIX, Section, Settings
from daylake.settings.listing import list_settings
from daylake.settings.sections import RelativePath, resolve_path
from daylake.settings.variables import read_variables

FILE_NAME = "daylake.toml"
CONFIG_VARIABLE = f"{PREFIX}CONFIG"


def settings_model(sections: Mapping[str, type[Section]]) -> type[Settings]:
    """Return a subclass of `Settings` that also has these sections, each under its name."""
    fields: dict[str, Any] = {name: (kind, Field(default_factory=kind)) for name, kind in sections.items()}
    return create_model("Settings", __base__=Settings, **fields)


def find_config(given: str | Path | None = None) -> Path | None:
    """Return the path of the settings file, or None if there is none.

    It is the one given, or else the one that `DAYLAKE_CONFIG` names, or else the nearest `daylake.toml` in
    the current folder or a parent. A file that is named but does not exist is an error.
    """
    if named := given or os.environ.get(CONFIG_VARIABLE):
        path = Path(named).expanduser().absolute()
        path = path / FILE_NAME if path.is_dir() else path
        if not path.is_file():
            raise DaylakeError(f"There is no settings file {path}.")
        return path
    folders = [Path.cwd(), *Path.cwd().parents]
    return next((folder / FILE_NAME for folder in folders if (folder / FILE_NAME).is_file()), None)


def find_places() -> tuple[Path, str | None]:
    """Return only the settings `home` and `storage`, for code that knows no pipeline's settings."""
    given = _read_file(Settings, find_config())
    home, storage = (
        os.environ.get(f"{PREFIX}{name.upper()}") or given.get(name) for name in ("home", "storage")
    )
    return Path(str(home)).expanduser().resolve(), storage and storage.rstrip("/")


def _read_file(model: type[Settings], file: Path | None) -> dict[str, Any]:
    try:
        values = tomllib.loads(file.read_text("utf-8-sig"), parse_float=Decimal) if file else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DaylakeError(f"{file} is not valid TOML: {error}") from None
    defaults = {name: str(model.model_fields[name].default) for name in ("home", "models")}
    return _resolve_paths(model, defaults | values, file.parent if file else Path.cwd())


def _resolve_paths(model: type[BaseModel], values: dict[str, Any], folder: Path) -> dict[str, Any]:
    resolved = dict(values)
    for name, field in model.model_fields.items():
        value, kind = values.get(name), field.annotation
        mark = next((mark for mark in field.metadata if isinstance(mark, RelativePath)), None)
        if mark and isinstance(value, str) and value.lower().endswith(mark.suffix):
            resolved[name] = resolve_path(value, folder)
        elif isinstance(value, dict) and isinstance(kind, type) and issubclass(kind, Section):
            resolved[name] = _resolve_paths(kind, value, folder)
        elif (
            isinstance(value, dict)
            and get_origin(kind) is dict
            and (item := get_args(kind)[1]) in Section.__subclasses__()
        ):
            resolved[name] = {
                k: _resolve_paths(item, v, folder) if isinstance(v, dict) else v for k, v in value.items()
            }
    return resolved


def load_settings(model: type[Settings], file: Path | None) -> Settings:
    """Return the settings from the file, overridden by the environment. Raise if any is unknown or wrong."""
    for variable in os.environ.keys() - {CONFIG_VARIABLE}:
        name = variable.removeprefix(PREFIX).lower().replace("__", ".")
        if variable.startswith(PREFIX) and name.partition(".")[0] not in model.model_fields:
            raise DaylakeError(f"{variable}: {_explain_unknown(model, name)}")
    try:
        settings = model(**(written := _read_file(model, file)))
    except SettingsError as error:
        raise DaylakeError(f"Wrong setting: {error}. The form is {PREFIX}<SECTION>__<KEY>.") from None
    except ValidationError as error:
        raise DaylakeError(" ".join(_explain(model, fault) for fault in error.errors())) from None
    return settings.model_copy(update={"vars": read_variables(written.get("vars", {}), settings.vars)})


def _explain(model: type[Settings], fault: ErrorDetails) -> str:
    # The value is left out on purpose: it may be a password.
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return _explain_unknown(model, name)
    return f"Wrong setting{name and ' '}{name}: {fault['msg'].removeprefix('Value error, ')}."


def _explain_unknown(model: type[Settings], name: str) -> str:
    close = get_close_matches(name, [entry[0] for entry in list_settings(model)], n=1)
    return f"Unknown setting {name}. " + (
        f"Did you mean {close[0]}?" if close else "docs/reference.md lists them all."
    )

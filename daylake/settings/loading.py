"""Reading `daylake.toml` in the current folder, overridden by `DAYLAKE_<SECTION>__<KEY>`."""

import os
import tomllib
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, create_model
from pydantic_core import ErrorDetails
from pydantic_settings import SettingsError

from daylake.errors import DaylakeError
from daylake.settings import PREFIX, Section, Settings
from daylake.settings.listing import list_settings

FILE = Path("daylake.toml")


def settings_model(sections: Mapping[str, type[Section]]) -> type[Settings]:
    fields: dict[str, Any] = {name: (kind, Field(default_factory=kind)) for name, kind in sections.items()}
    return create_model("Settings", __base__=Settings, **fields)


def load_settings(model: type[Settings]) -> Settings:
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).lower().replace("__", ".")
        if variable.startswith(PREFIX) and name.partition(".")[0] not in model.model_fields:
            raise DaylakeError(f"{variable}: {_explain_unknown(model, name)}")
    try:
        return model(**(tomllib.loads(FILE.read_text("utf-8-sig")) if FILE.exists() else {}))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DaylakeError(f"{FILE} is not valid TOML: {error}") from None
    except SettingsError as error:
        raise DaylakeError(f"Wrong setting: {error}. The form is {PREFIX}<SECTION>__<KEY>.") from None
    except ValidationError as error:
        raise DaylakeError(" ".join(_explain(model, fault) for fault in error.errors())) from None


def _explain(model: type[Settings], fault: ErrorDetails) -> str:
    # The value is left out on purpose: it may be a password.
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return _explain_unknown(model, name)
    return f"Wrong setting{name and ' '}{name}: {fault['msg'].removeprefix('Value error, ')}."


def _explain_unknown(model: type[Settings], name: str) -> str:
    close = get_close_matches(name, [entry[0] for entry in list_settings(model)], n=1)
    return f"Unknown setting {name}. " + (f"Did you mean {close[0]}?" if close else "See `daylake init`.")

"""Every setting with its meaning, for `daylake init`, the reference and error messages."""

import textwrap
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from daylake.settings import PREFIX, Section, Settings


def list_settings(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any, Any, str]]:
    """Every setting's dotted name, default, example and meaning. A section's own keys come first."""
    nested = {}
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            nested[name] = field.annotation
        else:
            example = field.examples[0] if field.examples else field.default
            yield prefix + name, field.default, example, " ".join((field.description or "").split())
    for name, section in nested.items():
        yield from list_settings(section, f"{prefix}{name}.")


def render_template(model: type[Settings]) -> str:
    """A settings file with every key explained and commented out."""
    lines = [f"# Each key can also be set in the environment, as {PREFIX}<SECTION>__<KEY>."]
    current = ""
    for name, _, example, meaning in list_settings(model):
        section, _, key = name.rpartition(".")
        if section != current:
            current = section
            lines += ["", f"[{section}]"]
        lines += ["", *textwrap.wrap(meaning, 100, initial_indent="# ", subsequent_indent="# ")]
        lines.append(f"# {key} = {render_toml(example)}")
    return "\n".join(lines) + "\n"


def render_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{render_toml(k)} = {render_toml(v)}" for k, v in value.items()) + " }"
    return to_json(value).decode()

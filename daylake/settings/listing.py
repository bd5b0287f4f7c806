"""Every setting with its meaning, for the reference and error messages."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from daylake.settings import Section, Settings


def _read_meanings(model: type[BaseModel]) -> dict[str, str]:
    """Return the docstring under each field of a model, by the field's name.

    pydantic can read them too, but would spend 0.2 s on it at every start.
    """
    meanings = {}
    for kind in reversed(model.__mro__):
        # A model that was put together at run time has no source.
        with suppress(OSError):
            if issubclass(kind, Section | Settings):
                for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(kind)))):
                    for pair in pairwise(node.body if isinstance(node, ast.ClassDef) else ()):
                        match pair:
                            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                                meanings[name] = " ".join(text.split())
    return meanings


def list_settings(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any, Any, str]]:
    """Yield every setting's dotted name, default, example and meaning.

    A section's own keys come before those of the sections inside it.
    """
    nested, meanings = {}, _read_meanings(model)
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            nested[name] = field.annotation
        else:
            example = field.examples[0] if field.examples else field.default
            yield prefix + (field.alias or name), field.default, example, meanings.get(name, "")
    for name, section in nested.items():
        yield from list_settings(section, f"{prefix}{name}.")


def render_toml(value: object) -> str:
    """Return a value as it would be written in a TOML file, on one line."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{render_toml(k)} = {render_toml(v)}" for k, v in value.items()) + " }"
    return to_json(value).decode()

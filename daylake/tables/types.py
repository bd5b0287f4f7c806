"""The names of columns' types. A nested one is kept in Spark's spelling, such as `struct<a:array<long>>`."""

import re
from collections.abc import Callable, Iterable

Parts = list[tuple[str, str]]
"""What a nested type holds: each part's name and type. Only the fields of a struct have names."""

_QUOTED = r"""`(?:[^`]|``)*`|"(?:[^"]|"")*"|'(?:[^']|'')*'"""
_FIELD = re.compile(rf"({_QUOTED}|[^\s:<(]+)\s*[:\s]\s*(.*)", re.DOTALL)


def split_type(kind: str) -> tuple[str, Parts]:
    """Return `array`, `map` or `struct` and its parts, from Spark's spelling or DuckDB's.

    A plain type comes back as it is, with no parts.
    """
    if items := re.fullmatch(r"(.*)\[\d*\]", kind := kind.strip(), re.DOTALL):
        return "array", [("", items[1])]
    if not (nested := re.fullmatch(r"(?is)(array|list|map|struct)\s*[<(](.*)[>)]", kind)):
        return kind, []
    shape, texts, depth = nested[1].lower().replace("list", "array"), [""], 0
    for token in re.findall(rf"(?s){_QUOTED}|.", nested[2]):
        depth += (token in ("<", "(")) - (token in (">", ")"))
        if token == "," and not depth:
            texts.append("")
        else:
            texts[-1] += token
    if shape != "struct":
        is_whole = len(texts) == (2 if shape == "map" else 1)
        return (shape, [("", text) for text in texts]) if is_whole else (kind, [])
    fields = [(_unquote(found[1]), found[2]) for text in texts if (found := _FIELD.fullmatch(text.strip()))]
    return (shape, fields) if len({name.lower() for name, _ in fields}) == len(texts) else (kind, [])


def _unquote(name: str) -> str:
    return name[1:-1].replace(name[0] * 2, name[0]) if name[0] in "`\"'" else name


def join_type(shape: str, parts: Iterable[tuple[str, str]]) -> str:
    """Return the name of the nested type that has these parts."""
    texts = []
    for name, kind in parts:
        quoted = name if name.isascii() and name.isidentifier() else f"`{name.replace('`', '``')}`"
        texts.append(f"{quoted}:{kind}" if shape == "struct" else kind)
    return f"{shape}<{','.join(texts)}>"


def respell_type(kind: str, respell: Callable[[str], str]) -> str:
    """Return the type in Spark's spelling, with each plain type in it replaced by what `respell` gives."""
    shape, parts = split_type(kind)
    if not parts:
        return respell(shape)
    return join_type(shape, [(name, respell_type(part, respell)) for name, part in parts])


def is_nested(kind: str) -> bool:
    """Say whether a column's type is an array, a map or a struct."""
    return kind.endswith(">")


def check_declared(kind: str) -> str:
    """Return the standard name of a type that a user has declared, or raise an error that lists the types."""
    # The Glue job imports this module, and has no pydantic.
    from daylake.settings.sections import check_type

    try:
        return respell_type(kind, check_type)
    except ValueError as error:
        nested = "array<string>, map<string, double> or struct<sku: string, count: bigint>"
        raise ValueError(f"{error}, or is nested like {nested}") from None

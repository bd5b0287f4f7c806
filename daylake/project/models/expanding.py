"""Turning a file's `$name` and `{{ macro(...) }}` into plain SQL, in which every line keeps its number."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from daylake.errors import DaylakeError
from daylake.settings.variables import BUILT_IN
from daylake.tables.sql import TOKEN, literal

if TYPE_CHECKING:
    from daylake.project.models.macros import Macros

# Two braces are SQL only before a key, as in `map {{'a': 1}: 2}`. A dollar sign may also be part of a name.
_PART = re.compile(
    r"""(?P<call>\{\{(?!\s*(?:\w+|'[^']*'|"[^"]*")\s*:))|(?P<block>\{%)
    |(?<![\w$])\$(?P<variable>[^\W\d]\w*)(?![\w$])|"""
    + TOKEN.pattern,
    TOKEN.flags,
)
_HEADER_EXPRESSION = re.compile(r"(?im)^([-/* \t]*(?:check|reads)[ \t]*:)(.*)")
_BREAKS_COMMENT = re.compile(r"([\x00-\x1f\x85\u2028\u2029]|(?<=/)\*|\*(?=/))")


class Expander:
    """Expands SQL files with the macros of some folders. It imports Jinja only when a macro is called."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders

    @cached_property
    def _macros(self) -> "Macros":
        from daylake.project.models.macros import Macros

        return Macros(self._folders)

    def expand(self, sql: str, values: Mapping[str, object], has_header: bool = False, line: int = 1) -> str:
        """Return the SQL with its variables and macros expanded.

        `line` is the line of its file on which it starts. With `has_header`, the header is expanded too.
        """
        parts, end, previous = [], 0, ""
        while part := _PART.search(sql, end):
            parts.append(sql[end : part.start()])
            line += parts[-1].count("\n")
            text, end = part[0], part.end()
            if part["comment"] and has_header and not previous:
                text = self._expand_header(text, values, line)
            try:
                if part["block"]:
                    raise DaylakeError(f"`{{% ... %}}` belongs in a macro, in {self._folders[0].name}/")
                if part["call"]:
                    text, length = self._macros.expand(sql[part.start() :])
                    end = part.start() + length
                    text = self._flatten(text, values, previous) + "\n" * sql.count("\n", part.start(), end)
                elif part["variable"]:
                    text = _write_variable(part["variable"], values, previous)
            except DaylakeError as error:
                raise DaylakeError(f"line {line}: {error}") from None
            parts.append(text)
            line += text.count("\n")
            previous = _follow(previous, part)
        return "".join(parts) + sql[end:]

    def _expand_header(self, comment: str, values: Mapping[str, object], line: int) -> str:
        def expand(found: re.Match[str]) -> str:
            return found[1] + self.expand(found[2], values, line=line + comment.count("\n", 0, found.start()))

        return _HEADER_EXPRESSION.sub(expand, comment)

    def _flatten(self, output: str, values: Mapping[str, object], previous: str) -> str:
        """Return a macro's output on one line, with its variables and without its comments."""
        parts, end = [], 0
        for part in _PART.finditer(output := output.strip()):
            text = " " if part["comment"] else part[0]
            if name := part["variable"]:
                place = "" if name in values else self._macros.locate(text)
                text = _write_variable(name, values, previous, place)
            elif text.startswith("'") and "\n" in text:
                text = _write_value(text[1:-1].replace("''", "'"))
            elif text in ("'", '"') or "\n" in text or output[part.start() : part.end() + 1] == "/*":
                raise DaylakeError("the macro's SQL has a quote or comment that is not closed on its line")
            parts += [" " * (part.start() > end), text]
            end, previous = part.end(), _follow(previous, part)
        # A sign at either end must not join its neighbour into a comment.
        return re.sub(r"^(?=[-*/])|(?<=[-*/])$", " ", "".join(parts))


def _follow(previous: str, part: re.Match[str]) -> str:
    """Return the last word or sign once this part is read. Comments and opening brackets do not count."""
    return previous if part["comment"] or part[0] == "(" else part[0].lower()


def _write_variable(name: str, values: Mapping[str, object], previous: str, place: str = "") -> str:
    if name in BUILT_IN:
        return f"${name}"
    if name not in values:
        close = get_close_matches(name.lower(), [*values, *BUILT_IN], n=1)
        hint = f"did you mean ${close[0]}?" if close else "set it under [vars] in the settings"
        raise DaylakeError(f"{place}${name} is not a variable; {hint}")
    # In GROUP BY, ORDER BY and DISTINCT ON a bare integer would be a column's position.
    is_position = type(values[name]) is int and previous in ("by", ",", "on", "rollup", "cube", "sets")
    return f"({values[name]} + 0)" if is_position else _write_value(values[name])


def _write_value(value: object) -> str:
    """Return a literal that cannot be taken for a name, and cannot start or end a comment or a line."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_write_value, value))}]"
    if isinstance(value, str):
        pieces = enumerate(_BREAKS_COMMENT.split(value))
        return f"({' || '.join(f'chr({ord(one)})' if index % 2 else literal(one) for index, one in pieces)})"
    if isinstance(value, datetime):
        return f"{'timestamptz' if value.tzinfo else 'timestamp'} '{value}'"
    if value is None or isinstance(value, date):
        return literal(value)
    text = _write_fraction(Decimal(str(value))) if isinstance(value, float | Decimal) else str(value)
    return f"({text})" if text.startswith("-") else text


def _write_fraction(number: Decimal) -> str:
    """Return an exact decimal, or a double where the 38 digits of a decimal are too few."""
    text = f"{number:f}" if number.is_finite() and abs(number.adjusted()) < 38 else ""
    if not 0 < len(text) < 38:
        return f"cast('{float(number)}' as double)"
    return text if "." in text else f"{text}.0"

"""Binding parameters to a user's query and selecting from it, with no change to its text."""

import re
from collections.abc import Mapping

import sqlalchemy as sa

_QUOTED = r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`"""
_QUOTED_IN = {
    "postgresql": rf"\b[eE]'(?:\\.|''|[^'\\])*'|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)|{_QUOTED}",
    **dict.fromkeys(["mssql", "sqlite"], rf"\[[^\]]*\]|{_QUOTED}"),
    **dict.fromkeys(["mysql", "mariadb"], rf"""#[^\n]*|'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|{_QUOTED}"""),
}


def _blank_out(query: str, kind: str) -> str:
    """Return text of the same length, with spaces for comments and question marks for what is quoted."""

    def blank(found: re.Match[str]) -> str:
        return (" " if found[0][0] in "-/#" else "?") * len(found[0])

    return re.sub(_QUOTED_IN.get(kind, _QUOTED), blank, query, flags=re.DOTALL)


def can_wrap(query: str, kind: str) -> bool:
    """Return whether this kind of database takes the query, as it is written, inside `from (...)`."""
    code, nested = _blank_out(query, kind).lower().rstrip("; \t\r\n"), 1
    if ";" in code or not re.match(r"[\s(]*(select|with|values|table)\b", code):
        return False
    while nested:
        code, nested = re.subn(r"\([^()]*\)", " ", code)
    return kind != "mssql" or not re.search(r"^\s*with\b|\b(order\s+by|option|into|for\s+(xml|json))\b", code)


def compose(
    query: str, kind: str, columns: str, condition: str | None, parameters: Mapping[str, object]
) -> sa.TextClause:
    """Return the statement that selects `columns` from the query where `condition` holds.

    A colon is text, unless it stands before a name in `parameters`, outside quotes and comments.
    """
    if ending := re.search(r";[;\s]*$", _blank_out(query, kind)):
        query = query[: ending.start()]
    if columns != "*" or condition:
        query = f"select {columns} from ({query}\n) as extracted where {condition or '1 = 1'}"
    marks = re.finditer(r"(?<![:\w]):(\w+)", _blank_out(query, kind))
    names = {mark.start(): mark[1] for mark in marks if mark[1] in parameters}
    text = re.sub(":", lambda colon: ":" if colon.start() in names else r"\:", query)
    return sa.text(text).bindparams(**{name: parameters[name] for name in names.values()})

"""Binding parameters to a user's query and selecting from it, with no change to its text."""

import re
from collections.abc import Collection, Mapping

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


def narrow(query: str, kind: str, columns: str, condition: str | None) -> str:
    """Return the SQL that selects `columns` from the query where `condition` holds, with no semicolon."""
    if ending := re.search(r";[;\s]*$", _blank_out(query, kind)):
        query = query[: ending.start()]
    if columns == "*" and not condition:
        return query
    return f"select {columns} from ({query}\n) as extracted where {condition or '1 = 1'}"


def split_at_parameters(query: str, kind: str, names: Collection[str]) -> list[str]:
    """Return the query's text and the parameters that it names as `:name`, by turns.

    A colon is text inside quotes and comments, and before any other name.
    """
    pieces, done = [], 0
    for mark in re.finditer(r"(?<![:\w]):(\w+)", _blank_out(query, kind)):
        if mark[1] in names:
            pieces += [query[done : mark.start()], mark[1]]
            done = mark.end()
    return [*pieces, query[done:]]


def bind(query: str, kind: str, parameters: Mapping[str, object]) -> sa.TextClause:
    """Return the query as a statement with the values of the parameters that it names."""
    pieces = split_at_parameters(query, kind, parameters)
    text = "".join(f":{piece}" if at % 2 else piece.replace(":", r"\:") for at, piece in enumerate(pieces))
    return sa.text(text).bindparams(**{name: parameters[name] for name in pieces[1::2]})

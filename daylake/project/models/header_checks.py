"""The lines `-- check:` and `-- references:` of a model's header, as blocking audits."""

import re
from dataclasses import replace
from hashlib import blake2b

from daylake.errors import DaylakeError
from daylake.project.models.analyses import Analyses
from daylake.project.models.views import Read, see_through
from daylake.tables.declarations import Audit, Input, Table
from daylake.tables.headers import MODEL_WORDS, find_line, read_header
from daylake.tables.sql import identifier, render, select_nothing, split_tokens

_NAME = r'(\w+|"[^"]+")'


def add_header_checks(table: Table, sql: str, analyses: Analyses, read: Read) -> Table:
    """Return the table with the audits in the header of its `sql`. `read` gives other tables by name."""
    lines, audits = read_header(sql, MODEL_WORDS).lines, dict[str, Audit]()
    for word, text in [(one, text) for one in ("check", "references") for text in lines.get(one, ())]:
        try:
            audit = _check(table, text, analyses) if word == "check" else _refer(table, text, analyses, read)
        except DaylakeError as error:
            raise DaylakeError(f"line {find_line(sql, word, text)}, `-- {word}: {text}`: {error}") from None
        audits[audit.name] = audit
    # A table that the SQL reads by days is an input twice, so that a change on any of its days counts.
    referred = sorted({name for audit in audits.values() for name in audit.reads})
    inputs = (*table.inputs, *(one for one in map(Input.whole, referred) if one not in table.inputs))
    return replace(table, audits=tuple(audits.values()), inputs=inputs)


def _name(word: str, text: str) -> str:
    """Return a name that changes only with the line's meaning, and not with its place or its layout."""
    tokens = " ".join(split_tokens(text))
    words = "_".join(re.findall("[a-z0-9]+", tokens.lower()))[:40]
    return f"{word}_{words.rstrip('_')}_{blake2b(tokens.encode(), digest_size=4).hexdigest()}"


def _check(table: Table, text: str, analyses: Analyses) -> Audit:
    condition = render(text, {})
    if table.columns:
        trial = f"select {condition} from ({select_nothing(table)}) as staged where not ({condition})"
        if analyses.list_reads("", trial):
            raise DaylakeError("a check sees only its own row; use `-- references:` or an audit's file")
        if [column.type for column in analyses.describe_audit("", trial, {})] != ["boolean"]:
            raise DaylakeError("a check is one expression that is true or false, such as `price > 0`")
    query = f"select {table.day_sql} from staged where not ({condition})"
    return Audit(_name("check", text), f"`{text}`", query)


def _refer(table: Table, text: str, analyses: Analyses, read: Read) -> Audit:
    if not (found := re.fullmatch(rf"{_NAME}\s+(\w+\.\w+)\.{_NAME}", text)):
        raise DaylakeError("it is not of the form `-- references: COLUMN SCHEMA.TABLE.COLUMN`")
    own, name, theirs = found[1].strip('"'), found[2].lower(), found[3].strip('"')
    named = read([name] if name != table.name else [])
    own_rows, their_rows = (".".join(map(identifier, one.split("."))) for one in (table.name, name))
    query = f"""
        select {table.day_sql} from {own_rows} as own
        where own.{identifier(own)} is not null and not exists (
            select 1 from {their_rows} as other where other.{identifier(theirs)} = own.{identifier(own)}
        )
    """
    query, others = see_through(query, named, table.timezone, analyses, read)
    if all(one.columns for one in (table, *named.values())):
        for holder, column in ((table, own), (named.get(name, table), theirs)):
            if column.lower() not in map(str.lower, holder.column_names):
                raise DaylakeError(f"{holder.name} has no {column}, only {', '.join(holder.column_names)}")
        analyses.describe_audit("", query, {table.name: table, **others})
    description = f"Every {own} is in {name}.{theirs}."
    return Audit(_name("references", text), description, query, whole=True, reads=tuple(others))

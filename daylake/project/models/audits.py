"""A SQL file as an audit."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from daylake.errors import DaylakeError
from daylake.project.models.analyses import Analyses
from daylake.project.models.files import AUDITS, Broken
from daylake.tables.audits import FRESHNESS_CHECK, WINDOW_CHECK, list_audits
from daylake.tables.declarations import DAY_TYPES, Audit, Column, Table, schema_of
from daylake.tables.headers import read_header
from daylake.tables.sql import render

WORDS = ("table", "severity", "scope")


class AuditFile(NamedTuple):
    """An audit's query, and the tables that it names."""

    file: str
    sql: str
    reads: list[str]


def find_audited_table(name: str, audit: AuditFile) -> str:
    """Return the name of the table that an audit is for.

    That is the table in its header, or else the only one of its own schema that it reads, or else the only
    one that it reads at all.
    """
    named = read_header(audit.sql, WORDS).get("table")
    own = [table for table in audit.reads if schema_of(table) == schema_of(name)]
    found = [named.lower()] if named else own or audit.reads
    if len(found) != 1 or found[0] not in audit.reads:
        raise DaylakeError("name the table that it reads and audits in a line `-- table: schema.table`")
    return found[0]


def declare_audit(audit: AuditFile, table: Table, columns: Sequence[Column], analyses: Analyses) -> Audit:
    """Return the audit whose query has these columns. It has none until those of its tables are known."""
    header = read_header(audit.sql, WORDS)
    if (severity := (header.get("severity") or "error").lower()) not in ("error", "warn", "warning"):
        raise DaylakeError("its severity must be error or warn")
    has_day = any(column.name == table.day and column.type in DAY_TYPES for column in columns)
    day = replace(table, columns=tuple(columns)).day_sql if has_day else "cast(null as date)"
    if (scope := (header.get("scope") or "table").lower()) not in ("table", "batch"):
        raise DaylakeError("its scope must be table or batch")
    sql, others = audit.sql, tuple(other for other in audit.reads if other != table.name)
    if scope == "batch":
        if unread := set(others) - {source.table for source in table.inputs}:
            raise DaylakeError(
                f"with `scope: batch` it sees only what {table.name} reads, and not {min(unread)}"
            )
        sql, others = analyses.inline_views(sql, {table.name: "select * from staged"}), ()
    return Audit(
        Path(audit.file).stem.lower(),
        header.description or f"{audit.file} finds no row.",
        f"select {day} from ({render(sql, {})}) as found",
        severity == "error",
        whole=scope == "table",
        reads=others,
    )


def yield_check_names(table: Table, checks: Collection[str]) -> Table:
    """Return the table with a prefix on each audit whose name is taken by one of `checks` or by daylake."""
    taken = {WINDOW_CHECK, FRESHNESS_CHECK, *checks}
    audits = [replace(one, name=f"{AUDITS}_{one.name}") if one.name in taken else one for one in table.audits]
    return table if audits == list(table.audits) else replace(table, audits=tuple(audits))


def hold_back(name: str, broken: Broken, tables: Mapping[str, Table]) -> list[Table]:
    """Return the tables that a broken audit may be meant for, each with an audit that never passes.

    Where its text names a table that does not exist, or none, that may be any table of the schema.
    """
    text, own = (broken.audit or "").lower().replace('"', ""), schema_of(name)
    severities = re.findall(r"(?m)^[\s/*-]*severity\s*:\s*(\w*)", text)
    if severities and set(severities) <= {"warn", "warning"}:
        return []
    built = {table.name: table for table in tables.values() if table.is_built and not table.is_view}
    schemas = {table.schema for table in built.values()}
    named = re.findall(r"(?m)^[\s/*-]*table\s*:\s*(\w+)\.(\w+)", text)
    mentioned = named or [pair for pair in re.findall(r"(\w+)\.(\w+)", text) if pair[0] in schemas]
    meant = [pair for pair in mentioned if pair[0] == own] or mentioned or [(own, "")]
    unsure = {schema for schema, short in meant if f"{schema}.{short}" not in built}
    short = name.partition(".")[2].removeprefix(f"{AUDITS}_")
    held = []
    for table in built.values():
        if table.schema in unsure or tuple(table.name.split(".")) in meant:
            is_taken = any(other.name == short for other in list_audits(table))
            title = f"{AUDITS}_{short}" if is_taken else short
            audit = Audit(title, f"{broken.file} can run.", "", whole=True, fault=str(broken))
            held.append(replace(table, audits=(*table.audits, audit)))
    return held

"""Loading the output into Redshift through the Data API.

`COPY` would leave out the partition columns, which are in the paths and not in the files. So the rows
are read through an external schema on the Glue catalog.
"""

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from daylake import DaylakeError
from daylake.ingest import HiveTable
from daylake.services import Aws
from daylake.tables import identifier
from glue_flow.settings import GlueSettings

MAX_STATEMENTS, RETYPING_STATEMENTS = 40, 3
MAX_CONDITION_BYTES = 50_000
"""A statement may have 100 KB. With more changed partitions than fit, the whole table is replaced."""
NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
"""How the Glue catalog spells a partition key that is null."""

_TYPES = {
    "string": "varchar(65535)",
    "double": "double precision",
    "float": "real",
    "tinyint": "smallint",
    "binary": "varbyte(1024000)",
}


@dataclass(frozen=True)
class Loaded:
    """What the last load put in Redshift."""

    KIND: ClassVar[str] = "redshift"
    identity: str
    partitions: dict[str, str]
    """A digest of each one's files."""
    types: dict[str, str] = field(default_factory=dict)
    """Those of the columns, as they were loaded."""


class RedshiftLoad:
    """Brings the table in Redshift in line with what a crawl has found."""

    def __init__(self, table: HiveTable, options: GlueSettings, aws: Aws) -> None:
        self.catalog, self.options, self.aws = table.read_catalog(), options, aws
        self.target = options.redshift
        self.table = ".".join(map(identifier, self.target.table.lower().split(".")))
        self.external_schema = f"glue_{options.database}".lower()
        self.columns = _convert_types(self.catalog.columns | dict(self.catalog.keys), self.catalog.location)

    def run(self) -> int:
        """Replace the partitions whose files have changed since the last load, and return their number."""
        catalog, columns, store = self.catalog, self.columns, self.aws.store
        loaded = store.read_state(Loaded, "logs")
        if not catalog.files and not loaded:
            return 0
        identity = repr([self.target, catalog.location, dict(catalog.keys)])
        held, types = self._read_columns(), loaded.types if loaded else {}
        retyped = [
            name
            for name in held
            if name in columns and _is_retyped(columns[name], types.get(name), held[name])
        ]
        now = {
            folder: hashlib.sha256(repr(files).encode()).hexdigest()[:16]
            for folder, files in catalog.partitions.items()
        }
        before = (
            loaded.partitions if loaded and held and loaded.identity == identity and not retyped else None
        )
        changed = sorted(
            now if before is None else {f for f in now.keys() | before.keys() if now.get(f) != before.get(f)}
        )
        if not changed:
            return 0
        self._ensure_external_schema()
        self._add_columns(held)
        statements = self._write_retyping(retyped) + self._write_replacement(
            None if before is None else changed
        )
        if retyped:
            # Retyping empties a column, so whatever happens now, the next load is of every partition.
            store.write_state("logs", Loaded("", {}, types))
        while len(statements) > MAX_STATEMENTS:
            self._execute(statements[:RETYPING_STATEMENTS])
            del statements[:RETYPING_STATEMENTS]
        # The files are part of the work, so a load from before a crash is not taken for this one.
        self._execute(statements, repr(now))
        store.write_state("logs", Loaded(identity, now, types | columns))
        return len(changed)

    def _execute(self, sqls: Sequence[str], work: str = "") -> Any:
        target = self.target
        place = {"WorkgroupName": target.workgroup, "ClusterIdentifier": target.cluster}
        place |= {"Database": target.database, "SecretArn": target.secret_arn}
        given = {name: value for name, value in place.items() if value}
        return self.aws.run_sql(
            f"the Redshift load of {target.table}", given, sqls, repr([target, sqls]) + work
        )

    def _read_columns(self) -> dict[str, int | None]:
        """Return the table's columns, each with its scale if it is an exact number."""
        schema, name = map(_text, self.target.table.lower().split("."))
        query = (
            "select cast(column_name as varchar), cast(numeric_scale as varchar) "
            f"from information_schema.columns where table_schema = {schema} and table_name = {name}"
        )
        return {column: int(scale) if scale else None for column, scale in self._execute([query]).read_rows()}

    def _ensure_external_schema(self) -> None:
        """Create the external schema on the Glue catalog, unless it exists.

        It is looked up first, since `if not exists` needs the right to create schemas even when there is one.
        """
        name = self.external_schema
        query = f"select cast(nspname as varchar) from pg_namespace where nspname = {_text(name)}"
        if not self._execute([query]).read_rows():
            role = "default" if self.target.role == "default" else _text(self.target.role)
            source = f"data catalog database {_text(str(self.options.database))} iam_role {role}"
            self._execute([f"create external schema if not exists {identifier(name)} from {source}"])

    def _add_columns(self, held: Collection[str]) -> None:
        new = [f"{identifier(name)} {kind}" for name, kind in self.columns.items() if name not in held]
        creation = [f"create table {self.table} ({', '.join(new)})"]
        statements = [f"alter table {self.table} add column {text}" for text in new] if held else creation
        for start in range(0, len(statements), MAX_STATEMENTS):
            self._execute(statements[start : start + MAX_STATEMENTS])

    def _write_retyping(self, names: Sequence[str]) -> list[str]:
        """Return the statements that give these columns their new types.

        Redshift alters only a varchar's length in place, so each column is replaced by an empty one.
        """
        return [
            f"alter table {self.table} {change}"
            for name in names
            for change in (
                f"add column daylake_retyped {self.columns[name]}",
                f"drop column {identifier(name)}",
                f"rename column daylake_retyped to {identifier(name)}",
            )
        ]

    def _write_replacement(self, folders: Sequence[str] | None) -> list[str]:
        """Return the transaction that replaces these partitions, or all."""
        catalog, columns, source = self.catalog, self.columns, self.options.table
        if self.options.crawler:
            source = self.aws.open_database(str(self.options.database)).find_table(catalog.location, source)
        condition = "true" if folders is None else " or ".join(f"({self._match(one)})" for one in folders)
        condition = condition if len(condition.encode()) <= MAX_CONDITION_BYTES else "true"
        values = [_read_key(c, kind) if c in catalog.keys else identifier(c) for c, kind in columns.items()]
        insert = (
            f"insert into {self.table} ({', '.join(map(identifier, columns))}) select {', '.join(values)} "
            f"from {identifier(self.external_schema)}.{identifier(source)} where {condition}"
        )
        return [f"delete from {self.table} where {condition}", *([insert] if catalog.files else [])]

    def _match(self, folder: str) -> str:
        """Return the condition that a row is in this partition."""
        tests = []
        for key, value in self.catalog.read_keys(folder).items():
            test = "is null" if value == NO_VALUE else f"= cast({_text(value)} as {self.columns[key]})"
            tests.append(f"{_read_key(key, self.columns[key])} {test}")
        return " and ".join(tests) or "true"


def _text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"


def _read_key(name: str, kind: str) -> str:
    """Return the SQL that reads a partition key with its type. A crawler declares every key as text."""
    if kind == "boolean":
        # Redshift casts neither way between boolean and text, but a literal takes the type of either.
        key = identifier(name)
        return f"(case when {key} = 'true' then true when {key} = 'false' then false end)"
    return f"cast(nullif(cast({identifier(name)} as varchar), '{NO_VALUE}') as {kind})"


def _is_retyped(wanted: str, loaded: str | None, held_scale: int | None) -> bool:
    """Return whether a column in Redshift must be given the wanted type.

    A column that the user made keeps its type, unless our type has changed or theirs would round our values.
    """
    if loaded not in (None, wanted):
        return True
    decimal = re.fullmatch(r"decimal\(\d+,(\d+)\)", wanted)
    return decimal is not None and held_scale is not None and held_scale < int(decimal[1])


def _convert_types(columns: Mapping[str, str], location: str) -> dict[str, str]:
    if nested := [name for name, kind in columns.items() if kind.endswith(">")]:
        raise DaylakeError(
            f"The column {nested[0]} of {location} is {columns[nested[0]]}, which cannot be "
            "loaded into Redshift. Flatten it in the job."
        )
    return {name.lower(): _TYPES.get(kind, kind) for name, kind in columns.items()}

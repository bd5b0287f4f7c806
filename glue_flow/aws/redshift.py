"""Loading the output into Redshift through the Data API.

`COPY` would leave out the partition columns, which are in the paths and not in the files. So the rows
are read through an external schema on the Glue catalog.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from daylake import aws
from daylake.home import write_atomically
from daylake.remote import RemoteJob, State, Waiter
from daylake.sql import identifier
from glue_flow.catalog import Catalog
from glue_flow.columns import NO_VALUE, read_folder
from glue_flow.settings import GlueSettings, RedshiftSettings

MOST_STATEMENTS = 40
MOST_CONDITION_BYTES = 50_000
"""A statement may have 100 KB. With more changed partitions than fit, the whole table is replaced."""

_TYPES = {"string": "varchar(65535)", "double": "double precision", "float": "real", "tinyint": "smallint"}


class Statements(RemoteJob):
    """They run as one transaction."""

    def __init__(self, options: RedshiftSettings, sqls: Sequence[str]) -> None:
        self.title, self.work, self.sqls = (
            f"the Redshift load of {options.table}",
            repr([options, sqls]),
            sqls,
        )
        self.client = aws.connect("redshift-data", retries=0)
        self.id: str = ""
        target = {"WorkgroupName": options.workgroup, "ClusterIdentifier": options.cluster}
        target |= {"Database": options.database, "SecretArn": options.secret_arn}
        self.target = {name: value for name, value in target.items() if value}

    def start(self, token: str) -> str:
        with aws.explain(f"start {self.title}", waiting=True):
            if len(self.sqls) == 1:
                self.id = self.client.execute_statement(Sql=self.sqls[0], ClientToken=token, **self.target)[
                    "Id"
                ]
            else:
                self.id = self.client.batch_execute_statement(
                    Sqls=self.sqls, ClientToken=token, **self.target
                )["Id"]
        return str(self.id)

    def poll(self, run: str) -> State:
        with aws.explain(f"read {self.title}", waiting=True):
            found = self.client.describe_statement(Id=run)
        label = found["Status"]
        if label in ("SUBMITTED", "PICKED", "STARTED"):
            return State("running", label)
        return State("succeeded" if label == "FINISHED" else "failed", label, found.get("Error", ""))

    def stop(self, run: str) -> None:
        # A statement that has just ended cannot be cancelled.
        with (
            aws.explain(f"stop {self.title}", waiting=True),
            suppress(self.client.exceptions.ValidationException),
        ):
            self.client.cancel_statement(Id=run)

    def read_names(self) -> set[str]:
        with aws.explain(f"read {self.title}"):
            pages = aws.connect("redshift-data").get_paginator("get_statement_result").paginate(Id=self.id)
            return {record[0]["stringValue"] for page in pages for record in page["Records"]}


def _text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"


def _condition(folders: Sequence[str], types: Mapping[str, str]) -> str:
    def test(key: str, value: str) -> str:
        column = _read_key(key, types[key])
        return (
            f"{column} is null" if value == NO_VALUE else f"{column} = cast({_text(value)} as {types[key]})"
        )

    tests = (
        " and ".join(test(*pair) for pair in read_folder(folder).items()) or "true" for folder in folders
    )
    return " or ".join(f"({one})" for one in tests)


def _read_key(name: str, kind: str) -> str:
    """A crawler declares every partition key as text."""
    return f"cast(nullif(cast({identifier(name)} as varchar), '{NO_VALUE}') as {kind})"


def load(catalog: Catalog, options: GlueSettings, waiter: Waiter, state_file: Path) -> int:
    """Replace the partitions whose files have changed since the last load, and return their number."""
    target, database = options.redshift, str(options.database)
    columns = {
        name.lower(): _TYPES.get(kind, kind) for name, kind in (catalog.columns | dict(catalog.keys)).items()
    }
    if not catalog.files and not state_file.exists():
        return 0
    schema, name = target.table.lower().split(".")
    table, external = f"{identifier(schema)}.{identifier(name)}", identifier(f"glue_{database}".lower())
    where = f"table_schema = {_text(schema)} and table_name = {_text(name)}"
    asking = Statements(
        target, [f"select cast(column_name as varchar) from information_schema.columns where {where}"]
    )
    waiter.run(asking)
    held = asking.read_names()

    identity = repr([target, catalog.location, dict(catalog.keys)])
    now = {
        folder: hashlib.sha256(repr(files).encode()).hexdigest()[:16]
        for folder, files in catalog.partitions.items()
    }
    loaded = json.loads(state_file.read_text()) if state_file.exists() and held else {}
    before = loaded["partitions"] if loaded.get("identity") == identity else None
    changed = sorted(
        now if before is None else {f for f in now.keys() | before.keys() if now.get(f) != before.get(f)}
    )
    if not changed:
        return 0

    role = "default" if target.role == "default" else _text(target.role)
    waiter.run(
        Statements(
            target,
            [
                f"create external schema if not exists {external} from data "
                f"catalog database {_text(database)} iam_role {role}"
            ],
        )
    )
    declared = {column: f"{identifier(column)} {kind}" for column, kind in columns.items()}
    changes = [
        f"alter table {table} add column {text}" for column, text in declared.items() if column not in held
    ]
    changes = changes if held else [f"create table {table} ({', '.join(declared.values())})"]
    for start in range(0, len(changes), MOST_STATEMENTS):
        waiter.run(Statements(target, changes[start : start + MOST_STATEMENTS]))

    condition = "true" if before is None else _condition(changed, columns)
    condition = condition if len(condition.encode()) <= MOST_CONDITION_BYTES else "true"
    values = [_read_key(c, kind) if c in catalog.keys else identifier(c) for c, kind in columns.items()]
    insert = (
        f"insert into {table} ({', '.join(map(identifier, columns))}) "
        f"select {', '.join(values)} from {external}.{identifier(options.table)} where {condition}"
    )
    # The files are part of the work, so a load from before a crash is not taken for this one.
    job = Statements(target, [f"delete from {table} where {condition}", *([insert] if catalog.files else [])])
    job.work += repr(now)
    waiter.run(job)
    write_atomically(state_file, json.dumps({"identity": identity, "partitions": now}).encode())
    return len(changed)

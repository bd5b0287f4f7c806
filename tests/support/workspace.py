"""A user's folder, with the command line run in it."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from unittest import mock

from daylake.cli import main
from daylake.engines.duckdb import DuckDBEngine
from daylake.project.applying import apply
from daylake.project.loading import load_project
from daylake.project.plans import Plan, Selection, plan
from daylake.tables.days import Window
from ikyu_etl.generator import Site
from ikyu_etl.sample import locate

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"
BIN = Path(sys.executable).parent
PATIENCE = 900
"""The seconds that a test waits for anything. It guards against a hang, so a busy machine must not reach it."""
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


@dataclass
class Result:
    code: int
    out: str
    err: str


def days(first, last=None):
    return Window(date.fromisoformat(str(first)), date.fromisoformat(str(last or first)))


class Workspace(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)
        self.home = self.folder / ".daylake"

    def __enter__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        self.enter_context(contextlib.chdir(self.folder))
        self.enter_context(mock.patch.dict(os.environ, DAYLAKE_AUTOMATION="off"))
        return self

    def set(self, **settings):
        for name, value in settings.items():
            os.environ[f"DAYLAKE_{name.upper()}"] = str(value)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def call(self, *arguments):
        out, err, code = io.StringIO(), io.StringIO(), 0
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            mock.patch.object(sys, "argv", ["daylake", *map(str, arguments)]),
        ):
            try:
                main.main()
            except SystemExit as stop:
                code = stop.code or 0
        return Result(code, out.getvalue(), err.getvalue())

    def ok(self, *arguments):
        result = self.call(*arguments)
        assert result.code == 0, result.err
        return result

    def fails(self, *arguments):
        """The error lines of a command that must fail."""
        result = self.call(*arguments)
        assert result.code != 0, result.out
        return "\n".join(line for line in result.err.splitlines() if line.startswith("Error"))

    def spawn(self, program, *arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([BIN / program, *map(str, arguments)], **(pipes | options))

    def execute(self, program, *arguments, **options):
        process = self.spawn(program, *arguments, **options)
        output = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == 0, output
        return output

    def rows(self, sql):
        return [tuple(row.values()) for row in json.loads(self.ok("query", sql, "--format", "json").out)]

    def one(self, sql):
        ((value,),) = self.rows(sql)
        return value

    @property
    def project(self):
        return load_project()

    def snapshot(self, table):
        return self.project.graph.read().snapshot(table)

    def list_tables(self, *schemas):
        """Those that users query, which the landed ones are not."""
        tables = self.project.graph.tables.values()
        return [table.name for table in tables if table.schema in schemas and ".landed" not in table.name]

    def dump(self, name):
        return {table: self.rows(f"from {table} order by all") for table in self.list_tables(name)}

    def versions(self, name):
        snapshots = map(self.project.graph.read().snapshot, self.list_tables(name))
        return {found.table.name: found.delta and found.delta.version() for found in snapshots}

    def apply(self, *names, **selection):
        """The events of a run."""
        return list(apply(project := self.project, plan(project, Selection(names, **selection))))

    def build(self, name, window=None):
        """Run one pipeline, without what it needs or what reads it. Return what went wrong."""
        planned = plan(project := self.project, Selection((name,), window))
        own = {table: goal for table, goal in planned.tables.items() if goal.is_asked}
        sources = tuple(source for source in planned.sources if source in own)
        exports = tuple(export for export in planned.exports if export.startswith(f"{name}."))
        events = apply(project, Plan(sources, planned.steps, own, exports, window))
        return [str(error) for event in events for error in event.errors]

    def land(self, landed, columns):
        """Ingest one source. Return what was refused, and the landed rows."""
        (event,) = apply(self.project, Plan((landed,)))
        with DuckDBEngine.connect({"landed": self.snapshot(landed).files()}, 200) as connection:
            return [*map(str, event.errors)], connection.execute(
                f"select {columns} from landed order by all"
            ).fetchall()

    def digest(self, *names):
        """Each table's row count and a checksum of its rows, for comparing large tables."""
        return {
            table: self.rows(f"select count(*), sum(md5_number_lower(t::varchar))::varchar from {table} as t")
            for table in self.list_tables(*names)
        }

    def use_sample_site(self):
        """The sample as a user's own data, so that several homes can share it and its key."""
        Site().write(self.folder / "site")
        database, logs = locate(self.folder / "site")
        self.set(ikyu__database=database, ikyu__logs=logs, ikyu__masking_key="one key for every home")

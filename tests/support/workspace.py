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

from daylake import cli
from daylake.build import Build
from daylake.days import Window
from daylake.planner import widen
from daylake.project import Project
from daylake.query import connect
from ikyu_etl.generator import Site
from ikyu_etl.sample import locate

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared" / "data"
BIN = Path(sys.executable).parent
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "DAGSTER_DISABLE_TELEMETRY": "1",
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
                cli.main()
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
        output = process.communicate(timeout=300)[0]
        assert process.returncode == 0, output
        return output

    def rows(self, sql):
        return [tuple(row.values()) for row in json.loads(self.ok("query", sql, "--format", "json").out)]

    def one(self, sql):
        ((value,),) = self.rows(sql)
        return value

    def pipeline(self, name):
        return Project.load().pipelines[name]

    def dump(self, name):
        return {t.name: self.rows(f"from {t.name} order by all") for t in self.pipeline(name).tables}

    def versions(self, name):
        pipeline = self.pipeline(name)
        snapshots = [pipeline.store.snapshot(table) for table in pipeline.tables]
        return {found.table.name: found.delta and found.delta.version() for found in snapshots}

    def build(self, name, window=None):
        """What a run does to the tables, without Dagster's bookkeeping, for tests that need many runs."""
        pipeline = self.pipeline(name)
        build = Build(pipeline)
        build.intake.land(pipeline.built, window)
        calendar = pipeline.calendar()
        for asked in [window] if window else pipeline.find_outstanding().clear:
            scopes = widen(
                pipeline.built, asked & calendar.partitions, calendar, force=pipeline.built if window else ()
            )
            for table in pipeline.built:
                build.build(table, scopes[table], calendar)
        return build.intake.list_problems()

    def build_table(self, name, table):
        pipeline = self.pipeline(name)
        calendar = pipeline.calendar()
        Build(pipeline).build(table, widen([table], calendar.data, calendar, force=[table])[table], calendar)

    def land(self, name, reader, columns):
        """Land the source of the table `reader`. Return what was refused, and the landed rows."""
        pipeline = self.pipeline(name)
        (table,) = [table for table in pipeline.built if table.name == reader]
        (landing,) = Build(pipeline).intake.land([table], None)
        with connect({"landed": pipeline.rows(table.inputs[0].table)}, 200) as connection:
            return landing.problems, connection.execute(
                f"select {columns} from landed order by all"
            ).fetchall()

    def digest(self, *names):
        """Each table's row count and a checksum of its rows, for comparing large tables."""
        tables = [table.name for name in names for table in self.pipeline(name).tables]
        return {
            table: self.rows(f"select count(*), sum(md5_number_lower(t::varchar))::varchar from {table} as t")
            for table in tables
        }

    def use_sample_site(self):
        """The sample as a user's own data, so that several homes can share it and its key."""
        Site().write(self.folder / "site")
        database, logs = locate(self.folder / "site")
        self.set(ikyu__database=database, ikyu__logs=logs, ikyu__masking_key="one key for every home")

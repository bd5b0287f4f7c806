"""Calling the `dbt` program, with a profile and a database of daylake's own."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from daylake.engines.duckdb import select_rows
from daylake.errors import DaylakeError
from daylake.settings.services import DbtSettings
from daylake.storage.folders import fetch_files
from daylake.tables.declarations import TableFiles
from daylake.tables.sql import identifier, literal, restore_types

_PART = r'(?:"[^"]+"|\w+)'


@dataclass
class Outcome:
    """What one call of dbt has logged."""

    error: str = ""
    failed: dict[str, str] = field(default_factory=dict)
    """By node, why it failed."""
    queries: dict[str, list[str]] = field(default_factory=dict)
    """By node, what its macros asked the database."""


@dataclass(frozen=True)
class Dbt:
    """The dbt program for one project. All that it writes goes into `folder`."""

    options: DbtSettings
    folder: Path

    @property
    def database(self) -> Path:
        """The DuckDB file in which dbt works."""
        return self.folder / f"{self.options.database}.duckdb"

    def show(self, tables: Mapping[str, TableFiles], readable: Iterable[Path] = ()) -> None:
        """Give dbt a new database with these tables, from which it can read only them and `readable`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        for path in self.folder.glob("*.duckdb*"):
            path.unlink()
        statements, paths = ["set global timezone = 'UTC'"], [*map(str, readable)]
        # A view is bound when it is made, so the tables come first.
        for name, files in sorted(tables.items(), key=lambda pair: pair[1].table.is_view):
            schema, short = map(identifier, name.split("."))
            rows = restore_types(files.table, f"({select_rows(files)})")
            statements += [
                f"create schema if not exists {schema}",
                f"create or replace view {schema}.{short} as {rows}",
            ]
            paths += fetch_files(files)
        statements.append(f"set allowed_paths = [{', '.join(map(literal, paths))}]")
        statements.append("set enable_external_access = false")
        (self.folder / "lake.sql").write_text(";\n".join(statements), "utf-8")
        shutil.copyfile(Path(__file__).with_name("plugin.py.txt"), self.folder / "daylake_plugin.py")
        output: dict[str, object] = {
            "type": "duckdb",
            "path": str(self.database),
            "schema": self.options.schema_name,
            "threads": 1,
        }
        output |= {"module_paths": [str(self.folder)], "plugins": [{"module": "daylake_plugin"}]}
        profile = {"target": self.options.target, "outputs": {self.options.target: output}}
        (self.folder / "profiles.yml").write_text(json.dumps({"daylake": profile}))

    def call(self, *words: str) -> Outcome:
        """Run one command of dbt. Raise only if the program cannot be started."""
        options, folder = self.options, str(self.folder)
        if not (program := shutil.which(options.program or "dbt")):
            raise DaylakeError("dbt was not found. Run `pip install dbt-duckdb`, or set dbt.program")
        flags = {
            **{"project-dir": options.project, "profiles-dir": folder, "profile": "daylake"},
            **{"target": options.target, "target-path": f"{folder}/target", "log-path": folder},
            **{"log-format": "json", "log-level": "debug", "log-level-file": "none"},
            "vars": json.dumps(options.vars, default=float),
        }
        command = [
            program,
            *words,
            "--no-send-anonymous-usage-stats",
            "--no-version-check",
            "--no-use-colors",
        ]
        command += [f"--{name}={value}" for name, value in flags.items()]
        # dbt's own options could defer to a warehouse, or write into the project.
        own = re.compile(r"DBT_(DEFER|STATE|FAVOR|ARTIFACT|STORE|QUIET|WRITE|EMPTY|SAMPLE|RESOURCE|EXCLUDE)")
        variables = {name: value for name, value in os.environ.items() if not own.match(name)}
        variables |= {"DO_NOT_TRACK": "1", "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "", "TZ": "UTC"}
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, encoding="utf-8")
        outcome, errors = Outcome(), list[str]()
        for line in done.stdout.splitlines():
            with suppress(ValueError, LookupError, TypeError):
                event = json.loads(line)
                info, node = event["info"], event["data"].get("node_info", {}).get("unique_id")
                if info["level"] == "error" and info["name"] != "MainStackTrace":
                    errors.append(info["msg"])
                if node and info["name"] == "GenericExceptionOnRun":
                    outcome.failed[node] = _shorten(event["data"]["exc"])
                if (
                    node
                    and info["name"] == "NodeFinished"
                    and event["data"]["run_result"]["status"] == "error"
                ):
                    outcome.failed[node] = _shorten(event["data"]["run_result"]["message"])
                if node and info["name"] == "SQLQuery":
                    outcome.queries.setdefault(node, []).append(event["data"]["sql"])
        if done.returncode:
            said = " ".join(errors) or done.stderr[-500:] or done.stdout[-500:]
            outcome.error = _shorten(said)
        return outcome

    def drop_database(self, sql: str) -> str:
        """Return compiled SQL that names tables by their schema alone, as the lake does. Strings stay."""
        prefix = rf'"?\b{self.options.database}\b"?\.(?={_PART}\.{_PART})'
        return re.sub(rf"('(?:[^']|'')*')|{prefix}|({_PART})", lambda found: found[1] or found[2] or "", sql)

    def read(self, artifact: str) -> Any:
        """Return one of the JSON files that the last command wrote."""
        return json.loads((self.folder / "target" / f"{artifact}.json").read_bytes())


def _shorten(message: str) -> str:
    return " ".join(message.removeprefix("Encountered an error:").split())[:1000] or "dbt failed"

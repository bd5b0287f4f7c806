"""dbt's manifest as the few facts that daylake needs of each seed, model and test."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from daylake.errors import DaylakeError
from daylake.settings.services import DbtSettings
from daylake.tables.declarations import Column

Kind = Literal["seed", "table", "view", "ephemeral", "test", "refused"]
_KINDS: dict[str, Kind] = {
    **{"table": "table", "incremental": "table", "view": "view"},
    **{"ephemeral": "ephemeral", "seed": "seed", "test": "test"},
}
_SUFFIXES = (".sql", ".yml", ".yaml", ".csv", ".md", ".py", ".jinja", ".dbtignore")
_ENV_VAR = re.compile(rb"""env_var\(\s*['"](\w+)""")


@dataclass
class Node:
    """A seed, model or test of the project, with what compiling it has given."""

    name: str
    """`schema.table`. A test has its name there."""
    kind: Kind
    file: str
    selector: str
    parents: list[str]
    """The names of the nodes and sources that it refers to."""
    description: str = ""
    notes: dict[str, str] = field(default_factory=dict)
    """The descriptions of its columns."""
    config: dict[str, Any] = field(default_factory=dict)
    peeks: bool = False
    """Whether its macros ask dbt which tables exist, which shows in no query."""
    reads_clock: bool = False
    sql: str = ""
    error: str = ""
    looks: dict[str, bool] = field(default_factory=dict)
    """The tables that its macros looked at, each with whether they read its rows or only its columns."""
    is_daily: bool = False
    seen: str = ""
    """Stands for the state of those tables when it was compiled. For a seed, for its file and settings."""
    columns: tuple[Column, ...] = ()
    """Those of a seed."""
    day: str | None = None


def fingerprint_project(options: DbtSettings, home: Path) -> str:
    """Return text that changes with the project's files, the variables that they name, and the settings."""
    found = hashlib.blake2b(options.model_dump_json(exclude={"project", "program"}).encode())
    root = Path(options.project or "")
    if not (root / "dbt_project.yml").is_file():
        raise DaylakeError(f"The setting dbt.project is {root}, which has no dbt_project.yml.")
    for path in _walk(root, {home, root.resolve() / "target", root.resolve() / "logs"}):
        content = path.read_bytes()
        values = [os.environ.get(name.decode()) for name in _ENV_VAR.findall(content)]
        found.update(repr([os.path.relpath(path, root), len(content), values]).encode() + content)
    return found.hexdigest()[:24]


def _walk(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield the files of a dbt project, visiting each folder once and no virtual environment.

    A package may be a link to a folder that holds the project itself, or to a Python environment.
    """
    if (real := folder.resolve()) not in seen and not (folder / "pyvenv.cfg").exists():
        seen.add(real)
        for path in sorted(folder.iterdir()):
            if path.is_dir():
                yield from () if path.name.startswith(".") else _walk(path, seen)
            elif path.name.lower().endswith(_SUFFIXES) and path.is_file():
                yield path


def read_nodes(manifest: Mapping[str, Any]) -> dict[str, Node]:
    """Return the enabled nodes by their ids."""
    enabled = {id: one for id, one in manifest["nodes"].items() if one["config"]["enabled"]}
    nodes = {id: one for id, one in enabled.items() if one["resource_type"] != "analysis"}
    names = {id: f"{one['schema']}.{one['identifier']}".lower() for id, one in manifest["sources"].items()}
    for id, one in nodes.items():
        is_test = one["resource_type"] == "test"
        names[id] = id if is_test else f"{one['schema']}.{one['alias']}".lower()
    own = {macro["name"] for macro in manifest["macros"].values() if not _is_dbts(macro)}
    found = {}
    for id, one in nodes.items():
        config, code = one["config"], _gather_code(one, manifest["macros"])
        refusal = _find_refusal(one, own, manifest["sources"])
        found[id] = Node(
            one["name"] if one["resource_type"] == "test" else names[id],
            "refused" if refusal else _KINDS[config["materialized"]],
            f"{one['package_name']}/{one['original_file_path']}",
            "fqn:" + ".".join(one["fqn"]),
            sorted({names[parent] for parent in one["depends_on"].get("nodes", ()) if parent in names}),
            one["description"],
            {name.lower(): column["description"] for name, column in one["columns"].items()},
            {
                name: config[name]
                for name in ("severity", "fail_calc", "warn_if", "error_if")
                if name in config
            },
            bool(re.search(r"get_relation|load_(cached_)?relation|list_relations", code)),
            bool(re.search(r"run_started_at|invocation_id|\.(utc)?now\(|\.today\(", code)),
            error=refusal,
        )
        if found[id].kind == "seed":
            path = Path(one["root_path"], one["original_file_path"])
            found[id].config = {"path": str(path)}
            found[id].seen = hashlib.sha256(repr(config).encode() + path.read_bytes()).hexdigest()[:24]
    return found


def _is_dbts(macro: Mapping[str, Any]) -> bool:
    return macro["package_name"] in ("dbt", "dbt_duckdb")


def _gather_code(node: Mapping[str, Any], macros: Mapping[str, Any]) -> str:
    """Return the node's text, with that of all the macros that it may call, but for dbt's own."""
    due, texts = list(node["depends_on"]["macros"]), {"": node["raw_code"]}
    while due:
        if (id := due.pop()) not in texts and id in macros:
            texts[id] = "" if _is_dbts(macros[id]) else macros[id]["macro_sql"]
            due += macros[id]["depends_on"]["macros"]
    return "\n".join(texts.values())


def _find_refusal(node: Mapping[str, Any], macros: set[str], sources: Mapping[str, Any]) -> str:
    """Return why daylake cannot honour the node, if it cannot."""
    config, kind = node["config"], node["config"]["materialized"]
    read = [sources[id] for id in node["depends_on"].get("nodes", ()) if id in sources]
    is_custom = (
        kind not in _KINDS or {f"materialization_{kind}_{one}" for one in ("default", "duckdb")} & macros
    )
    causes = {
        "it is a hook, which daylake does not run": node["resource_type"] == "operation",
        "it is a snapshot; declare its source with history=True instead": node["resource_type"] == "snapshot",
        "it is a Python model; write it as a pandas table instead": node.get("language") == "python",
        f"it has the materialization {kind}, which daylake cannot follow": is_custom,
        "it has hooks, which daylake does not run": config.get("pre-hook") or config.get("post-hook"),
        "it has a sql_header, which daylake does not run": config.get("sql_header"),
        "it reads an external_location; declare those files with daylake.file_source instead": any(
            "external_location" in {**one["source_meta"], **one["meta"], **one["config"]} for one in read
        ),
    }
    return next((cause for cause, holds in causes.items() if holds), "")

"""Having dbt parse, seed and compile whatever has changed, while it sees the lake's present tables."""

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from daylake.engines.duckdb import open_duckdb
from daylake.errors import DaylakeError
from daylake.project.dbt.compiled import QUERIES, SEEDS, Compiled
from daylake.project.dbt.manifest import Node, read_nodes
from daylake.project.dbt.program import Dbt
from daylake.project.models.columns import DAY_NAMES
from daylake.project.pipelines import Setup
from daylake.storage.transaction import select_typed
from daylake.tables.declarations import Table, TableFiles, schema_of
from daylake.tables.sql import identifier, literal, render
from daylake.transform.graph import LakeState

MAX_ROUNDS = 20
_CLOCK = re.compile(r"current_(date|time)|get_current|\b(now|today)\s*\(|localtime")
Resolve = Callable[[Compiled], tuple[LakeState, Mapping[str, Table]]]
"""Resolves the project anew from what is compiled, and returns its state and its views."""

log = logging.getLogger(__name__)


def open_dbt(setup: Setup) -> Dbt:
    """Return the program for this project."""
    return Dbt(setup.settings.dbt, setup.store.root / "staging" / "dbt")


def refresh(setup: Setup, fingerprint: str, resolve: Resolve) -> Compiled:
    """Bring what is compiled in line with the project's files and the lake's tables, and return it."""
    with setup.store.lock("dbt"):
        if (compiled := Compiled.load(setup.store)).fingerprint != fingerprint:
            (compiled := _parse(setup, compiled, fingerprint)).save(setup.store)
        _compile_outdated(setup, compiled, resolve)
    return compiled


def _parse(setup: Setup, old: Compiled, fingerprint: str) -> Compiled:
    """Return the project's nodes, with its seeds loaded. Earlier SQL stands in until each is compiled."""
    dbt = open_dbt(setup)
    log.info("dbt: reading the project")
    try:
        dbt.show({})
        if error := dbt.call("parse").error:
            raise DaylakeError(error)
    except DaylakeError as failure:
        # With no fingerprint it is tried again, since the cause may lie outside the project.
        return Compiled("", str(failure), old.nodes)
    nodes, due = read_nodes(manifest := dbt.read("manifest")), dict[str, Node]()
    for id, node in nodes.items():
        was = old.nodes.get(id)
        if node.kind == "seed" and was and was.seen == node.seen and was.columns:
            node.columns, node.day = was.columns, was.day
        elif node.kind == "seed":
            due[id] = node
        elif was and node.kind == was.kind:
            node.sql, node.looks = was.sql, was.looks
    if due:
        _load_seeds(setup, dbt, due)
    used = {f"{SEEDS}/{node.seen}.parquet" for node in nodes.values()}
    setup.store.folder.delete([name for name in setup.store.folder.scan(SEEDS) if name not in used])
    tests = {}
    for id, test in manifest.get("unit_tests", {}).items():
        model = nodes[test["depends_on"]["nodes"][0]].name
        tests[id] = [test["original_file_path"], test["name"], model, schema_of(model)]
    return Compiled(fingerprint, "", nodes, tests)


def _load_seeds(setup: Setup, dbt: Dbt, seeds: Mapping[str, Node]) -> None:
    """Have dbt load the seeds, so that they get its types, and keep each as a Parquet file."""
    dbt.show({}, [Path(node.config["path"]) for node in seeds.values()])
    (dbt.folder / "target" / "run_results.json").unlink(missing_ok=True)
    failure = dbt.call("seed", "--select", *(node.selector for node in seeds.values())).error
    try:
        results = {one["unique_id"]: one for one in dbt.read("run_results")["results"]}
    except FileNotFoundError:
        results = {}
    with open_duckdb(setup.settings.memory_mb, dbt.folder / "spill") as engine:
        for id, node in seeds.items():
            try:
                if (result := results.get(id, {})).get("status") != "success":
                    raise DaylakeError(" ".join((result.get("message") or failure).split()))
                engine.fetch(f"attach if not exists {literal(str(dbt.database))} as seeded (read_only)")
                rows = "from seeded." + ".".join(map(identifier, node.name.split(".")))
                node.columns = tuple(engine.describe(rows))
            except DaylakeError as error:
                node.error = str(error)
                continue
            dates = [one.name for one in node.columns if one.name.lower() in DAY_NAMES and one.type == "date"]
            whole = "select bool_and(coalesce(year({}) between 1900 and 2199, false)) {}"
            node.day = next(
                (one for one in dates if engine.fetch(whole.format(identifier(one), rows))[0][0]), None
            )
            typed, path = select_typed(Table("", "", node.columns), rows, None), dbt.folder / "seed.parquet"
            engine.fetch(f"copy ({typed}) to {literal(str(path))}")
            setup.store.folder.take(path, f"{SEEDS}/{node.seen}.parquet")
    dbt.database.unlink(missing_ok=True)


def _compile_outdated(setup: Setup, compiled: Compiled, resolve: Resolve) -> None:
    """Compile until all SQL fits the tables. One round may give a model the columns that the next needs."""
    dbt = open_dbt(setup)
    for _ in range(MAX_ROUNDS):
        state, views = resolve(compiled)
        if not (outdated := compiled.list_outdated(compiled.nodes.values(), state, views)):
            return
        log.info("dbt: compiling %d models and tests", len(outdated))
        tables = list_visible(state, views)
        dbt.show(tables)
        wanted = {id(one) for node in outdated for one in compiled.list_inlined(node, ("ephemeral",))}
        due = {key: node for key, node in compiled.nodes.items() if id(node) in wanted}
        _compile(dbt, compiled, due, [*state.graph.tables, *views])
        for node in due.values():
            node.seen = compiled.sign(node, state, views)
        compiled.save(setup.store)
    raise DaylakeError(f"The SQL of {outdated[0].file} changes each time that dbt compiles it.")


def _compile(dbt: Dbt, compiled: Compiled, due: Mapping[str, Node], known: list[str]) -> None:
    """Have dbt compile the due nodes, and note each one's SQL or error.

    dbt writes no SQL if any node fails, so it is called again without those that did.
    """
    left = dict(due)
    while left:
        failed = [f"--exclude={due[id].selector}" for id in due.keys() - left.keys()]
        is_all = len(due) == sum(node.kind in QUERIES for node in compiled.nodes.values())
        selectors = [f"resource_type:{kind}" for kind in ("model", "test")] if is_all else []
        selectors = selectors or [node.selector for node in left.values()]
        outcome = dbt.call(
            "compile", "--full-refresh", "--indirect-selection=empty", *failed, "--select", *selectors
        )
        if outcome.error and left.keys().isdisjoint(outcome.failed):
            # No node is to blame, so the whole is tried again next time.
            compiled.fingerprint, compiled.error = "", outcome.error
            return
        results = {} if outcome.error else dbt.read("manifest")["nodes"]
        for id in left.keys() & outcome.failed if outcome.error else list(left):
            node, code = left.pop(id), results.get(id, {}).get("compiled_code")
            node.sql = dbt.drop_database(render(code, {})) if code else ""
            node.error = "" if code else outcome.failed.get(id, "dbt compiled nothing of it")
            _note_looks(compiled, node, outcome.queries.get(id, []), known)


def _note_looks(compiled: Compiled, node: Node, queries: list[str], known: list[str]) -> None:
    """Note which tables the node's macros looked at, judging by the queries that they ran.

    A query about columns that names no table may be about any that the node could depend on.
    """
    parents = compiled.list_reads(node)
    node.looks = dict.fromkeys(parents if node.peeks or node.error else (), False)
    node.is_daily = node.reads_clock
    for query in (render(one, {}).lower() for one in queries):
        words = set(re.findall(r"\w+", query))
        is_of_columns = bool(words & {"information_schema", "describe", "duckdb_columns", "duckdb_tables"})
        named = [name for name in {*known, *compiled.named, *parents} if words.issuperset(name.split("."))]
        if is_of_columns and not named:
            named = [*parents, *(name for name in known if name not in compiled.named)]
            named += [name for name, one in compiled.named.items() if one.kind == "seed"]
        for name in set(named) - {node.name}:
            node.looks[name] = node.looks.get(name, False) or not is_of_columns
        node.is_daily |= bool(_CLOCK.search(query))


def list_visible(state: LakeState, views: Mapping[str, Table]) -> dict[str, TableFiles]:
    """Return the tables that dbt may look at. One that is yet to be built has its columns and no rows."""
    visible = {}
    for name, table in state.graph.tables.items():
        if table.columns and name not in state.graph.sources:
            files = state.files(name) if state.is_readable(name) else TableFiles(table, ())
            visible[name] = replace(files, table=files.table if table.locate else table)
    for name, view in views.items():
        if view.columns and all(source.table in visible for source in view.inputs):
            visible[name] = TableFiles(view, ())
    return visible

"""A compiled dbt project as models and audits."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from daylake.errors import DaylakeError
from daylake.project.dbt.compiled import SEEDS, Compiled
from daylake.project.dbt.manifest import Node
from daylake.project.models.files import Broken, Imported, Model, ModelFiles, check_name, make_name
from daylake.storage.store import Store
from daylake.tables.declarations import Table, TableFiles, schema_of


def add_declarations(files: ModelFiles, compiled: Compiled, store: Store, schema: str) -> ModelFiles:
    """Return the user's files together with the project's seeds, models and tests."""
    found = ModelFiles(dict(files.models), dict(files.audits), dict(files.broken))
    if compiled.error:
        found.broken[f"{schema}.dbt_project"] = Broken("dbt_project.yml", compiled.error)
    for name, node in compiled.named.items():
        if node.kind == "ephemeral":
            continue
        reads = tuple(compiled.list_reads(node))
        try:
            if other := files.models.get(name) or files.broken.get(name):
                raise DaylakeError(f"{other.file} declares {name} too")
            if compiled.error or (node.error and node.kind in ("seed", "refused")):
                raise DaylakeError("the dbt project cannot be read" if compiled.error else node.error)
            check_name(*name.split(".", 1))
            found.models[name] = (
                _declare_seed(node, store) if node.kind == "seed" else _declare(compiled, node)
            )
        except DaylakeError as error:
            found.models.pop(name, None)
            found.broken[".".join(map(make_name, name.split(".", 1)))] = Broken(
                node.file, str(error), None, reads
            )
    for table, tests in () if compiled.error else compiled.tests.items():
        for node in tests:
            _add_test(found, compiled, node, table, schema)
    return found


def _declare_seed(node: Node, store: Store) -> Model:
    columns = tuple(replace(one, description=node.notes.get(one.name.lower(), "")) for one in node.columns)
    table = Table(node.name, node.description, columns, node.day, files_by="month", model_file=node.file)
    read = partial(_read_seed, store, table, f"{SEEDS}/{node.seen}.parquet")
    return Model(node.file, replace(table, compute=read, version=node.seen))


def _read_seed(store: Store, table: Table, file: str, sql: str, inputs: object, path: Path) -> TableFiles:
    path.write_bytes(store.folder.read(file) or b"")
    seed = replace(table, compute=partial(_read_seed, store, table, file), version=Path(file).stem)
    return TableFiles(seed, (str(path),))


def _describe(compiled: Compiled, node: Node, table: str = "") -> Imported:
    rows = tuple(name for name, reads_rows in compiled.list_looks(node).items() if reads_rows)
    parents = tuple(compiled.list_reads(node))
    return Imported(parents, rows, node.error, node.description, node.notes, compiled.is_daily(node), table)


def _declare(compiled: Compiled, node: Node) -> Model:
    header = "-- kind: view\n" if node.kind == "view" else ""
    return Model(
        node.file, header + node.sql, imported=replace(_describe(compiled, node), has_sql=bool(node.sql))
    )


def _add_test(found: ModelFiles, compiled: Compiled, node: Node, table: str, schema: str) -> None:
    """Add a dbt test as an audit. A test with thresholds becomes one that blocks and one that warns."""
    config, name = node.config, make_name(node.name)
    levels = {"error": config["error_if"]} if config["severity"].lower() == "error" else {}
    if config["warn_if"] not in levels.values():
        levels["warn"] = config["warn_if"]
    for severity, threshold in levels.items():
        title, sql = name + "_warning" * (severity == "warn" and len(levels) > 1), node.sql
        if (config["fail_calc"], threshold.replace(" ", "")) != ("count(*)", "!=0"):
            failures = f"select {config['fail_calc']} as failures from ({sql}) as dbt_internal_test"
            sql = f"select failures from ({failures}) as counted where failures {threshold}"
        while (key := f"{schema_of(table) or schema}.{title}") in found.audits:
            title += "_"
        if not table:
            found.broken[key] = Broken(node.file, f"the test {node.name} reads no table, so nothing runs it")
            continue
        imported = replace(_describe(compiled, node, table), has_sql=bool(node.sql))
        description = " ".join(node.description.split()) or f"The dbt test {node.name} passes."
        header = f"-- table: {table}\n-- severity: {severity}\n"
        found.audits[key] = Model(
            f"{node.file}/{title}.sql", header + sql, imported=replace(imported, description=description)
        )

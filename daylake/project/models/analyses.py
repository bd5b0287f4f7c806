"""What SQLGlot and DuckDB find in SQL files, kept between runs so that only a change needs either of them."""

import json
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import daylake
from daylake.project.pipelines import Setup
from daylake.storage.home import read_format, write_atomically
from daylake.tables.declarations import Column, Input, Table, TableFiles

if TYPE_CHECKING:
    from daylake.engines.duckdb import DuckDBEngine
    from daylake.project.models.sql_models import SqlFile

SPARE_ENTRIES = 500
"""How many findings are kept besides those in use, for an edit that is undone or another branch."""


@cache
def fingerprint_release() -> str:
    """Return text that changes with daylake's own code, and with the versions of DuckDB and SQLGlot."""
    code = [path.read_bytes() for path in sorted(Path(daylake.__file__).parent.rglob("*.py"))]
    return _digest(blake2b(b"\0".join(code)).hexdigest(), version("duckdb"), version("sqlglot"))


def _digest(*parts: object) -> str:
    return blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


class Analyses(ExitStack):
    """A cache of what was found out about SQL files, by a fingerprint of all that each finding depends on.

    Leaving the `with` block saves the findings and closes the engine. An error is never kept, and losing the
    file only costs time.
    """

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self._setup, self._path = setup, setup.store.cache / "models.json"
        self._known, self._used, self._is_saved = dict[str, str](), dict[str, str](), True
        self._parsed: dict[tuple[str, str], SqlFile] = {}
        self._engine: DuckDBEngine | None = None
        self._bound: dict[str, tuple[Column, ...]] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):
            stored = json.loads(setup.store.read_cached(self._path.name))
            if stored["digest"] == _digest(fingerprint_release(), stored["entries"]):
                self._known = stored["entries"]

    def __exit__(self, *details: Any) -> None:
        self._engine, self._bound = None, {}
        super().__exit__(*details)
        if not self._is_saved and read_format(self._setup.settings.home) and self._setup.store.root.is_dir():
            spare = [entry for entry in self._known.items() if entry[0] not in self._used]
            entries = dict(spare[-SPARE_ENTRIES:]) | self._used
            stored = {"digest": _digest(fingerprint_release(), entries), "entries": entries}
            with suppress(OSError):
                write_atomically(self._path, json.dumps(stored).encode())
            self._is_saved = True

    def list_reads(self, file: str, sql: str) -> list[str]:
        """Return the tables that a query names."""
        return list(self._recall(("reads", sql), lambda: self._parse(file, sql).reads))

    def inline_views(self, sql: str, views: Mapping[str, str]) -> str:
        """Return a query with the SQL of these views in place of their names."""

        def inline() -> str:
            from daylake.tables.queries import inline_views

            return inline_views(sql, views)

        return str(self._recall(("views", sql, views), inline))

    def declare_model(
        self, name: str, file: str, sql: str, inputs: Mapping[str, Table], timezone: str | None
    ) -> Table:
        """Return the table that a model's SQL gives with these inputs."""
        shapes = _keep_shapes(inputs)

        def declare() -> Table:
            from daylake.project.models.sql_models import declare_sql_model

            return declare_sql_model(name, self._parse(file, sql), shapes, self._bind(shapes), timezone)

        return _load_table(self._recall(("model", name, file, sql, shapes, timezone), declare))

    def describe_audit(self, file: str, sql: str, tables: Mapping[str, Table]) -> list[Column]:
        """Return the columns of an audit's query over these tables."""
        shapes = _keep_shapes(tables)

        def describe() -> list[Column]:
            engine, parsed = self._bind(shapes), self._parse(file, sql)
            parsed.inspect(engine)
            return parsed.describe(engine)

        return [Column(**column) for column in self._recall(("audit", sql, shapes), describe)]

    def _recall(self, causes: tuple[object, ...], find: Callable[[], object]) -> Any:
        """Return the finding that is kept for these causes, and call `find` if there is none.

        A new finding passes through JSON too, so that it cannot differ from one that was kept.
        """
        if (key := _digest(*causes)) not in self._known:
            self._known[key], self._is_saved = json.dumps(find(), default=vars), False
        self._used[key] = self._known[key]
        return json.loads(self._known[key])

    def _parse(self, file: str, sql: str) -> "SqlFile":
        from daylake.project.models.sql_models import SqlFile

        return self._parsed.setdefault((file, sql), SqlFile(file, sql))

    def _bind(self, tables: Mapping[str, Table]) -> "DuckDBEngine":
        from daylake.engines.duckdb import open_duckdb

        if self._engine is None:
            self._engine = self.enter_context(open_duckdb(self._setup.settings.memory_mb, None, threads=1))
            self._engine.fetch("set enable_external_access = false")
        for name, table in tables.items():
            if table.columns and self._bound.get(name) != table.columns:
                self._engine.bind(name, TableFiles(table, ()))
                self._bound[name] = table.columns
        return self._engine


def _keep_shapes(tables: Mapping[str, Table]) -> dict[str, Table]:
    """Return the tables reduced to their columns, day and layout of files.

    An analysis is given only this much of its inputs, so it depends on nothing outside its fingerprint.
    """
    return {
        name: Table(name, "", t.columns, t.day, files_by=t.files_by, timezone=t.day_zone)
        for name, t in tables.items()
    }


def _load_table(stored: dict[str, Any]) -> Table:
    for name, kind in {"columns": Column, "inputs": Input}.items():
        stored[name] = [kind(**fields) for fields in stored[name]]
    if lineage := stored["lineage"]:
        stored["lineage"] = {name: tuple(map(tuple, origins)) for name, origins in lineage.items()}
    stored |= {name: tuple(value) for name, value in stored.items() if isinstance(value, list)}
    return Table(**stored)

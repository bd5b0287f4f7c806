"""`daylake test`: running a model on given rows, and comparing its result with the expected ones."""

import json
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import uuid4

import duckdb

from daylake.engines.duckdb import DuckDBEngine, explain_error, open_duckdb
from daylake.errors import DaylakeError
from daylake.ingest.declarations import OwnSource
from daylake.project.loading import Project
from daylake.project.models.fixtures import Row, UnitTest, list_test_files, name_table, read_tests
from daylake.storage.transaction import select_typed
from daylake.tables.declarations import Column, Table, TableFiles
from daylake.tables.queries import inline_views
from daylake.tables.sql import cast, identifier, list_parameters, literal, render, select_nothing

Values = tuple[Any, ...]
_ABSENT = re.compile(r'(?:Referenced column|have a column named) "([^"]+)"')


@dataclass(frozen=True)
class Tested:
    """How one test ended. It has passed if it has no error, and its two lists are empty."""

    file: str
    name: str
    error: str = ""
    """Why it could not run."""
    account: str = ""
    """How the rows differed, in the words of another tool that ran the test."""
    columns: Sequence[str] = ()
    lacking: Sequence[Values] = ()
    """The rows that were expected and did not come."""
    surplus: Sequence[Values] = ()
    matched: Sequence[Values] = ()

    @property
    def has_passed(self) -> bool:
        """Whether the test ran and gave exactly the expected rows."""
        return not (self.error or self.lacking or self.surplus or self.account)


def run_tests(project: Project, names: Sequence[str] = ()) -> Iterator[Tested]:
    """Run the tests with these names, or those of these schemas or models, or all."""
    folders = [project.settings.models, *(one.models for one in project.shipped.values() if one.models)]
    for folder in folders:
        for schema, path in list_test_files(folder):
            file = path.relative_to(
                folder.parent if folder is folders[0] else folder.parent.parent
            ).as_posix()
            try:
                tests = read_tests(path)
            except DaylakeError as error:
                yield Tested(file, path.stem, str(error))
                continue
            for test in tests:
                model = name_table(test.model, schema)
                # A pipeline's tests say nothing of the user's own version of its model.
                is_replaced = folder is not folders[0] and project.has_own_file(model)
                if not is_replaced and (not names or {test.name, model, schema} & set(names)):
                    yield _run(project, test, file, model, schema)
    project.compile_dbt()
    if project.dbt:
        from daylake.project.dbt.unit_tests import run_dbt_tests

        found = run_dbt_tests(project.setup, project.dbt, project.graph.read(), project.views, names)
        for file, name, status, said in found:
            yield Tested(
                file, name, said if status == "error" else "", account=said if status == "fail" else ""
            )
        if project.dbt.error:
            yield Tested("dbt_project.yml", "dbt", project.dbt.error)


def bind_tests(project: Project) -> list[str]:
    """Return what keeps any test from running."""
    return [f"{one.file}: {one.name}: {one.error}" for one in run_tests(project) if one.error]


def _run(project: Project, test: UnitTest, file: str, model: str, schema: str) -> Tested:
    memory_mb = project.settings.memory_mb
    try:
        with tempfile.TemporaryDirectory() as folder, open_duckdb(memory_mb, None, threads=1) as engine:
            case = _Case(project, _find(project, model), engine, Path(folder))
            got = case.compute({name_table(one.input, schema): one.read() for one in test.given})
            columns, rows, expected = case.compare(got, test.expect.read())
    except (DaylakeError, duckdb.Error) as error:
        return Tested(
            file, test.name, explain_error(error) if isinstance(error, duckdb.Error) else str(error)
        )
    wanted, found = (Counter(map(_make_key, one)) for one in (expected, rows))
    shown = {_make_key(row): row for row in [*expected, *rows]}
    lists = (
        [shown[key] for key in one.elements()] for one in (wanted - found, found - wanted, wanted & found)
    )
    return Tested(file, test.name, "", "", columns, *lists)


def _make_key(row: Values) -> str:
    """Return the text by which a row is compared.

    A sum of floats depends on their order, so floats count as equal if their first nine digits are.
    """
    return repr([float(f"{value + 0.0:.9g}") if isinstance(value, float) else value for value in row])


def _find(project: Project, name: str) -> Table:
    if name in project.broken:
        raise DaylakeError(str(project.broken[name]))
    return project.views.get(name) or project.graph.find(name)


class _Case:
    """One model, on the files of one test's rows."""

    def __init__(self, project: Project, table: Table, engine: DuckDBEngine, folder: Path) -> None:
        self.project, self.table, self.engine, self.folder = project, table, engine, folder
        declared = getattr(project.files.models.get(table.name), "declared", None)
        self.sql = declared if isinstance(declared, str) else None
        if not self.sql and not table.compute:
            raise DaylakeError(f"{table.name} is no model")
        engine.fetch(f"set timezone = {literal(table.timezone or 'UTC')}")

    def compute(self, given: Mapping[str, list[Row] | str]) -> TableFiles:
        """Return the model's rows. An input that is not given is empty."""
        table, stored = self.table, [source.table for source in self.table.inputs]
        readable = [*stored, *(table.through if self.sql else ())]
        if unread := sorted(given.keys() - set(readable)):
            raise DaylakeError(
                f"{table.name} does not read {unread[0]}, but {', '.join(readable) or 'nothing'}"
            )
        inputs = {name: self._write(_find(self.project, name), given.get(name, [])) for name in readable}
        if not self.sql:
            assert table.compute
            return table.compute("", inputs, self._name_file())
        views = {name: self.project.views[name].sql or "" for name in table.through if name not in given}
        unknown = [name for name in readable if name not in views and not _find(self.project, name).columns]
        return self._query(render(inline_views(self.sql, views), list_parameters()), inputs, unknown)

    def compare(
        self, got: TableFiles, expected: list[Row] | str
    ) -> tuple[list[str], list[Values], list[Values]]:
        """Return the columns that the expected rows name, and their values in the result and in those."""
        if isinstance(expected, str):
            names = self._run_given(expected).column_names
        else:
            names = list(dict.fromkeys(name.lower() for row in expected for name in row))
        result = got.table if got.table.columns else self._guess_columns(got.table, expected)
        named = replace(result, columns=_pick(result, names) or result.columns)
        rows = []
        for files in (got, self._write(named, expected)):
            files = replace(files, table=result if files is got else named)
            with DuckDBEngine.connect(
                {"given": files}, self.engine.memory_mb, self.table.timezone
            ) as connection:
                columns = ", ".join(map(identifier, named.column_names)) or "*"
                rows.append(connection.execute(f"select {columns} from given order by all").fetchall())
        return named.column_names, rows[0], rows[1]

    def _query(self, sql: str, inputs: dict[str, TableFiles], unknown: Sequence[str]) -> TableFiles:
        """Run the SQL on the inputs, and return the file of its rows.

        Where an input's columns are not known yet, each column that the SQL misses is added to it as null.
        """
        while True:
            try:
                with DuckDBEngine.connect(inputs, self.engine.memory_mb, self.table.timezone) as connection:
                    columns = self.table.columns or DuckDBEngine(connection, 0).describe(sql)
                    result = replace(self.table, columns=tuple(columns), is_view=False)
                    return self._keep(
                        result, connection.sql(select_typed(result, sql, None)).to_arrow_table()
                    )
            except duckdb.BinderException as error:
                absent = _ABSENT.search(str(error))
                lacking = [
                    name for name in unknown if absent and absent[1] not in inputs[name].table.column_names
                ]
                if not absent or not lacking:
                    raise
                # An error that names a table's alias does not say which table that is.
                table = inputs[name := lacking[0]].table
                wider = replace(table, columns=(*table.columns, Column(absent[1], '"null"')))
                inputs[name] = replace(inputs[name], table=wider, hive_keys=())

    def _write(self, table: Table, rows: list[Row] | str) -> TableFiles:
        """Return the rows as a file with the table's columns. Those that they leave out are null."""
        table = replace(table if table.columns else self._guess_columns(table, rows), is_view=False)
        queries = [select_nothing(table)]
        if isinstance(rows, str):
            given = self._run_given(rows)
            _pick(table, given.column_names)
            queries.append(f"({render(rows, {})})")
        for row in () if isinstance(rows, str) else rows:
            pairs = zip(_pick(table, list(row)), row.values(), strict=True)
            values = [cast(_write_value(_require_fit(value, column)), column) for column, value in pairs]
            queries.append(f"select {', '.join(values or [cast('null', table.columns[0])])}")
        if not table.columns:
            return TableFiles(table, ())
        typed = select_typed(table, " union all by name ".join(queries), None)
        return self._keep(table, self.engine.connection.sql(typed).to_arrow_table())

    def _guess_columns(self, table: Table, rows: list[Row] | str) -> Table:
        """Return a table that has never been built with columns for these rows.

        They have the types that its source declares, or else those of the values.
        """
        found = {}
        if isinstance(rows, str):
            found = {column.name: column for column in self._run_given(rows).columns}
        elif rows:
            selects = (
                ", ".join(f"{_write_value(v)} as {identifier(n)}" for n, v in row.items()) for row in rows
            )
            query = " union all by name ".join(f"select {one}" for one in selects if one)
            found = {column.name: column for column in self.engine.describe(query)} if query else {}
        source = getattr(self.project.files.models.get(table.name), "declared", None)
        for name, kind in source.types.items() if isinstance(source, OwnSource) else ():
            found[name] = Column(name, "date" if kind == "day" else kind)
        return replace(
            table, columns=tuple(found.values()), key=tuple(one for one in table.key if one in found)
        )

    def _run_given(self, sql: str) -> Table:
        return Table("given", "", tuple(self.engine.describe(render(sql, {}))))

    def _keep(self, table: Table, rows: Any) -> TableFiles:
        import pyarrow.parquet

        pyarrow.parquet.write_table(rows, path := self._name_file())
        return TableFiles(table, (str(path),))

    def _name_file(self) -> Path:
        return self.folder / f"{uuid4().hex}.parquet"


def _pick(table: Table, names: Sequence[str]) -> tuple[Column, ...]:
    columns = {column.name.lower(): column for column in table.columns}
    if absent := [name for name in names if name.lower() not in columns]:
        raise DaylakeError(f"{table.name} has no column {absent[0]}, only {', '.join(table.column_names)}")
    return tuple(columns[name.lower()] for name in names)


def _require_fit(value: Any, column: Column) -> Any:
    """Return the value, unless its column would round it."""
    if exact := re.fullmatch(r"long|decimal\(\d+,(\d+)\)", column.type):
        with suppress(ArithmeticError):
            if Decimal(str(value)).scaleb(int(exact[1] or 0)) % 1:
                raise DaylakeError(f"{value} does not fit the column {column.name}, which is a {column.type}")
    return value


def _write_value(value: Any) -> str:
    if isinstance(value, dict | list):
        return f"cast({literal(json.dumps(value, default=str))} as json)"
    if isinstance(value, datetime):
        return f"cast('{value}' as timestamptz)"
    return (
        f"cast('{value}' as double)"
        if isinstance(value, float) and not math.isfinite(value)
        else literal(value)
    )

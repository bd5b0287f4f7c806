"""A SQL file as a table. Inputs, columns, windows and lineage come from the SQL."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import duckdb
from sqlglot import exp

from daylake.engines.duckdb import DuckDBEngine, explain_error
from daylake.errors import DaylakeError
from daylake.project.models.columns import DAY_NAMES, find_column, inherit
from daylake.project.models.marks import apply_marks
from daylake.storage.staging import PERIOD
from daylake.tables import queries
from daylake.tables.calls import READS_FILE, has_instants, inspect_query
from daylake.tables.declarations import DAY_TYPES, Column, Input, Table
from daylake.tables.headers import MODEL_WORDS, read_header, read_is_view, read_windows, split_names
from daylake.tables.lineage import find_description, read_comment, trace_columns
from daylake.tables.proof.windows import choose_window, prove_windows
from daylake.tables.sql import drop_comment_lines, list_parameters, render, split_tokens

_BATCH_PARAMETERS = {"$first_built", "$last_built", "$from_key", "$to_key"}


@dataclass
class SqlFile:
    """A query, with what its text alone decides."""

    file: str
    sql: str
    _varies: bool | None = None

    @cached_property
    def query(self) -> exp.Query:
        """The parsed query."""
        return queries.parse_query(drop_comment_lines(self.sql))

    @cached_property
    def reads(self) -> list[str]:
        """The names of the tables that the query reads."""
        return queries.list_tables(self.query)

    @cached_property
    def bound(self) -> str:
        """The SQL with some value for each parameter that a build fills in."""
        return render(self.sql, list_parameters())

    def inspect(self, engine: DuckDBEngine) -> bool:
        """Return whether the query uses the clock or chance. Raise if it reads anything but tables."""
        if self._varies is None:
            self._varies = inspect_query(self.bound, self.reads, engine.fetch)
        return self._varies

    def describe(self, engine: DuckDBEngine) -> list[Column]:
        """Return its columns. The engine has the tables that it reads."""
        try:
            columns = engine.describe(self.bound)
        except duckdb.PermissionException:
            raise DaylakeError(READS_FILE) from None
        except duckdb.CatalogException as error:
            raise DaylakeError(
                f"{explain_error(error)} A table is named with its schema, as stocks.silver"
            ) from None
        except duckdb.Error as error:
            raise DaylakeError(explain_error(error)) from None
        names = [column.name.lower() for column in columns]
        if twice := next((name for name in names if names.count(name) > 1 or name == PERIOD), None):
            raise DaylakeError(f"it has two columns named {twice}; rename one with AS")
        return columns


def declare_sql_model(
    name: str, model: SqlFile, inputs: Mapping[str, Table], engine: DuckDBEngine, timezone: str | None = None
) -> Table:
    """Return the table of a model that runs in `timezone`. The engine has the inputs with known columns."""
    header = read_header(model.sql, MODEL_WORDS)
    is_view, windows, day = read_is_view(header), read_windows(header), header.get("day")
    if unread := sorted(windows.keys() - inputs.keys()):
        raise DaylakeError(
            f"its header gives a window for {unread[0]}, which its SQL does not read as a table. "
            f"The tables that it reads, through views too, are: {', '.join(inputs) or 'none'}"
        )
    knows_batch = sorted(_BATCH_PARAMETERS.intersection(split_tokens(model.sql)))
    if knows_batch and (not windows or any(one.checked for one in windows.values())):
        raise DaylakeError(
            f"with {knows_batch[0]} its rows could depend on the batch, which daylake cannot check; "
            "give its inputs windows that are `unchecked`"
        )
    varies = model.inspect(engine)
    whole = tuple(map(Input.whole, inputs))
    table = Table(
        name,
        header.description,
        (),
        sql=model.sql,
        inputs=whole,
        model_file=model.file,
        recomputed="daily" if varies else None,
        timezone=timezone,
        is_view=is_view,
    )
    if not all(source.columns for source in inputs.values()):
        return replace(
            table,
            day=_guess_day(model.query, day, inputs),
            key=split_names(header.get("key")),
            files_by="month",
        )
    columns = model.describe(engine)
    if is_view:
        has_times = varies or any("timestamp" in column.type for column in columns)
        table = replace(table, uses_zone=has_times or has_instants(model.bound, engine.fetch))
    day = _find_day(columns, day)
    key = tuple(find_column(columns, part, "key").name for part in split_names(header.get("key")))
    is_summary = bool(model.query.find(exp.Group, exp.Distinct))
    names = {source: table.column_names for source, table in inputs.items()}
    comments = {one.alias_or_name.lower(): read_comment(one) for one in model.query.selects}
    # Resolving changes the tree, and parsing the text again is quicker than copying it.
    scope = queries.resolve_columns(vars(model).pop("query"), names)
    if scope and len(queries.list_outputs(scope)) != len(columns):
        scope = None
    traces = trace_columns(scope, len(columns), names)
    columns = [
        replace(
            inherit(column, trace.origins, trace.exposed, inputs),
            description=comments.get(column.name.lower()) or find_description(scope, position, inputs),
            required=column.name == day,
        )
        for position, (column, trace) in enumerate(zip(columns, traces, strict=True))
    ]
    table, read = replace(table, columns=tuple(columns), day=day), whole
    if day and not varies:
        proved = prove_windows(scope.expression, table, inputs) if scope and not knows_batch else {}
        read = tuple(
            choose_window(proved.get(i.table, i), windows.get(i.table)) if inputs[i.table].day else i
            for i in whole
        )
    by_day = not is_summary and any(not i.is_whole and inputs[i.table].files_by == "day" for i in read)
    table = replace(
        table,
        key=key,
        files_by="day" if by_day else "month",
        inputs=read,
        lineage={column.name: trace.origins for column, trace in zip(columns, traces, strict=True)},
    )
    table = apply_marks(table, header, lambda sql: SqlFile(model.file, sql).describe(engine))
    if day:
        _check_day(find_column(table.columns, day, "day"), scope is not None, inputs)
    return table


def _find_day(columns: Sequence[Column], declared: str | None) -> str | None:
    if declared is None:
        dates = {column.name.lower(): column.name for column in columns if column.type == "date"}
        return next((dates[name] for name in DAY_NAMES if name in dates), None)
    if declared.lower() == "none":
        return None
    if (column := find_column(columns, declared.strip('"'), "day")).type not in DAY_TYPES:
        raise DaylakeError(
            f"its day {column.name} is a {column.type}, not a date or a timestamp; cast it with ::date"
        )
    return column.name


def _check_day(day: Column, is_traced: bool, inputs: Mapping[str, Table]) -> None:
    """Refuse a personal day, since days are named in logs, histories and the paths of files."""
    # Without lineage every column counts as personal, even an input's own day.
    has_dates = any(c.personal and c.type in DAY_TYPES for t in inputs.values() for c in t.columns)
    is_passed_on = not is_traced and not has_dates and any(day.name == t.day for t in inputs.values())
    if day.personal and not is_passed_on:
        raise DaylakeError(
            f"its day {day.name} can show a personal value, and days are named in logs and histories; "
            "choose another with `-- day: COLUMN`, or write `-- day: none`"
        )


def _guess_day(query: exp.Query, declared: str | None, inputs: Mapping[str, Table]) -> str | None:
    """Guess the model's day column for the UI, until an input's first build shows its columns."""
    if declared:
        return None if declared.lower() == "none" else declared
    passed = [source.day for source in inputs.values()] if query.is_star else []
    return next((name for name in DAY_NAMES if name in {*map(str.lower, query.named_selects), *passed}), None)

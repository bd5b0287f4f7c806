"""Which input columns each column of a query comes from."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from daylake.tables.declarations import Origin, Table
from daylake.tables.queries import find_output, name_table


class Trace(NamedTuple):
    """The input columns that one column of a query comes from."""

    origins: tuple[Origin, ...]
    exposed: tuple[Origin, ...]
    """The origins whose values the column can show, which excludes those that it only counts."""


class _Untraceable(Exception):
    pass


def trace_columns(scope: Scope | None, count: int, tables: Mapping[str, Sequence[str]]) -> list[Trace]:
    """Return the origins of each of the query's `count` columns.

    A column that cannot be followed is taken to come from every column of `tables`.
    """
    spelled = {(name, column.lower()): (name, column) for name in tables for column in tables[name]}
    everything = tuple(sorted(spelled.values()))
    traces = []
    for position in range(count):
        try:
            if scope is None:
                raise _Untraceable
            found = {(spelled[origin], shown) for origin, shown in _trace(scope, position, True)}
        except (_Untraceable, LookupError, RecursionError):
            traces.append(Trace(everything, everything))
        else:
            origins = tuple(sorted({origin for origin, _ in found}))
            traces.append(Trace(origins, tuple(origin for origin in origins if (origin, True) in found)))
    return traces


def _trace(scope: Scope, position: int | None, shown: bool) -> Iterator[tuple[Origin, bool]]:
    query = scope.expression
    if isinstance(query, exp.Values) and not query.find(exp.Column):
        return
    if position is None:
        raise _Untraceable
    if isinstance(query, exp.SetOperation) and not query.args.get("by_name") and scope.set_operation_scopes:
        for branch in scope.set_operation_scopes:
            yield from _trace(branch, position, shown)
    elif isinstance(query, exp.Select):
        yield from _trace_value(scope, query.selects[position], shown)
    else:
        raise _Untraceable


def _trace_value(scope: Scope, value: exp.Expr, shown: bool) -> Iterator[tuple[Origin, bool]]:
    if isinstance(value, exp.TableColumn):
        raise _Untraceable
    if isinstance(value, exp.Column):
        source = _find_source(scope, value.table)
        if isinstance(source, Scope):
            yield from _trace(source, find_output(source, value.name), shown)
        elif source.db:
            yield (name_table(source), value.name), shown
        elif source.find(exp.Column) or isinstance(source.this, exp.Identifier):
            raise _Untraceable
    elif isinstance(value, exp.Select | exp.SetOperation):
        inner = [found for found in scope.subquery_scopes if found.expression is value]
        yield from _trace(inner[0], 0, shown)
    elif isinstance(value, exp.Window):
        # What a window is partitioned and ordered by decides the rows, not the value.
        yield from _trace_value(scope, value.this, shown)
    else:
        counts = isinstance(value, exp.Count | exp.ApproxDistinct | exp.CountIf | exp.Exists)
        for part in value.iter_expressions():
            is_filter = isinstance(value, exp.Filter) and part is not value.this
            yield from _trace_value(scope, part, shown and not counts and not is_filter)


def read_comment(column: exp.Expr) -> str:
    """Return the comment after one of a query's columns, on one line."""
    return " ".join(" ".join(column.comments or column.unalias().comments or ()).split())


def find_description(scope: Scope | None, position: int | None, tables: Mapping[str, Table]) -> str:
    """Return the comment after a column, or else the description of the one that it passes on as it is."""
    if scope and scope.set_operation_scopes:
        return find_description(scope.set_operation_scopes[0], position, tables)
    if not scope or position is None or not isinstance(query := scope.expression, exp.Select):
        return ""
    if comment := read_comment(query.selects[position]):
        return comment
    value = query.selects[position].unalias()
    # A column of `using` has become a choice between both sides.
    if isinstance(value, exp.Coalesce) and not value.meta.get("written"):
        value = value.this
    source = scope.sources.get(value.table) if isinstance(value, exp.Column) else None
    if isinstance(source, Scope):
        return find_description(source, find_output(source, value.name), tables)
    columns = tables[name_table(source)].columns if source and source.db else ()
    return next((column.description for column in columns if column.name.lower() == value.name), "")


def _find_source(scope: Scope | None, name: str) -> Scope | exp.Table:
    while scope:
        if name in scope.sources:
            return scope.sources[name]
        scope = scope.parent
    raise _Untraceable

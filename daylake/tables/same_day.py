"""Proving that one day of a query's result needs only that day of an input.

It holds where a filter on the result's day could be pushed down to every place that reads the input.
Whatever is not understood here proves nothing, so that input is read whole.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from sqlglot import exp
from sqlglot.optimizer.scope import Scope

from daylake.tables.queries import find_output, name_table

_Place = tuple[str, str]
"""A source's alias and one of its columns."""
_Reads = Counter[str]
"""How many times each table is read."""

_UNDERSTOOD = {
    exp.Select: {
        "expressions", "from_", "joins", "where", "group", "having", "qualify", "windows", "order",
        "distinct", "with_",
    },
    exp.SetOperation: {"this", "expression", "distinct", "order", "with_"},
    exp.Join: {"this", "on", "side", "kind"},
    exp.Table: {"this", "db", "alias"},
    exp.Subquery: {"this", "alias"},
    exp.Group: {"expressions", "all"},
    exp.Distinct: set(),
}  # fmt: skip


def find_same_day_inputs(scope: Scope, position: int, days: Mapping[str, str | None]) -> set[str]:
    """`position` is that of the result's day column, and `days` gives each input's."""
    if any(step.args.get("recursive") for step in scope.expression.find_all(exp.With)):
        return set()
    filtered, read = _push_filter(scope, position, days) or _Reads(), _count_reads(scope)
    return {name for name, count in filtered.items() if count == read[name]}


def _count_reads(scope: Scope) -> _Reads:
    reads = _Reads()
    steps = [*scope.subquery_scopes, *scope.set_operation_scopes]
    for _, source in scope.selected_sources.values():
        if isinstance(source, Scope):
            steps.append(source)
        else:
            reads[name_table(source)] += 1
    # SQLGlot leaves the right side of a semi or anti join out of the selected sources.
    for alias in scope.semi_or_anti_join_tables:
        source = scope.sources[alias]
        reads += _count_reads(source) if isinstance(source, Scope) else _Reads([name_table(source)])
    return sum(map(_count_reads, steps), reads)


def _is_understood(node: exp.Expr | None) -> bool:
    allowed = next((names for kind, names in _UNDERSTOOD.items() if isinstance(node, kind)), set())
    return node is None or all(name in allowed for name, value in node.args.items() if value)


def _push_filter(scope: Scope, position: int | None, days: Mapping[str, str | None]) -> _Reads | None:
    """The reads that the filter reaches. None unless every value of the column is some input row's day."""
    query = scope.expression
    if position is None or not _is_understood(query):
        return None
    if isinstance(query.parent, exp.Subquery) and not _is_understood(query.parent):
        return None
    if isinstance(query, exp.SetOperation):
        branches = [_push_filter(branch, position, days) for branch in scope.set_operation_scopes]
        return sum(filter(None, branches), _Reads()) if branches and all(branches) else None
    if not isinstance(query, exp.Select) or not (place := _find_place(query.selects[position].unalias())):
        return None
    joins = query.args.get("joins") or []
    if not all(_is_understood(join) and join.side in ("", "LEFT") for join in joins):
        return None
    optional = {join.alias_or_name for join in joins if join.side or join.kind in ("SEMI", "ANTI")}
    if place[0] in optional:
        return None
    equal, matched = _find_equal_places(query, place, optional)
    if not _keeps_days_apart(query, equal):
        return None
    reached: dict[str, _Reads] = {}
    for alias, column in sorted(equal | matched):
        if found := _push_into(scope, alias, column, days):
            reached.setdefault(alias, found)
    return sum(reached.values(), _Reads()) if reached.keys() - optional else None


def _push_into(scope: Scope, alias: str, column: str, days: Mapping[str, str | None]) -> _Reads | None:
    source = scope.sources.get(alias)
    if isinstance(source, Scope):
        named = (table for table in scope.tables if table.alias_or_name == alias)
        plain = all(_is_understood(table) and not table.alias_column_names for table in named)
        return _push_filter(source, find_output(source, column), days) if plain else None
    if source is None or not _is_understood(source) or source.alias_column_names:
        return None
    return _Reads([name_table(source)]) if (days.get(name_table(source)) or "").lower() == column else None


def _find_place(value: exp.Expr) -> _Place | None:
    value = value.unnest()
    # A column of USING arrives as a choice between its sides. With inner and left joins the first one counts.
    if isinstance(value, exp.Coalesce) and not value.meta.get("written"):
        value = value.this
    return (value.table, value.name) if isinstance(value, exp.Column) and value.table else None


def _list_equalities(condition: exp.Expr | None) -> Iterator[tuple[_Place, _Place]]:
    condition = condition.unnest() if condition else None
    if isinstance(condition, exp.And):
        yield from _list_equalities(condition.left)
        yield from _list_equalities(condition.right)
    elif isinstance(condition, exp.EQ):
        left, right = _find_place(condition.left), _find_place(condition.right)
        if left and right:
            yield from [(left, right), (right, left)]


def _find_equal_places(
    query: exp.Select, place: _Place, optional: set[str]
) -> tuple[set[_Place], set[_Place]]:
    """The columns that equal `place` in every row, and those of optional sources that do in a match."""
    joins, where = query.args.get("joins") or [], query.args.get("where")
    always = [join.args.get("on") for join in joins if join.alias_or_name not in optional]
    pairs = [pair for condition in [*always, where and where.this] for pair in _list_equalities(condition)]
    equal = {place}
    for _ in pairs:
        equal |= {right for left, right in pairs if left in equal and right[0] not in optional}
    matched = {
        right
        for join in joins
        for left, right in _list_equalities(join.args.get("on"))
        if left in equal and right[0] == join.alias_or_name and right[0] in optional
    }
    return equal, matched


def _keeps_days_apart(query: exp.Select, equal: set[_Place]) -> bool:
    """Whether no group or window takes in rows of two days."""

    def has_day(values: list[exp.Expr]) -> bool:
        return any(_find_place(value) in equal for value in values)

    group = query.args.get("group")
    if not _is_understood(query.args.get("distinct")) or not _is_understood(group):
        return False
    if group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        return False
    if group and not group.args.get("all") and not has_day(group.expressions):
        return False
    named = {window.name: window for window in query.args.get("windows") or []}
    for window in query.find_all(exp.Window):
        if window.parent_select is query and window.arg_key != "windows":
            parts = named.get(window.alias, window).args.get("partition_by") or []
            if not has_day(parts):
                return False
    return True

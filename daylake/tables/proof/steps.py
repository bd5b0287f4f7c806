"""The parts of a query's tree: which are understood, and which tables they read."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from daylake.tables.queries import name_table

_UNDERSTOOD = {
    exp.Select: {
        "expressions", "from_", "joins", "where", "group", "having", "qualify", "windows", "order",
        "distinct", "with_",
    },
    exp.SetOperation: {"this", "expression", "distinct", "order", "with_"},
    exp.Join: {"this", "on", "side", "kind"},
    exp.Table: {"this", "db", "alias"},
    exp.Subquery: {"this", "alias", "order", "with_"},
    exp.Group: {"expressions", "all"},
    exp.Distinct: {"expressions"},
    exp.Window: {"this", "alias", "partition_by", "order", "spec", "over"},
    exp.WindowSpec: {"kind", "start", "start_side", "end", "end_side", "exclude"},
}  # fmt: skip
_PLAIN = (
    exp.Condition, exp.Func, exp.Identifier, exp.Alias, exp.TableAlias, exp.From, exp.Where, exp.Having,
    exp.Qualify, exp.Order, exp.Ordered, exp.Filter, exp.IgnoreNulls, exp.RespectNulls, exp.WithinGroup,
    exp.Interval, exp.Var, exp.DataType, exp.DataTypeParam, exp.Star, exp.Tuple, exp.Values, exp.Lambda,
    exp.Slice, exp.Lateral, exp.AtTimeZone, exp.JSONPath, exp.JSONPathPart, exp.ColumnDef,
)  # fmt: skip
"""Nodes that cannot make one row depend on another."""

Steps = Mapping[str, exp.Expr]
"""The queries of a statement's WITH clauses, by name."""


def is_step(node: exp.Expr) -> bool:
    """Return whether a node is a step: a query or a table, rather than a part of one."""
    return isinstance(node, exp.Select | exp.SetOperation | exp.Table)


def list_parts(step: exp.Expr) -> Iterator[exp.Expr]:
    """Yield a step's own nodes, down to and including the steps directly inside it."""
    for part in step.iter_expressions():
        if not isinstance(part, exp.With):
            yield part
            if not is_step(part):
                yield from list_parts(part)


def is_understood(node: exp.Expr) -> bool:
    """Return whether the proof knows this kind of node, and each clause that it has."""
    for kind, clauses in _UNDERSTOOD.items():
        if isinstance(node, kind):
            return all(name in clauses for name, value in node.args.items() if value)
    return isinstance(node, _PLAIN)


def is_plain_select(select: exp.Select) -> bool:
    """Return whether the proof knows all of a SELECT, and its joins are inner, cross, left, semi or anti."""
    joins = select.args.get("joins") or []
    return (
        is_understood(select)
        and all(is_step(part) or is_understood(part) for part in list_parts(select))
        and all(join.side in ("", "LEFT") for join in joins)
        and all(join.kind in ("", "INNER", "CROSS", "OUTER", "SEMI", "ANTI") for join in joins)
    )


def is_optional(join: exp.Join) -> bool:
    """Return whether a row of the join's result may have no row of the joined source in it."""
    return bool(join.side) or join.kind in ("SEMI", "ANTI")


def list_steps(node: exp.Expr, named: Steps) -> list[exp.Expr]:
    """Return the steps that a node is made from, directly or through others, and itself if it is one."""
    found, waiting = dict[int, exp.Expr](), [node]
    while waiting:
        if id(step := waiting.pop()) not in found:
            found[id(step)] = step
            waiting.extend(filter(is_step, list_parts(step)))
            if isinstance(step, exp.Table) and not step.db and step.name in named:
                waiting.append(named[step.name])
    return list(filter(is_step, found.values()))


def list_read(node: exp.Expr, named: Steps) -> set[str]:
    """Return the inputs that a node reads, directly or through other steps."""
    return {name_table(step) for step in list_steps(node, named) if isinstance(step, exp.Table) and step.db}

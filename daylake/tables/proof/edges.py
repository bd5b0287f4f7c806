"""Whether a query could fail on the rows at the edges of a batch.

A batch also computes rows for the days around it, from too few input rows, and then drops them. So
`ln(sum(v) over (...))` can meet a sum of zero there that one run over all rows never sees.
"""

from sqlglot import exp

from daylake.tables.proof.dates import HasTimes, find_term
from daylake.tables.proof.steps import Steps, is_optional, list_parts, list_read, list_steps

_NUMBERS = (exp.Sum, exp.Avg, exp.Count, exp.CountIf, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Round)
_NEVER_FAIL = (
    *_NUMBERS, exp.Min, exp.Max, exp.ArgMin, exp.ArgMax, exp.Median, exp.FirstValue, exp.LastValue, exp.Lag,
    exp.Lead, exp.RowNumber, exp.Rank, exp.DenseRank, exp.LogicalAnd, exp.LogicalOr, exp.ArrayAgg,
    exp.Abs, exp.Floor, exp.Ceil, exp.Sign, exp.Greatest, exp.Least, exp.Coalesce, exp.Nullif, exp.Case,
    exp.If, exp.And, exp.Or, exp.EQ, exp.NEQ, exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Is, exp.NullSafeEQ,
    exp.NullSafeNEQ, exp.Like, exp.ILike, exp.Exists, exp.TryCast, exp.Lower, exp.Upper, exp.Length,
    exp.Concat, exp.DPipe, exp.Year, exp.Month, exp.Day, exp.Extract, exp.DateDiff, exp.TimeToStr,
    exp.Array,
)  # fmt: skip
"""These fail only where a number overflows its type."""
_MOMENTS = ("date", "timestamp", "timestampntz", "timestamptz")
_SUMMARIES = (exp.AggFunc, exp.Window, exp.Anonymous)


def may_fail_at_edges(query: exp.Expr, named: Steps, cut: set[str], has_times: HasTimes) -> bool:
    """Return whether the query could raise an error because only some days of the `cut` inputs are read.

    That is so if an expression that can fail is given a value or a row that the missing days can change.
    """
    for select in list_steps(query, named):
        if not isinstance(select, exp.Select) or not list_read(select, named) & cut:
            continue
        below = [step for step in list_steps(select, named) if step is not select]
        has_wrong_rows = _picks_rows(select, named, cut) or any(
            list_read(step, named) & cut and (_summarizes(step) or _picks_rows(step, named, cut))
            for step in below
        )
        for part in (part for part in list_parts(select) if _may_fail(part, has_times)):
            if has_wrong_rows or (_summarizes(select) and _depends_on_summary(part)):
                return True
    return False


def _depends_on_summary(node: exp.Expr) -> bool:
    """Whether an aggregate or a window gives a node an operand, or decides whether it is computed."""
    deciding, choice = list(node.iter_expressions()), node
    while found := choice.find_ancestor(exp.Case, exp.If, exp.Coalesce, exp.Connector):
        deciding.append(choice := found)
    return any(part.find(*_SUMMARIES) for part in deciding)


def _summarizes(step: exp.Expr) -> bool:
    return bool(step.args.get("group")) or any(
        isinstance(part, exp.AggFunc | exp.Window) for part in list_parts(step)
    )


def _picks_rows(step: exp.Expr, named: Steps, cut: set[str]) -> bool:
    """Whether fewer input rows can give a step rows that it would not have had."""
    if isinstance(step, exp.Except) or step.args.get("having") or step.args.get("qualify"):
        return True
    return any(
        list_read(part, named) & cut
        for part in list_parts(step)
        if (isinstance(part, exp.Join) and is_optional(part))
        or (isinstance(part, exp.Query) and not isinstance(part.parent, exp.From | exp.Join | exp.Query))
        or (isinstance(part, exp.Subquery) and part.arg_key == "expressions")
    )


def _may_fail(node: exp.Expr, has_times: HasTimes) -> bool:
    if isinstance(node, _NEVER_FAIL) or not isinstance(node, exp.Func | exp.Binary):
        return False
    if isinstance(node, exp.Date):
        return not (isinstance(node.this, exp.Column) and has_times(node.this))
    if not isinstance(node, exp.Cast):
        return not find_term(node)
    operand = node.this.unnest()
    is_moment = operand.is_string and operand.name[:4].isdecimal() and node.to.is_type(*_MOMENTS)
    if is_moment or operand.is_number or isinstance(operand, exp.Null):
        return False
    if node.to.is_type("date"):
        # Only a date can be shifted or truncated, whereas a bare column may hold text.
        return not (has_times(operand) if isinstance(operand, exp.Column) else find_term(operand))
    is_number = isinstance(operand.this if isinstance(operand, exp.Window) else operand, _NUMBERS)
    return not (node.to.is_type("text", "varchar") or (node.to.is_type("double") and is_number))

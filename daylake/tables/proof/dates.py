"""What single expressions say about dates: shifts, truncations, comparisons and window frames."""

from collections.abc import Callable, Iterator
from math import inf
from typing import NamedTuple

from sqlglot import exp

from daylake.tables.proof.reaches import ALL, MONTH, SAME, Reach

Place = tuple[str, str]
"""A source's alias and one of its columns."""
HasTimes = Callable[[exp.Column], bool]
"""Tells whether a column holds instants."""

_UNIT_DAYS = {"day": (1, 1), "week": (7, 7), "month": (28, 31), "quarter": (89, 92), "year": (365, 366)}
_TRUNCATIONS = {"day": SAME, "week": Reach(-6, 0), "month": MONTH}
_GIVE_DATES = (exp.Cast, exp.Date, exp.LastDay, exp.DateFromParts)
_COMPARISONS: dict[type[exp.Expr], Reach] = {
    exp.EQ: SAME,
    exp.GTE: Reach(0, inf),
    exp.GT: Reach(1, inf),
    exp.LTE: Reach(-inf, 0),
    exp.LT: Reach(-inf, -1),
}
_KEEP_TO_FRAME = (
    exp.Sum, exp.Avg, exp.Count, exp.CountIf, exp.Min, exp.Max, exp.ArgMin, exp.ArgMax, exp.Median,
    exp.Stddev, exp.StddevPop, exp.StddevSamp, exp.Variance, exp.VariancePop, exp.Corr, exp.LogicalAnd,
    exp.LogicalOr, exp.PercentileCont, exp.PercentileDisc, exp.ArrayAgg, exp.GroupConcat, exp.FirstValue,
    exp.LastValue, exp.NthValue,
)  # fmt: skip


class Term(NamedTuple):
    """A value that depends on one column alone.

    If the column holds dates, the value is a date within `reach` of the column's. An instant stands for its
    date in the query's time zone.
    """

    place: Place
    reach: Reach
    has_times: bool = False


def find_term(value: exp.Expr, has_times: HasTimes = lambda column: False) -> Term | None:
    """Return the column that a value is made from, or None unless it only shifts or truncates a date.

    An instant is never shifted, since a change of the clocks can carry it to another date.
    """
    if isinstance(value, exp.Column):
        return Term((value.table, value.name), SAME, has_times(value))
    for operand, step in _list_steps(value):
        if step and (term := find_term(operand, has_times)):
            is_instant = term.has_times and not isinstance(value, _GIVE_DATES)
            if not (is_instant and isinstance(value, exp.Add | exp.DateAdd | exp.Sub)):
                return Term(term.place, term.reach.then(step), is_instant)
    return None


def _list_steps(value: exp.Expr) -> Iterator[tuple[exp.Expr, Reach | None]]:
    """Yield each operand that may be a date, with how far the value would lie from it."""
    match value:
        case exp.Paren() | exp.Alias():
            yield value.this, SAME
        # A column of USING arrives as a choice between its sides. In inner and left joins the first counts.
        case exp.Coalesce() if not value.meta.get("written"):
            yield value.this, SAME
        case exp.Cast() if value.to.is_type("date"):
            yield value.this, SAME
        case exp.Date() if len([*value.iter_expressions()]) == 1:
            yield value.this, SAME
        case exp.Add() | exp.DateAdd():
            yield value.this, _find_offset(value.expression)
            yield value.expression, _find_offset(value.this)
        case exp.Sub() if offset := _find_offset(value.expression):
            yield value.this, offset.inverse
        case exp.TimestampTrunc() | exp.DateTrunc() if not isinstance(value.args["unit"], exp.Column):
            yield value.this, _TRUNCATIONS.get(value.text("unit").lower())
        case exp.LastDay():
            yield value.this, MONTH
        case exp.DateFromParts() if all(value.args.get(part) for part in ("year", "month", "day")):
            operand = _find_month([value.args["year"], value.args["month"]])
            if operand and _split_part(value.args["year"])[0] == "year" and _find_offset(value.args["day"]):
                yield operand, MONTH


def _find_offset(value: exp.Expr) -> Reach | None:
    """Return the days that a constant number or interval adds to a date."""
    value, unit = value.unnest(), "day"
    if isinstance(value, exp.Interval):
        value, unit = value.this.unnest(), value.text("unit").lower().removesuffix("s")
    elif value.is_string:
        return None
    if isinstance(value, exp.Neg) and value.this.is_int:
        text = f"-{value.this.name}"
    else:
        text = value.name if isinstance(value, exp.Literal) else ""
    if unit not in _UNIT_DAYS or not text.removeprefix("-").isdecimal():
        return None
    ends = [int(text) * days for days in _UNIT_DAYS[unit]]
    return Reach(min(ends), max(ends))


def _split_part(value: exp.Expr) -> tuple[str, exp.Expr]:
    """Return which part of a date a value takes, such as `year`, and that date."""
    match value:
        case exp.Year() | exp.Month():
            return value.key, value.this
        case exp.Extract(this=exp.Var() | exp.Literal()):
            return value.name.lower(), value.expression
        case exp.Anonymous(expressions=[exp.Literal() as part, day]) if value.name.lower() == "date_part":
            return part.name.lower(), day
        case exp.TimeToStr() if value.text("format") in ("%Y-%m", "%Y%m"):
            return "year and month", value.this
    return "", value


def _find_month(keys: list[exp.Expr]) -> exp.Expr | None:
    """Return a date whose year and month are both among the keys."""
    parts = [_split_part(key.unnest()) for key in keys]
    months = (
        day for part, day in parts if part == "year and month" or (part == "month" and ("year", day) in parts)
    )
    return next(months, None)


def list_bounds(condition: exp.Expr | None, has_times: HasTimes) -> Iterator[tuple[Place, Place, Reach]]:
    """Yield pairs of columns, with how far the second lies from the first wherever the condition holds."""
    match condition:
        case exp.Paren() | exp.Where() | exp.And():
            for part in condition.iter_expressions():
                yield from list_bounds(part, has_times)
        case exp.Between() if not condition.args.get("symmetric"):
            yield from _compare(condition.this, condition.args["low"], _COMPARISONS[exp.GTE], has_times)
            yield from _compare(condition.this, condition.args["high"], _COMPARISONS[exp.LTE], has_times)
        case exp.Binary() if type(condition) in _COMPARISONS:
            yield from _compare(condition.left, condition.right, _COMPARISONS[type(condition)], has_times)


def _compare(
    left: exp.Expr, right: exp.Expr, gap: Reach, has_times: HasTimes
) -> Iterator[tuple[Place, Place, Reach]]:
    """Yield the bounds that follow if `left` lies within `gap` of `right`. Two instants must be equal."""
    left = left.unnest()
    in_days = isinstance(left, exp.Sub) or (isinstance(left, exp.DateDiff) and left.text("unit") == "DAY")
    if in_days and right.is_int and (offset := _find_offset(right)):
        left, right, gap = left.this, left.expression, offset.then(gap)
    one, other = find_term(left, has_times), find_term(right, has_times)
    allows_times = gap == SAME and not in_days
    if one and other and one.has_times == other.has_times and (allows_times or not one.has_times):
        yield other.place, one.place, other.reach.then(gap).then(one.reach.inverse)
        yield one.place, other.place, one.reach.then(gap.inverse).then(other.reach.inverse)


def list_peers(
    window: exp.Window, named: dict[str, exp.Window], has_times: HasTimes
) -> Iterator[tuple[exp.Expr, Reach]]:
    """Yield values, each with how far it can differ between a row and the rows that its window reads."""
    chain = [window]
    while chain[-1].alias:
        if chain[-1].alias.lower() not in named or len(chain) > len(named):
            return
        chain.append(named[chain[-1].alias.lower()])
    keys, order, frame = (
        next((link.args[part] for link in chain if link.args.get(part)), None)
        for part in ("partition_by", "order", "spec")
    )
    yield from ((key, SAME) for key in keys or [])
    if day := _find_month(keys or []):
        yield day, MONTH
    function = window.this
    while isinstance(function, exp.Filter | exp.IgnoreNulls | exp.RespectNulls):
        function = function.this
    if order and frame and frame.text("kind").lower() == "range" and isinstance(function, _KEEP_TO_FRAME):
        first = order.expressions[0]
        reach = Reach(_find_frame_end(frame, "start").low, _find_frame_end(frame, "end").high)
        if (term := find_term(first.this, has_times)) and not term.has_times:
            yield first.this, reach.inverse if first.args.get("desc") else reach


def _find_frame_end(frame: exp.WindowSpec, end: str) -> Reach:
    bound = frame.args.get(end) or "CURRENT ROW"
    if isinstance(bound, str):
        return SAME if bound.upper() == "CURRENT ROW" else ALL
    offset = _find_offset(bound) or ALL
    return offset.inverse if frame.text(f"{end}_side").lower() == "preceding" else offset

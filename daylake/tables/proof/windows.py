"""Proving the window of each input that one day of a query's result needs.

For each date column of each step, the proof finds the input days that decide the step's rows with a
given value in that column. Whatever is not understood proves nothing, so its inputs are read whole.
"""

from collections.abc import Iterable, Mapping
from math import inf
from typing import NamedTuple

from sqlglot import exp

from daylake.tables.declarations import MAX_WINDOW_DAYS, Input, Table
from daylake.tables.proof import steps
from daylake.tables.proof.dates import Place, Term, find_term, list_bounds, list_peers
from daylake.tables.proof.edges import may_fail_at_edges
from daylake.tables.proof.reaches import ALL, MONTH, SAME, Reach
from daylake.tables.queries import name_table

_Reads = set[tuple[str, Reach]]
"""Inputs, each with some of its days. An input may be there several times."""
_Known = dict[Place, Reach]
"""How far some columns lie from the date that is asked for."""


class _Need(NamedTuple):
    """What a step needs, for its rows with one value in a date column."""

    reads: _Reads
    origins: _Reads
    """Such a row exists only if one of these has a row. Empty if it can have any date, or none."""
    has_times: bool = False
    """Whether the column holds instants, each of which stands for its date in the query's time zone."""


def prove_windows(query: exp.Expr, table: Table, inputs: Mapping[str, Table]) -> dict[str, Input]:
    """Return the windows that the query's SQL proves wide enough, by the name of the input.

    The table must have a day column, and the query's columns must already be qualified. The query's tree is
    changed in place.
    """
    _number_steps(query)
    named = {step.alias: step.this for step in query.find_all(exp.CTE)}
    if not _has_clear_names(query, named):
        return {}
    prover = _Prover(named, inputs, table.timezone or "UTC")
    try:
        need = prover.prove(query, table.column_names.index(table.day or ""))
    except RecursionError:
        return {}
    if not need or not need.origins or need.has_times != bool(table.day_zone):
        return {}
    windows = {}
    for name in {name for name, _ in need.reads}:
        reaches = [SAME, *(reach for table, reach in need.reads if table == name)]
        before, after = -min(reach.low for reach in reaches), max(reach.high for reach in reaches)
        if max(before, after) <= MAX_WINDOW_DAYS:
            month = any(reach.month for reach in reaches)
            windows[name] = Input(name, int(before), int(after), month, proved=True)
    # The planner looks for rows within the windows of the inputs' days, and on a whole input's own days.
    if any(name not in windows and reach != SAME for name, reach in need.origins):
        return {}
    bounded = {(name in windows, reach) for name, reach in need.reads if reach != ALL}
    has_edges = bounded not in ({(True, SAME)}, {(True, MONTH)})
    return {} if has_edges and may_fail_at_edges(query, named, set(windows), prover.has_times) else windows


def choose_window(proved: Input, declared: Input | None) -> Input:
    """Return the window to read: the proved one, if the declared one contains it or there is none.

    Otherwise the declared window stands, as it always does if it has `backlog`.
    """
    if declared is None:
        return proved
    if declared.backlog:
        return declared
    needed, given = (
        Reach(-inf if one.before is None else -one.before, inf if one.after is None else one.after, one.month)
        for one in (proved, declared)
    )
    needed = needed if given.month else needed.in_days
    return proved if given.low <= needed.low and needed.high <= given.high else declared


def _number_steps(query: exp.Expr) -> None:
    """Give each step a name of its own, innermost first, since a view and its reader may use the same ones.

    It stops at a step whose name is read before its end, where the name may mean an outer step.
    """
    for number, clause in enumerate(reversed(list(query.find_all(exp.With)))):
        for place, step in enumerate(clause.expressions):
            if any(_list_uses(early, step.alias) for early in clause.expressions[: place + 1]):
                return
            for named in [*_list_uses(clause.parent or clause, step.alias), step.args["alias"]]:
                named.set("this", exp.to_identifier(f"{named.name}\0{number}"))


def _list_uses(node: exp.Expr, name: str) -> list[exp.Table]:
    return [table for table in node.find_all(exp.Table) if not table.db and table.name == name]


def _has_clear_names(query: exp.Expr, named: steps.Steps) -> bool:
    """Whether each name of a step, and each position of a column, can mean only one thing."""
    return not (
        len(named) != len(list(query.find_all(exp.CTE)))
        or any(clause.recursive for clause in query.find_all(exp.With))
        or any(source.args.get("joins") for source in query.find_all(exp.Table, exp.Subquery))
        or any(not isinstance(star.parent, exp.Count) for star in query.find_all(exp.Star))
        # Unnesting a struct gives several columns.
        or (query.find(exp.Explode) and query.find(exp.SetOperation, exp.Struct))
    )


def _list_sources(select: exp.Select) -> list[tuple[str, exp.Expr]]:
    """Return the alias and the node of each source that a SELECT reads from.

    Where brackets are nested, the alias may be on any of them.
    """
    found = []
    for clause in filter(None, [select.args.get("from_"), *(select.args.get("joins") or [])]):
        source = clause.this
        while isinstance(source, exp.Subquery) and not source.alias:
            source = source.this
        found.append((source.alias, clause.this))
    return found


def _list_optional(select: exp.Select) -> dict[str, exp.Join]:
    joins = zip(_list_sources(select)[1:], select.args.get("joins") or [], strict=True)
    return {alias: join for (alias, _), join in joins if steps.is_optional(join)}


def _is_followable(select: exp.Select) -> bool:
    aliases = [alias for alias, _ in _list_sources(select)]
    return steps.is_plain_select(select) and len(set(aliases)) == len(aliases)


def _move(reads: _Reads, start: Reach) -> _Reads:
    return {(name, ALL if reach == ALL else start.then(reach)) for name, reach in reads}


def _measure(reads: Iterable[tuple[str, Reach]]) -> float:
    return sum(min(reach.width, 2 * MAX_WINDOW_DAYS) for _, reach in reads)


class _Prover:
    def __init__(self, named: steps.Steps, inputs: Mapping[str, Table], zone: str) -> None:
        self.named, self.inputs, self.zone = named, inputs, zone
        self._proved: dict[tuple[int, int], _Need | None] = {}

    def prove(self, step: exp.Expr, position: int) -> _Need | None:
        """Return what one column of a step needs, or None unless it is known to hold dates or instants."""
        if (key := (id(step), position)) not in self._proved:
            self._proved[key] = self._prove(step, position) if steps.is_understood(step) else None
        return self._proved[key]

    def _prove(self, step: exp.Expr, position: int) -> _Need | None:
        if isinstance(step, exp.Subquery):
            return self.prove(step.this, position)
        if isinstance(step, exp.SetOperation):
            left, right = self.prove(step.left, position), self.prove(step.right, position)
            if not left or not right or left.has_times != right.has_times:
                return None
            origins = left.origins | right.origins if left.origins and right.origins else set()
            origins = origins if isinstance(step, exp.Union) else left.origins
            return _Need(left.reads | right.reads, origins, left.has_times)
        if isinstance(step, exp.Select) and _is_followable(step) and position < len(step.selects):
            return self._prove_select(step, step.selects[position].unalias())
        return None

    def _prove_select(self, select: exp.Select, day: exp.Expr) -> _Need | None:
        """Return what a SELECT needs for its rows with one value of the expression `day`.

        GROUP BY needs no special care, since a day that is made from a bare column is the same in a whole
        group.
        """
        term, optional = find_term(day, self.has_times), _list_optional(select)
        if not term or term.place[0] in optional or not self._follow(select, term.place):
            return None
        own = self._spread(select, {term.place: term.reach.inverse})
        required = {place: reach for place, reach in own.items() if place[0] not in optional}
        reads = self._read(select, own)
        named = {window.name.lower(): window for window in select.args.get("windows") or []}
        for window in steps.list_parts(select):
            if isinstance(window, exp.Window) and window.arg_key != "windows":
                peers = []
                for value, gap in list_peers(window, named, self.has_times):
                    if (key := find_term(value, self.has_times)) and key.place in required:
                        start = SAME if value == day else required[key.place].then(key.reach)
                        peers.append(Term(key.place, start.then(gap).then(key.reach.inverse)))
                if not peers:
                    return None
                nearest = min(peers, key=lambda peer: peer.reach.width)
                reads |= self._read(select, self._spread(select, {nearest.place: nearest.reach}))
        origins = (
            _move(need.origins, reach)
            for place, reach in required.items()
            if (need := self._follow(select, place)) and need.origins
        )
        return _Need(reads, next(origins, set()), term.has_times)

    def has_times(self, column: exp.Column) -> bool:
        """Return whether a column is known to hold instants."""
        select = column.parent_select
        while select and column.table not in dict(_list_sources(select)):
            select = select.parent_select
        return bool(select and (need := self._follow(select, (column.table, column.name))) and need.has_times)

    def _follow(self, select: exp.Select, place: Place) -> _Need | None:
        """Return what a column of one of a SELECT's own sources needs."""
        source, column = dict(_list_sources(select)).get(place[0]), place[1]
        if source is None or not steps.is_understood(source) or source.alias_column_names:
            return None
        if isinstance(source, exp.Table) and source.db:
            table = self.inputs[name_table(source)]
            if column == (table.day or "").lower() and table.day_zone in (None, self.zone):
                day = {(name_table(source), SAME)}
                return _Need(day, day, bool(table.day_zone))
            is_date = any(one.name.lower() == column and one.type == "date" for one in table.columns)
            return _Need({(name_table(source), ALL)}, set()) if is_date else None
        if isinstance(source, exp.Table):
            source = self.named.get(source.name) if isinstance(source.this, exp.Identifier) else None
        if not isinstance(source, exp.Query) or (source.parent and source.parent.alias_column_names):
            return None
        names = source.named_selects
        is_clear = names.count(column) == 1 and len(names) == len(source.selects)
        return self.prove(source, names.index(column)) if is_clear else None

    def _spread(self, select: exp.Select, start: _Known) -> _Known:
        """Add the date columns that the conditions of a SELECT tie to those that are known."""
        known, optional = dict(start), _list_optional(select)
        inner = [
            join.args.get("on") for join in select.args.get("joins") or [] if not steps.is_optional(join)
        ]
        bounds = [
            bound
            for condition in [*inner, select.args.get("where")]
            for bound in list_bounds(condition, self.has_times)
            if bound[0][0] not in optional and bound[1][0] not in optional
        ]
        for alias, join in optional.items():
            found = list_bounds(join.args.get("on"), self.has_times)
            bounds += [bound for bound in found if bound[1][0] == alias]
        bounds = [bound for bound in bounds if self._follow(select, bound[1])]
        for _ in bounds:
            for origin, place, gap in bounds:
                if origin in known:
                    known[place] = known.get(place, ALL).narrow(known[origin].then(gap))
        return {place: reach for place, reach in known.items() if reach.width < inf}

    def _read(self, select: exp.Select, known: _Known) -> _Reads:
        """Return what decides those rows of a SELECT's sources and subqueries that `known` describes."""
        reads, followed = _Reads(), set[int]()
        for alias, source in _list_sources(select):
            choices = [
                _move(need.reads, reach)
                for place, reach in known.items()
                if place[0] == alias and (need := self._follow(select, place))
            ]
            reads |= min(choices, key=_measure) if choices else self._read_whole(source)
            followed.update(map(id, [source, *steps.list_parts(source)]))
        for inner in filter(steps.is_step, steps.list_parts(select)):
            if id(inner) in followed:
                continue
            if isinstance(inner, exp.Select) and _is_followable(inner):
                hidden = dict(_list_sources(inner))
                outer = {place: reach for place, reach in known.items() if place[0] not in hidden}
                reads |= self._read(inner, self._spread(inner, outer))
            else:
                reads |= self._read_whole(inner)
        return reads

    def _read_whole(self, node: exp.Expr) -> _Reads:
        return {(name, ALL) for name in steps.list_read(node, self.named)}

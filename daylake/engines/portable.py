"""The SQL that gives the same rows on Spark as on DuckDB. No other SQL is translated for Spark.

`tests/test_translation.py` compares the two engines on every entry of these lists.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum
from textwrap import shorten
from typing import Any

import duckdb
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.optimizer.scope import traverse_scope

from daylake.engines.duckdb import DuckDBEngine, open_duckdb
from daylake.errors import DaylakeError
from daylake.tables.declarations import Column, Table
from daylake.tables.queries import list_tables, parse_query
from daylake.tables.sql import cast, identifier, list_parameters, literal, render, select_nothing

_Node = dict[str, Any]

_NUMBERS = ("integer", "decimal", "double")
_ORDERED = (*_NUMBERS, "text", "date", "timestamptz")
_TYPES = (*_ORDERED, "boolean")
_CALLS = [
    *(f"a column of {kind}" for kind in (*_TYPES, "blob", "null")),
    *(f"{sign}({kind}, {kind})" for sign in ("=", "!=", "<", "<=", ">", ">=") for kind in _TYPES),
    *(f"{sign}({kind}, {kind})" for sign in "+-*" for kind in _NUMBERS),
    *(f"between({kind}, {kind}, {kind})" for kind in _ORDERED),
    *(f"{name}({kind})" for name in ("-", "abs") for kind in _NUMBERS),
    *(f"{name}({kind})" for name in ("greatest", "least") for kind in _ORDERED),
    *(f"{name}({kind})" for name in ("year", "quarter", "month", "day") for kind in ("date", "timestamptz")),
    *["/(double, double)", "//(integer, integer)", "%(integer, integer)", "floor(double)"],
    *["+(date, days)", "-(date, days)", "date_diff(text, date, date)", "date_trunc(text, date)"],
    *["epoch_us(timestamptz)", "||(text, text)", "like(text, text)", "lower(text)", "length(text)"],
    *["substring(text, integer)", "substring(text, integer, integer)"],
    *["regexp_matches(text, text)", "regexp_extract(text, text, integer)"],
    *["string_split(text, text)", "list_distinct(string_split)", "len(list_distinct)"],
    *(f"{name}({kind})" for name in ("min", "max", "count", "distinct count") for kind in _TYPES),
    *(f"{name}(text, {kind})" for name in ("arg_min", "arg_max") for kind in _ORDERED),
    *["count_star()", "sum(integer)", "sum(decimal)", "string_agg(text, text)"],
    *(f"window {name}({kind})" for name in ("min", "max", "count") for kind in _ORDERED),
    *(f"window {name}({kind}, integer, {kind})" for name in ("lag", "lead") for kind in _ORDERED),
    *(f"window {name}()" for name in ("row_number", "rank", "rank_dense", "count")),
    *["window sum(integer)", "window sum(decimal)"],
    *(f"a conversion from integer to {kind}" for kind in _NUMBERS),
    *(f"a cast from integer to {kind}" for kind in (*_NUMBERS, "text")),
    *["a conversion from decimal to decimal", "a cast from decimal to decimal", "a cast from date to text"],
    *["a cast from boolean to integer", "a cast from floor to integer", "a cast from timestamptz to date"],
    *["a cast from timestamp to date", "*(integer, decimal)"],
]
"""What DuckDB's plan may hold. A conversion is a cast that the query does not spell out."""

_SYNTAX = """
    Select.with_.distinct.expressions.from_.joins.where.group.having.windows.qualify.order From Where Having
    Qualify Group.expressions Order.expressions Ordered.desc.nulls_first With.expressions Distinct.expressions
    CTE.alias.materialized Subquery.alias Table.db.alias TableAlias Union.distinct.with_ Paren
    Join.on.using.inner.cross.left.right.full.outer Alias.alias Column.table Identifier.quoted Star.except_
    Window.partition_by.order.spec.alias.over WindowSpec.rows.start.end.unbounded.preceding.following.current
    Literal.is_string Boolean Null Interval.unit Var.year.quarter.month.day Cast.to DataTypeParam
    DataType.expressions.int.bigint.decimal.double.text.date
    And Or Not Is EQ NEQ LT LTE GT GTE Between.low.high In.expressions.query Like.negate Exists
    Case.ifs.default If.true Coalesce.expressions Nullif Add Sub Mul Div IntDiv Mod Neg Abs Floor
    Greatest.expressions.ignore_nulls Least.expressions.ignore_nulls Anonymous.epoch_us.expressions
    Extract Year Quarter Month Day DateDiff.unit.date_part_boundary TimestampTrunc.unit
    DPipe.safe Lower Length Substring.start.length RegexpLike RegexpExtract.group.null_if_pos_overflow
    Split ArrayDistinct Count.big_int Sum Min Max ArgMin ArgMax GroupConcat.separator
    RowNumber Rank DenseRank Lag.offset Lead.offset
"""
"""The nodes that SQLGlot's tree may have, each with the clauses and keywords that it may have."""

PORTABLE = frozenset(_CALLS).union(
    f"{node} {clause}".strip()
    for node, *clauses in (entry.split(".") for entry in _SYNTAX.split())
    for clause in ("", *clauses)
)

_CHARACTER = r"(?:[^\\\[\](){}|?*+^$]|\\[^\w\s]|\\[dw]|\[\^?-?(?:\w-\w|[\w ./?#=;:,+]|&(?!&)|\\[^\w\s])+-?\])"
_REPEAT = r"(?:\?|\{\d(?:,\d)?\})"
_PATTERN = rf"(?:{_CHARACTER}(?:[*+]|{_REPEAT})?|[|^$]|\((?:\?:)?|\)%s)*"
_CONSTANTS = {
    "substring": (None, r"[1-9]\d{0,8}", r"\d{1,9}"),
    "like": (None, r"[^\\]*"),
    "date_diff": ("day",),
    "date_trunc": ("year|quarter|month",),
    "string_split": (None, r"[^\\]"),
    "regexp_matches": (None, _PATTERN % f"{_REPEAT}?"),
    # Java may keep what a repeated group took in an attempt that failed.
    "regexp_extract": (None, _PATTERN % "", r"\d"),
    "window lag": (None, r"\d{1,9}", "null"),
    "window lead": (None, r"\d{1,9}", "null"),
}
"""The arguments that must be constants, and the form of each."""
_NAMES = {
    **dict.fromkeys(["tinyint", "smallint", "bigint", "hugeint"], "integer"),
    **{"varchar": "text", "timestamp with time zone": "timestamptz", "~~": "like", "substr": "substring"},
    **{"!~~": "like", "__between": "between"},
}
_WITH_KEYWORDS = (exp.Join, exp.WindowSpec, exp.DataType, exp.Var, exp.Anonymous)
_UNREADABLE = "SQL that cannot be analysed"
MAX_SCALE = 6
"""Spark rounds a wide result of arithmetic to this many decimal places."""


def find_unportable(table: Table, inputs: Mapping[str, Table]) -> str | None:
    """Return the name of the first part of the table's SQL, audits and tallies that is not in `PORTABLE`.

    None means that Spark gives the same rows as DuckDB. `inputs` has, by name, at least the tables that the
    SQL and the audits read.
    """
    return next((part for part in list_parts(table, inputs) if part not in PORTABLE), None)


def list_parts(table: Table, inputs: Mapping[str, Table]) -> Iterator[str]:
    """Yield a name for each part of the table's SQL, audits and tallies."""
    tables = {**inputs, table.name: table, "main.staged": table}
    tallies = (f"select 1 from staged where {test}" for test in table.tallies.values())
    try:
        with open_duckdb(200, None, threads=1) as engine:
            if table.sql:
                yield from _list_query(engine, table.sql, tables, table.columns)
            for sql in filter(None, [*(audit.sql for audit in table.audits), *tallies]):
                # A timestamp's day has a translation of its own.
                plain = sql.replace(table.day_sql, "cast(null as date)") if table.day_zone else sql
                yield from _list_query(engine, plain, tables, ())
    except (DaylakeError, SqlglotError, duckdb.Error):
        yield _UNREADABLE


def _list_query(
    engine: DuckDBEngine, sql: str, tables: Mapping[str, Table], stored: Sequence[Column]
) -> Iterator[str]:
    query, schemas = parse_query(sql := render(sql, list_parameters())), dict[str, Any]()
    for node in query.walk():
        yield from _list_syntax(node)
    for name in tables.keys() & {"main.staged", *list_tables(query)}:
        schema, short = name.split(".")
        schemas.setdefault(schema, {})[short] = dict.fromkeys(tables[name].column_names, "unknown")
        engine.fetch(f'create schema if not exists "{schema}"')
        engine.fetch(f'create table if not exists "{schema}"."{short}" as {select_nothing(tables[name])}')
    if stored:
        sql = f"select {', '.join(cast(identifier(one.name), one) for one in stored)} from ({sql})"
    plan = engine.fetch(f"select json_serialize_plan({literal(sql)}, optimize := false)")[0][0]
    yield from _list_planned(plan, sql.encode())
    qualify(query, "duckdb", "main", schema=schemas, expand_alias_refs=False, validate_qualify_columns=False)
    yield from _list_doubtful_names(query, stored)


def _list_syntax(node: exp.Expr) -> Iterator[str]:
    """Yield the node's entries in `PORTABLE`. A part that is not on that list is named by its SQL."""
    if misuse := _find_misuse(node):
        yield misuse
    clauses = [""]
    for key, value in node.args.items():
        if isinstance(node, _WITH_KEYWORDS) and value and isinstance(value, str | Enum):
            clauses.append(str(getattr(value, "value", value)).split()[0].lower())
        elif value and key not in ("this", "expression"):
            clauses.append(key)
    for clause in clauses:
        entry, value = f"{type(node).__name__} {clause}".strip(), node.args.get(clause)
        shown = value if isinstance(value, exp.Expr) else node
        yield entry if entry in PORTABLE else f"`{shorten(shown.sql('duckdb'), 60, placeholder=' ...')}`"


def _find_misuse(node: exp.Expr) -> str | None:
    """Name what is on the list, but in a place where Spark would refuse it or read it differently."""
    parent = node.parent
    match node:
        case exp.Qualify() if isinstance(parent, exp.Select) and (
            (parent.is_star and parent.parent)
            or any(map(parent.args.get, ("distinct", "joins", "group", "having", "windows", "order")))
        ):
            return "`qualify` beside other clauses, or with `*` in a subquery"
        case exp.Order() if parent and parent.parent and not isinstance(parent, exp.Window):
            return "`order by` in a subquery or an aggregate"
        case exp.Join() if not (node.args.get("on") or node.kind == "CROSS") and (
            not node.args.get("using") or (parent and parent.is_star)
        ):
            return "a join by a comma, or by `using` under `select *`"
        case exp.Window(this=exp.RowNumber() | exp.Rank() | exp.DenseRank() | exp.Lag() | exp.Lead()) if (
            node.args.get("spec") or not node.args.get("order")
        ):
            return "a ranking, `lag` or `lead` with a frame, or without its own `order by`"
        case exp.RegexpLike() | exp.RegexpExtract() if not node.expression.unnest().is_string:
            return "a regular expression that is not quoted text"
        case exp.Greatest() | exp.Least() if any(one.unnest().is_string for one in node.iter_expressions()):
            return "quoted text in `greatest` or `least`"
        case exp.Subquery() if not isinstance(parent, exp.From | exp.Join | exp.In):
            return "a subquery that stands for a value"
        case exp.Select() if isinstance(parent, exp.Exists) and (
            {key for key, value in node.args.items() if value} != {"expressions", "from_", "where"}
            or not all(isinstance(one, exp.Literal) for one in node.expressions)
            or len(list(node.find_all(exp.Select))) > 1
        ):
            return "`exists` with more than `select 1 from ... where ...`"
        case exp.In() | exp.Exists() if node.find(exp.Select):
            # Spark gives false in place of null, which only a plain filter cannot tell apart.
            above = parent.parent if isinstance(parent, exp.Not) else parent
            while isinstance(above, exp.And | exp.Or | exp.Paren):
                above = above.parent
            return None if isinstance(above, exp.Where) else "a subquery outside a plain filter"
    if isinstance(node, exp.Predicate | exp.Not) and isinstance(parent, exp.Predicate):
        return "a test of a test without brackets"
    return None


def _list_doubtful_names(query: exp.Query, stored: Sequence[Column]) -> Iterator[str]:
    """Yield a description of each use of a name that Spark may read differently.

    The query's columns must be tied to their tables already, except those that may mean one of its own
    results.
    """
    if stored and query.named_selects != [column.name.lower() for column in stored]:
        yield "a column with no name of its own"
    # SQLGlot moves all steps to the top, where a build reads the rows that it keeps as `carried`.
    steps = [step.alias for step in query.find_all(exp.CTE)] + ["carried"] * bool(stored)
    selects = [one for one in query.find_all(exp.Select) if not isinstance(one.parent, exp.Union)]
    for names in (steps, *(one.named_selects for one in selects)):
        yield from (f"a second use of the name {name}" for name in names if names.count(name) > 1)
    for scope in traverse_scope(query):
        is_correlated = any(column.table for column in scope.external_columns)
        if is_correlated and not isinstance(scope.expression.parent, exp.Exists):
            yield "a correlated subquery"
    ordering = query.args["order"].expressions if query.args.get("order") else []
    for column in (one for one in query.find_all(exp.Column) if not one.table):
        results = column.parent_select.selects if column.parent_select else []
        meant = [one.unalias() for one in results if one.alias == column.name]
        is_same = all(isinstance(one, exp.Column) and one.name == column.name for one in meant)
        is_key = isinstance(column.parent, exp.Group) or any(column.parent is one for one in ordering)
        if not is_key and not (is_same and column.find_ancestor(exp.Having, exp.Qualify)):
            yield f"the use of {column.name} in the select that defines it"


def _list_planned(plan: str, sql: bytes) -> Iterator[str]:
    nodes: list[_Node] = []

    def keep(node: _Node) -> _Node:
        nodes.append(node)
        return node

    if json.loads(plan, object_hook=keep)["error"]:
        yield _UNREADABLE
    for node in nodes:
        kind, role = str(node.get("type")), node.get("expression_class")
        if role and _find_scale(node) > MAX_SCALE:
            yield f"a decimal with over {MAX_SCALE} places"
        elif role == "BOUND_REF":
            yield f"a column of {_name_type(node)}"
        elif kind == "OPERATOR_CAST":
            yield from _name_cast(node, sql)
        elif role in ("BOUND_FUNCTION", "BOUND_AGGREGATE", "BOUND_WINDOW"):
            yield _name_call(node)


def _find_scale(node: _Node) -> int:
    return int((_read_type(node).get("type_info") or {}).get("scale", 0))


def _read_type(node: _Node) -> Any:
    return node["value"]["type"] if "value" in node else node.get("return_type", {"id": "boolean"})


def _name_type(node: _Node) -> str:
    kind, span = _read_type(node)["id"].lower(), node.get("value", {}).get("value")
    if kind == "list" and "qname" in node:
        return _name_function(node)
    if kind == "interval" and span and not (span["months"] or span["micros"]):
        return "days"
    return str(_NAMES.get(kind, kind))


def _name_function(node: _Node) -> str:
    name = node["qname"]["path"][-1] if "qname" in node else node["type"].removeprefix("WINDOW_").lower()
    window = "window " * (node["expression_class"] == "BOUND_WINDOW")
    distinct = "distinct " * bool(node.get("distinct") or node.get("aggregate_type") == "DISTINCT")
    return f"{window}{distinct}{'ordered ' * bool(node.get('order_bys'))}{_NAMES.get(name, name)}"


def _read_constant(node: _Node) -> str | None:
    while node["type"] == "OPERATOR_CAST":
        node = node["children"][0]
    return str(node["value"].get("value", "null")) if "value" in node else None


def _name_call(node: _Node) -> str:
    name, arguments = _name_function(node), node.get("children", [])
    for argument, form in zip(arguments, _CONSTANTS.get(name, ()), strict=False):
        if form and ((value := _read_constant(argument)) is None or not re.fullmatch(form, value, re.ASCII)):
            return f"{name} with {'an argument that is no constant' if value is None else repr(value)}"
    kinds = [_name_type(one) for one in arguments]
    return f"{name}({', '.join(kinds[:1] if name in ('greatest', 'least') else kinds)})"


def _name_cast(node: _Node, sql: bytes) -> Iterator[str]:
    child, place = node["children"][0], node["query_location"]
    source, target, constant = _name_type(child), _name_type(node), _read_constant(child)
    form = rb"(cast\s*\(|::).*" + rb"(varchar|text|string)\W*" * (target == "text")
    text = sql[place : place + node["query_location_length"]].lower()
    is_written = place != child["query_location"] and re.fullmatch(form, text, re.DOTALL)
    is_day = (source, target) == ("text", "date") and re.fullmatch(r"\d{4}-\d\d-\d\d", constant or "")
    is_short = (source, target) == ("decimal", "double") and re.fullmatch(r"-?\d{1,15}", constant or "")
    if source == target == "decimal" and (gain := _find_scale(node) - _find_scale(child)):
        # Where decimals meet, Spark may drop the places that only one of them has.
        source += "" if gain > 0 and (is_written or constant) else " with other places"
    elif (source, target) == ("double", "integer") and _name_function(child) == "floor":
        source = "floor"
    if not (source == "null" or source == target not in ("integer", "decimal") or is_day or is_short):
        yield f"a {'cast' if is_written else 'conversion'} from {source} to {target}"

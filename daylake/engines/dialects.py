"""Translating our SQL, which is in DuckDB's dialect, for Spark and BigQuery."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

import sqlglot
from sqlglot import exp

from daylake.errors import DaylakeError

Dialect = Literal["spark", "bigquery"]


def translate(sql: str, dialect: Dialect, tables: Mapping[str, str]) -> str:
    """Return a query in DuckDB's dialect translated into another, or raise if that cannot be done.

    `tables` gives, in DuckDB's dialect, what to read in place of each table.
    """

    def replace_table(node: exp.Table) -> exp.Expr:
        name = (f"{node.db}.{node.name}" if node.db else node.name).lower()
        if name not in tables:
            return node
        source = sqlglot.parse_one(f"select * from {tables[name]}", dialect="duckdb").args["from_"].this
        return exp.alias_(source, node.alias_or_name, table=True)

    query = sqlglot.parse_one(sql, dialect="duckdb")
    for step in query.find_all(exp.CTE):
        step.set("materialized", None)
    for column in query.find_all(exp.Column):
        if f"{column.db}.{column.table}".lower() in tables:
            column.set("db", None)
    for table in list(query.find_all(exp.Table)):
        table.replace(replace_table(table))
    for node in reversed(list(query.walk())):
        if isinstance(node, exp.Anonymous) and node.name.lower() == "epoch_us":
            node.set("this", "unix_micros")
        elif isinstance(node, exp.Paren) and node.this.is_string:
            # A variable's text comes in brackets, which would hide a pattern from the rewrites.
            node.replace(node.this)
        elif (changed := _REWRITES[dialect](node)) is not node:
            node.replace(changed)
    try:
        return query.sql(dialect=dialect, comments=False, unsupported_level=sqlglot.ErrorLevel.RAISE)
    except sqlglot.UnsupportedError as error:
        raise DaylakeError(f"The SQL cannot be translated for {dialect}: {error}") from None


def _find_clock(node: exp.Expr) -> tuple[exp.Expr, exp.Expr] | None:
    """Return the time zone and the instant, if the node gives the local time of an instant in a zone."""
    match node:
        case exp.UnixToTime(this=exp.Anonymous(name="unix_micros", expressions=[instant])):
            zone = exp.Literal.string("UTC")
        case exp.Anonymous(name="timezone", expressions=[zone, instant]):
            pass
        case _:
            return None
    return (zone, instant) if isinstance(instant, exp.Cast) and instant.to.is_type("timestamptz") else None


_SPARK_FORMS: Mapping[type[exp.Expr], str] = {
    # Spark divides decimals as decimals, and fails where DuckDB gives an infinity.
    exp.Div: "coalesce(try_divide(double(:a), :b), double(:a) * power(:b, -1))",
    # Spark's own gives a bigint, whatever the size of the number.
    exp.Floor: "(rint(:a) - int(rint(:a) > :a))",
    # Java gives these two letters a dot of their own, and another form at the end of a word.
    exp.Lower: "lower(translate(:a, 'İΣ', 'iσ'))",
    # DuckDB passes over the rows whose value is null.
    exp.ArgMin: "min_by(:a, if(isnull(:a), null, :b))",
    exp.ArgMax: "max_by(:a, if(isnull(:a), null, :b))",
    # LISTAGG needs Spark 4.
    exp.GroupConcat: "if(count(:a) > 0, concat_ws(:b, collect_list(:a)), null)",
}
"""What Spark runs in place of a function, whose arguments are `:a` and `:b`."""
_JAVA_SIGNS = {"$": r"\z", ".": r"[^\n]"}
"""In Java, `$` also matches before a last line break, and `.` knows more kinds of line break."""


def _for_spark(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.Cast) and node.to.is_type("date") and (clock := _find_clock(node.this)):
        # A cast would take the date in the session's zone.
        day = "date_from_unix_date(int(floor(unix_seconds(from_utc_timestamp(:instant, :zone)) / 86400)))"
        return exp.replace_placeholders(sqlglot.parse_one(day), zone=clock[0], instant=clock[1])
    if isinstance(node, exp.Anonymous) and node.name.lower() == "hash":
        # Spark's hash passes over nulls, so a value could move to the next column unnoticed.
        parts = [part for column in node.expressions for part in (column.copy(), column.is_(exp.null()))]
        return exp.Anonymous(this="xxhash64", expressions=parts)
    if isinstance(node, exp.Length) and isinstance(node.this, exp.ArrayDistinct):
        return exp.Anonymous(this="array_size", expressions=[node.this.copy()])
    if isinstance(node, exp.RegexpLike | exp.RegexpExtract) and node.expression.is_string:
        signs = r"\\.|\[(?:\\.|[^]])*\]|[$.]"
        pattern = re.sub(signs, lambda sign: _JAVA_SIGNS.get(sign[0], sign[0]), node.expression.name)
        node.set("expression", exp.Literal.string(pattern))
    if isinstance(node, exp.DateDiff) and node.text("unit").lower() == "day":
        # Spark's count of whole days is one short where the clocks skip a midnight.
        return exp.Anonymous(this="datediff", expressions=[node.this.copy(), node.expression.copy()])
    if form := _SPARK_FORMS.get(type(node)):
        second = node.expression or node.args.get("separator") or exp.Literal.string(",")
        return exp.replace_placeholders(sqlglot.parse_one(form, dialect="spark"), a=node.this, b=second)
    return node


def _for_bigquery(node: exp.Expr) -> exp.Expr:
    if isinstance(node, exp.Length | exp.ArraySize) and isinstance(node.this, exp.ArrayDistinct):
        # BigQuery has no function for an array's distinct elements.
        count = sqlglot.parse_one(
            "(select count(distinct element) from unnest(:items) as element)", dialect="bigquery"
        )
        return exp.replace_placeholders(count, items=node.this.this.copy())
    return node


_REWRITES: Mapping[Dialect, Callable[[exp.Expr], exp.Expr]] = {"spark": _for_spark, "bigquery": _for_bigquery}

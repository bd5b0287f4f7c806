"""Every entry of the list of portable SQL gives the same values on real Spark as on DuckDB."""

from dataclasses import replace
from itertools import product

import pytest

from daylake.engines import spark_task
from daylake.engines.duckdb import DuckDBEngine, open_duckdb
from daylake.engines.portable import PORTABLE, find_unportable, list_parts
from daylake.engines.spark_requests import describe_request
from daylake.project.loading import load_project
from daylake.services.databricks.engine import DatabricksEngine
from daylake.storage.staging import PERIOD, StageRequest
from daylake.storage.transaction import select_typed
from daylake.tables.declarations import Audit, Column, Table, TableFiles
from daylake.tables.sql import literal, name_type, select_nothing
from daylake.transform.engines import Engines
from tests.support.databricks import use_databricks
from tests.support.shipped import FILES

ZONE = "America/Sao_Paulo"
"""Its clocks skipped the midnight that began 2018-11-04, and went back at the end of 2018-02-17."""
VALUES = {
    "i": ("long", ["0", "1", "-1", "2", "7", "-7", "12", "-100", "2147483647", "-2147483648"]),
    "d": ("decimal(18,4)", ["0", "10.99", "-10.99", "2.5", "-2.5", "0.0001", "1", "1234.5678"]),
    "f": ("double", ["0", "-0.0", "0.1", "-2.5", "7", "1e300", "-1e-20", "nan", "inf", "-inf"]),
    "s": ("string", ["", " a", "a ", "A", "ab\n", "a\rb", "ΟΔΟΣ İß", "😀é/ｱ//ｱ", "ｱ", "a\\b%_'${x}", "www.a1.b"]),
    "t": ("date", ["2020-02-29", "2021-02-28", "2021-01-31", "2020-12-31", "2018-11-04", "2018-11-05", "1969-12-31", "1582-10-10", "0001-01-09"]),
    "z": ("timestamp", ["2020-03-01 02:59:59.999999Z", "2020-03-01 03:00:00Z", "2021-01-01 00:00:00Z", "2018-11-04 03:00:00Z", "2018-02-18 02:30:00Z", "1969-12-31 23:59:59.5Z"]),
    "b": ("boolean", ["true", "false"]),
    "x": ("binary", ["", "\\xFF\\x00"]),
}  # fmt: skip
SIDE = 1 + max(len(values) for _, values in VALUES.values())
PAIRS = Table(
    "m.pairs",
    "Every pair of each type's values and null, in columns such as `i` and `i2`.",
    (
        *(Column(name, "long") for name in ("id", "g")),
        *(Column(name + end, kind) for name, (kind, _) in VALUES.items() for end in ("", "2")),
    ),
)
NUMBERS, ORDERED, ALL = "idf", "idfstz", "idfstzb"
SIGNS = ("=", "<>", "<", "<=", ">", ">=")
PATTERNS = [
    *["^$", "b$", "a.b", "^.{2}/", "^(a|ab)$", r"^(?:w+\.)?\w\d(\.[a-z]{1,3}){0,2}$", r"[^a-z/]+$"],
    *[r"[-_ ]?a\\b", r"\$\{", "(^|/)ｱ*$"],
]
CAPTURES = [("(a|ab)(.*)", 2), ("^([^/?]+)(?:[/?]|$)", 1), ("(a)|(w)", 2), (r"\w+$", 0), ("(b?)$", 1)]
FROM_THE_START = "over (partition by g order by id rows between unbounded preceding and current row)"
EXPRESSIONS = [
    *["x", "null", "true", "'a\\b''${env:HOME}\n😀'", "1e3", "1.50", "date '2020-02-29'", "t > '2020-02-29'"],
    *(f"{v} {sign} {v}2" for v, sign in product(ALL, SIGNS)),
    *(f"{one} {sign} {other}" for one, other in [("i", "i2"), ("f", "f2"), "di", "fi"] for sign in "+-*"),
    *["d + d2", "d - d2", "(i - 1) * 2"],
    *["i * 1.5", "d * 1.25", "d + 1.5", "f * 0.1", "d = i", "f = i", "f < 0.1", "coalesce(d, i, 0.5)", "d * i2 * 3"],
    *(form.format(v) for v in NUMBERS for form in ("-{}", "abs({})")),
    *(f"{name}({v}, {v}2)" for v in ORDERED for name in ("greatest", "least")),
    *(form.format(v) for v in ALL for form in ("nullif({0}, {0}2)", "coalesce({0}, {0}2)", "{0} is null")),
    *["i / i2", "f / f2", "i / 3.0", "1.0 / i", "1 + f / 2 * 3", "i // nullif(i2, 0)", "i % nullif(i2, 0)", "7 * i // 2"],
    *["floor(f)", "floor(i)", "cast(floor(i / 3) as bigint)", "greatest(t, date '2020-06-01')", "coalesce(t, '2020-06-01')"],
    *(f"coalesce({v}, {v}2) between {v}2 and {v}" for v in ORDERED),
    *["b and b2", "b or b2", "not b", "s is not null", "i in (1, i2, null)", "s not in ('a', s2)", "i not between 0 and i2"],
    *["case when b then i when b2 then d end", "case i when 1 then s when i2 then 'same' else s2 end"],
    *(f"{name}({v})" for v in "tz" for name in ("year", "quarter", "month", "day")),
    *(f"extract({name} from {v})" for v in "tz" for name in ("year", "quarter", "month", "day")),
    *(f"cast(date_trunc('{name}', t) as date)" for name in ("year", "quarter", "month")),
    *["cast(t + interval 1 day as date)", "cast(t - interval '2 day' as date)", "date_diff('day', t, t2)"],
    *["epoch_us(z)", "z::date", "t::varchar", "i::varchar", "b::integer", "i::int", "i::double"],
    *["i::decimal(20, 0)", "d::decimal(30, 6)", "d::decimal(12, 4)"],
    *["s || s2", "lower(s)", "length(s)", "substring(s, 2)", "substring(s, 1, 2)", "substring(s, 3, 0)"],
    *(f"s like '{pattern}'" for pattern in ("a%", "_", "_é%", "%b", "a_b", "%.%", "")),
    *["s not like 'a%'", "len(list_distinct(string_split(s, '/')))", "len(list_distinct(string_split(s, '.')))"],
    *(f"regexp_matches(s, '{pattern}')" for pattern in PATTERNS),
    *["regexp_matches(s, ('b$'))", "date_diff(('day'), t, t2)"],
    *(f"regexp_extract(s, '{pattern}', {group})" for pattern, group in CAPTURES),
    *(f"{name}({v}) {FROM_THE_START}" for v in ORDERED for name in ("min", "max", "count")),
    *(f"{name}({v}, 2) over (order by id)" for v in ORDERED for name in ("lag", "lead")),
    *(f"rank() over (order by {v}), dense_rank() over (order by {v} desc)".split(", ")[at] for v in ORDERED for at in (0, 1)),
    *["row_number() over (partition by f order by s nulls first, id)", "count(*) over (partition by s)"],
    *["sum(i) over (order by d)", "sum(d) over (order by id rows between 1 preceding and 2 following)"],
]  # fmt: skip
AGGREGATES = [
    *(f"{name}{v}{end})" for v in ALL for end in ("", "2") for name in ("min(", "max(", "count(")),
    *(f"count(distinct {v}2)" for v in ALL),
    *["arg_min(s2, id)", "arg_max(s2, -id)"],
    *(f"{name}(s2, {v}2)" for v in ORDERED for name in ("arg_min", "arg_max")),
    *["count(*)", "sum(i2)", "sum(d2)", "sum(i) * 1.5", "sum(i) / count(*)", "sum(d) + sum(i)"],
    *["string_agg(s, '/')", "string_agg(case when b2 is null and id = g * 12 then s end, '')"],
]
QUERIES = [
    "select distinct f2 = 0, s from m.pairs",
    "select count(*) from m.pairs group by f having count(*) > 1 order by 1",
    "select i % 2 as odd, count(*) from m.pairs group by odd",
    "select * from m.pairs qualify row_number() over (partition by s2 order by id desc) = 1",
    "select id, i from m.pairs qualify i = max(i) over (partition by g % 3)",
    "select id, sum(i) over w from m.pairs window w as (order by id rows unbounded preceding)",
    'with a as materialized (select id as "Id", i from m.pairs) select * exclude (i) from a',
    "with a as (select i, null as n from m.pairs) select i, n from a union select i2, g from m.pairs",
    "select s from m.pairs union all select null",
    "select id from m.pairs where " + " or ".join(f"{v} between {v}2 and {v}2" for v in ORDERED),
    *(
        f"select a.id, b.id as other from m.pairs as a {kind} join m.pairs as b on a.f = b.f2 and a.g = b.id"
        for kind in ("inner", "left", "right", "full outer")
    ),
    "select i, count(*) from m.pairs as a full join (select i2 as i from m.pairs) as b using (i) group by i",
    "select id, most from m.pairs cross join (select max(i) as most from m.pairs) as whole",
    "select id from m.pairs where b or i not in (select i2 from m.pairs)",
    "select id from m.pairs where b or i in (select i2 from m.pairs where i2 > 0 or i2 is null)",
    "select id from m.pairs as a where b or not exists (select 1 from m.pairs as c where c.i < a.i)",
    "select id from m.pairs as a where exists (select 1 from m.pairs as c where c.s = a.s2)",
]
REFUSED = [
    *["10.99::int", "date_diff('month', t, t2)", "extract(dow from t)", "dayname(t)", "log(f)", "d / d2"],
    *["regexp_replace(s, 'a', 'b')", "left(s, -1)", "substring(s, 0, 3)", "try_cast(s as int)"],
    *["s like 'a\\b'", "strftime(t, '%j')", "list(s order by id)", "week(t)", "extract(week from t)"],
    *["string_agg(s, '/' order by id)", "quantile_cont(f, 0.5)", "time_bucket(interval 1 week, t)"],
    *["f::varchar", "f::int", "d::double", "d::decimal(9, 1)", "d * d2", "s::date", "s || i", "sum(f)"],
    *["substring(s, i)", "s like s2", "t + interval 1 month", "t + interval 1 day", "z > t", "t - t2"],
    *(f"regexp_matches(s, '{one}')" for one in (r"\s", r"\b", "(?i)a", "[[:alpha:]]", "[a&&b]", "(a|b)*")),
    *["regexp_extract(s, '(a)?b', 1)", "regexp_matches(s, 'a', 'i')", "upper(s)", "(select 1)", "[i]"],
    *["i in (select i2 from m.pairs)", "s like 'a' = b", "row_number() over ()", "s collate nocase"],
    *["greatest(t, '2020-06-01')", "regexp_matches(s, 'b$'::text)"],
]
REFUSED_QUERIES = [
    "select s from m.pairs union all select i from m.pairs",
    "select s from m.pairs union all select cast(i as int) from m.pairs group by 1",
    "select i from m.pairs limit 1",
    "select count(*) from m.pairs",
    "select i + 1 as n from m.pairs where n > 0",
    "select -i as i from m.pairs qualify i = max(i) over ()",
    "select distinct i from m.pairs qualify row_number() over (order by id) < 3",
    "select a.i from m.pairs as a asof join m.pairs as b on a.id >= b.id",
    "select * from m.pairs join (select 1 as g) as b using (g)",
    "select i from m.pairs as a where i in (select i2 from m.pairs as b where b.g = a.g)",
    "with carried as (select i from m.pairs) select * from carried",
    "with a as (select 1 as i) select * from (with a as (select 2 as i) select * from a) as b",
]


@pytest.fixture
def engine():
    with open_duckdb(500, None) as engine:
        engine.fetch(f"create schema m; create view m.pairs as {select_nothing(PAIRS)}")
        yield engine


def declare(engine, sql):
    return Table("m.model", "", tuple(engine.describe(sql)), sql=sql, timezone=ZONE)


def name_all(expressions):
    return ", ".join(f"{one} as c{at}" for at, one in enumerate(expressions))


def declare_models(engine):
    """Return the two wide models, each with the expressions that its columns stand for."""
    return [
        (declare(engine, f"select id, {name_all(EXPRESSIONS)} from m.pairs"), ["id", *EXPRESSIONS]),
        (declare(engine, f"select g, {name_all(AGGREGATES)} from m.pairs group by g"), ["g", *AGGREGATES]),
    ]


def write_pairs(engine, path):
    columns = [f"one * {SIDE} + two as id", "one as g"]
    for name, (kind, values) in VALUES.items():
        listed = f"[null, {', '.join(map(literal, values))}]"
        for end, place in (("", "one"), ("2", "two")):
            columns.append(f"cast({listed}[{place} + 1] as {name_type(kind)}) as {name}{end}")
    rows = f"select {', '.join(columns)} from range({SIDE}) as a (one), range({SIDE}) as b (two)"
    engine.fetch(f"copy ({rows}) to '{path}'")
    return {PAIRS.name: TableFiles(PAIRS, (str(path),))}


def test_the_comparison_uses_every_entry_of_the_list_and_nothing_else(engine):
    tables = [table for table, _ in declare_models(engine)]
    tables.append(replace(PAIRS, audits=tuple(Audit("", "", sql) for sql in QUERIES)))
    used = {part for table in tables for part in list_parts(table, {PAIRS.name: PAIRS})}
    assert (used - PORTABLE, PORTABLE - used) == (set(), set())


@pytest.mark.slow
def test_spark_gives_the_same_values_as_duckdb(engine, java, tmp_path):
    from pyspark.sql import SparkSession

    def read(table, folder):
        named = (f"epoch_us({c.name})" if c.type == "timestamp" else c.name for c in table.columns)
        rows = engine.fetch(f"select {', '.join(named)} from '{folder}/*/*.parquet' order by 1")
        return [["nan" if value != value else value for value in one] for one in zip(*rows, strict=True)]

    def sort_rows(rows):
        return sorted([str(value) for value in row] for row in rows)

    inputs, models = write_pairs(engine, tmp_path / "pairs.parquet"), declare_models(engine)
    # The text of a timestamp or of bytes depends on the library that fetches it.
    queries = {sql: sql.replace("select * from m.pairs", "select id from m.pairs") for sql in QUERIES}
    config = {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "2"}
    differences = {}
    with SparkSession.builder.master("local[2]").config(map=config).getOrCreate() as spark:
        for number, (table, names) in enumerate(models):
            query = f"select *, 'all' as {PERIOD} from ({select_typed(table, table.sql, None)}) as staging"
            request = StageRequest(table, query, inputs, audit_queries=queries if number else {})
            here, there = (f"{tmp_path}/{place}{number}" for place in ("duckdb", "spark"))
            _, expected = engine.stage(request, here)
            found = spark_task.carry_out(spark, describe_request(request, lambda one: one.paths), there)
            for name, ours, theirs in zip(names, read(table, here), read(table, there), strict=True):
                if ours != theirs:
                    differences[name] = [pair for pair in zip(ours, theirs, strict=True) if len({*pair}) > 1][
                        :3
                    ]
            for name, rows in expected.items():
                assert rows and sort_rows(found["results"][name]) == sort_rows(rows), name
    assert differences == {}


@pytest.mark.slow
def test_what_spark_computes_differently_is_refused(engine):
    queries = [*(f"select {one} as c from m.pairs" for one in REFUSED), *REFUSED_QUERIES]
    assert [sql for sql in queries if not find_unportable(declare(engine, sql), {PAIRS.name: PAIRS})] == []


@pytest.mark.parametrize(
    ("declared", "reason"),
    [
        ({"sql": "select 10.99::int as i"}, "a cast from decimal to integer"),
        ({"sql": "select i from m.pairs limit 3"}, "`LIMIT 3`"),
        ({"tallies": {"big": "log(i) > 1"}}, "`LOG(i)`"),
        ({"audits": (Audit("", "", "select t from m.pairs where s like s2"),)}, "like with an argument that is no constant"),
    ],
)  # fmt: skip
def test_the_reason_names_the_part_of_the_sql_an_audit_or_a_tally(engine, declared, reason):
    table = replace(declare(engine, "select i from m.pairs"), **declared)
    assert find_unportable(table, {PAIRS.name: PAIRS}) == reason


def test_the_shipped_models_and_their_audits_are_on_the_list(lake):
    tables = load_project(sample=True).graph.tables
    assert {name: find_unportable(tables[name], tables) for name in FILES} == dict.fromkeys(FILES)


def test_each_table_has_its_place_and_the_reason_for_it(lake):
    lake.write("in/a.csv", "seen,v\n2024-01-01 10:00:00,1\n")
    lake.write("models/m/s.py", "import daylake\na = daylake.file_source('in', day='seen')")
    lake.ok("run")
    header = "-- day: seen\n-- check: v <> ''\n-- references: v m.a.v\n"
    lake.write("models/m/plain.sql", f"{header}select seen, v from m.a")
    lake.write("models/m/rounded.sql", "select seen, 10.99::int as whole from m.a")
    lake.set(engine="databricks")
    with use_databricks(lake), Engines(lake.project.settings, lake.project.store) as engines:
        tables = lake.project.graph.tables
        assert tables["m.plain"].day_zone
        for name, kind in (("m.plain", DatabricksEngine), ("m.rounded", DuckDBEngine)):
            with engines.open(tables[name], tables) as engine:
                assert isinstance(engine, kind)
    assert engines.places == {
        "m.plain": "Databricks",
        "m.rounded": "DuckDB here, because of a cast from decimal to integer",
    }

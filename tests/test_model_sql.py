"""What daylake concludes from a model's SQL and its header, and what it refuses."""

from dataclasses import replace

import pytest

from daylake.engines.duckdb import open_duckdb
from daylake.errors import DaylakeError
from daylake.project.models.sql_models import SqlFile, declare_sql_model
from daylake.tables.declarations import Column, Table, TableFiles

COLUMNS = (Column("day", "date"), Column("id", "string"), Column("v", "long"))
ROWS = Table("m.t", "", COLUMNS, day="day")
SOURCE = 'import daylake; t = daylake.file_source("in", day="day", types={"v": "bigint"})'


def declare(sql, source=ROWS):
    file = SqlFile("one.sql", sql)
    with open_duckdb(200, None, threads=1) as engine:
        engine.bind("m.t", TableFiles(source, ()))
        return declare_sql_model("m.one", file, dict.fromkeys(file.reads, source), engine)


@pytest.mark.parametrize(
    "value",
    [
        "current_date",
        "localtimestamp",
        "now()",
        "today()",
        "age(day)::text",
        "(day).age()::text",
        "ago(interval 1 day)",
        "pg_postmaster_start_time()",
        "random()",
        "uuid()",
        "list_transform([1], lambda x: random())",
        "(select max(v) from m.t using sample 1)",
    ],
)
def test_a_model_that_uses_the_clock_or_chance_is_computed_whole_each_day(value):
    table = declare(f"-- reads: m.t before=1\nselect day, {value} as x from m.t")
    assert table.recomputed == "daily" and table.is_whole


@pytest.mark.parametrize(
    "value",
    ["age(day, day)::text", "year(day + 1)", "if(v < 0, error('no'), v)", "'now()'", "fdiv(v, 2)", "v"],
)
def test_other_functions_leave_a_model_incremental(value):
    table = declare(f"select day, {value} as x from m.t")
    assert not table.recomputed and not table.is_whole


def test_the_engine_gives_the_words_now_and_today_no_meaning():
    with open_duckdb(200, None) as engine:
        assert engine.fetch("select try_cast('now' as timestamp), try_cast('today' as date)") == [
            (None, None)
        ]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("from m.t union all from query_table('m.t')", r"query_table\(\) hides"),
        ("from m.t where v = (from query('select max(v) from m.t'))", r"query\(\) hides"),
        ("from histogram(m.t, v)", "histogram"),
        ("from duckdb_tables()", "duckdb_tables"),
        ("from sqlite_master", "sqlite_master"),
        ("from 'a.csv'", "file_source"),
        ("select getenv('HOME') as home", "getenv"),
        ("select current_setting('threads') as threads", "current_setting"),
        ("select pg_get_viewdef(1) as text", "pg_get_viewdef"),
        ("pivot m.t on id using sum(v)", "list the values, as `id in"),
        ("pivot m.t on id in ('a'), v using count(*)", "list the values, as `v in"),
        ("with p as (pivot m.t on id in (select id from m.t) using sum(v)) from p", "list the values"),
        ("from m.t pivot (sum(v) for id in (select id from m.t))", "list the values"),
    ],
)
def test_hidden_reads_and_columns_from_the_data_are_refused(sql, cause):
    with pytest.raises(DaylakeError, match=cause):
        declare(sql)


@pytest.mark.parametrize(
    ("sql", "columns"),
    [
        ("pivot m.t on id in ('a', 'b') using sum(v)", ["day", "a", "b"]),
        ("from m.t pivot (sum(v) for id in ('a', 'b'))", ["day", "a", "b"]),
        ("unpivot m.t on v", ["day", "id", "name", "value"]),
    ],
)
def test_a_pivot_with_fixed_columns_is_read_whole(sql, columns):
    table = declare(sql)
    assert table.column_names == columns and table.is_whole


@pytest.mark.parametrize(
    "header",
    [
        "/* Orders. */\n-- key: id",
        "/* key: id */ -- Orders.",
        "/**\n * Orders.\n * Key: id\n **/",
        "-- Orders.\n\n/*\nkey: id\n*/",
    ],
)
def test_a_header_line_counts_in_any_comment_before_the_sql(header):
    table = declare(f"{header}\nfrom m.t")
    assert (table.key, table.description) == (("id",), "Orders.")


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        ("unique_key: id", "`-- key:`"),
        ("Primary key: id", "`-- key:`"),
        ("keys: id", "`-- key:`"),
        ("checks: v > 0", "`-- check:`"),
        ("kye: id", "`-- key:`"),
        ("key id, day", "`-- key: id, day`"),
        ("key = id", "`-- key: id`"),
        ("reads m.t before=3", "`-- reads: m.t before=3`"),
        ("materialized: table", "The lines that it can have"),
        *((f"{word}: v > 0", "checks nothing") for word in ("audit", "Audits", "audt", "aduit")),
    ],
)
def test_a_header_line_that_looks_meant_is_an_error(line, hint):
    with pytest.raises(DaylakeError, match=hint):
        declare(f"-- {line}\nfrom m.t")


@pytest.mark.parametrize(
    "line",
    [
        "Note: in dollars",
        "Author: Ann",
        "Audited: in May",
        "See https://example.org/a",
        "Key figures",
        "key figures of a day",
        "day totals",
    ],
)
def test_prose_stays_the_description(line):
    assert declare(f"-- {line}\nfrom m.t").description == line


@pytest.mark.parametrize("sql", ["select *\n-- key: id\nfrom m.t", "from m.t; /* reads: m.t before=3 */"])
def test_a_header_line_after_the_start_of_the_sql_is_an_error(sql):
    with pytest.raises(DaylakeError, match="move it to the top"):
        declare(sql)


def test_a_sentence_or_a_string_inside_the_sql_is_no_header_line():
    assert not declare(
        "select day, -- Day: when it was paid.\n-- days: 30\n'\n-- key: id' as text from m.t"
    ).key


def test_a_personal_column_cannot_be_the_day():
    people = replace(ROWS, columns=(*COLUMNS, Column("born", "date", personal="sensitive")))
    with pytest.raises(DaylakeError, match="its day day can show a personal value"):
        declare("select born + 1 as day from m.t", people)
    assert declare("-- day: none\nselect born as day from m.t", people).day is None
    assert declare("from m.t", people).day == "day"


def test_a_late_row_corrects_a_proved_window_and_a_limit(lake):
    lake.write("models/m/s.py", SOURCE)
    lake.write("in/a.csv", "day,v\n2024-01-30,1\n2024-02-01,2\n2024-02-05,4\n")
    lake.write("models/m/sums.sql", "select day, sum(v) over (order by day range 2 preceding) as v from m.t")
    lake.write(
        "models/m/weeks.sql", "select date_trunc('week', day)::date as day, sum(v) v from m.t group by 1"
    )
    lake.write("models/m/top.sql", "from (((select day, v from m.t)) order by v desc limit 2)")
    lake.ok("run")
    lake.write("in/b.csv", "day,v\n2024-01-31,8\n")
    lake.ok("run")
    assert lake.rows("select v from m.sums order by day") == [(1,), (9,), (11,), (4,)]
    assert lake.rows("from m.weeks order by day") == [("2024-01-29", 11), ("2024-02-05", 4)]
    assert lake.rows("select v from m.top order by day") == [(8,), (4,)]

"""The windows that are proved from SQL, tested on DuckDB alone."""

from collections import Counter
from dataclasses import replace
from datetime import date, timedelta
from random import Random

import duckdb
import pytest

from daylake.engines.duckdb import open_duckdb
from daylake.errors import DaylakeError
from daylake.project.models.sql_models import SqlFile, declare_sql_model
from daylake.tables.declarations import Column, Input, Table
from tests.support.queries import QueryWriter

COLUMNS = (Column("day", "date"), Column("k", "long"), Column("v", "long"))
TABLES = {name: Table(name, "", COLUMNS, day="day") for name in ("m.a", "m.b")}
ZONE = "America/Havana"
"""Its clocks went from 00:00 to 01:00 on 2024-03-10."""
TIMED = {
    name: replace(table, columns=(Column("day", "timestamp"), *COLUMNS[1:]), timezone=ZONE)
    for name, table in TABLES.items()
}
FIRST = date(2023, 12, 10)
SUM = "select day, sum(v) over ({}) as v from m.a"
JOIN = "select a.day, b.v from m.a a left join m.b b on {}"


@pytest.fixture
def engine():
    """An engine with two tables of random rows, and a copy of each that is never cut."""
    rng = Random(0)
    with open_duckdb(500, None, threads=1) as engine:
        engine.fetch("create schema m")
        for name in TABLES:
            rows = [
                f"(date '{FIRST + timedelta(rng.randrange(115))}', {rng.randrange(2)}, {rng.randint(1, 9)})"
                for _ in range(110)
            ]
            engine.fetch(f"create table {name}_all as from (values {', '.join(rows)}) t(day, k, v)")
            show_days(engine, name, None)
        yield engine


@pytest.fixture
def timed(engine):
    """The same engine, with times near midnight as the tables' days, and many around a change of the clocks."""
    engine.fetch(f"set timezone = '{ZONE}'")
    for name in TABLES:
        engine.fetch(
            f"insert into {name}_all select date '2024-03-08' + (i % 4)::int, i % 2, i // 4 from range(36) r(i)"
        )
        time = "[time '00:00', time '00:30', time '12:00', time '23:30'][v % 4 + 1]"
        engine.fetch(f"alter table {name}_all alter day type timestamptz using day + {time}")
        show_days(engine, name, None)
    return engine


def show_days(engine, name, days):
    """Cut a table to these days. None stands for all."""
    listed = "true" if days is None else f"contains('{' '.join(map(str, days))}', day::date::text)"
    engine.fetch(f"create or replace table {name} as from {name}_all where {listed}")


def declare(engine, sql, tables=TABLES, zone=None):
    file = SqlFile("t.sql", sql)
    return declare_sql_model("m.t", file, {name: tables[name] for name in file.reads}, engine, zone)


def describe(table):
    return ", ".join("whole" if source.is_whole else source.describe() for source in table.inputs)


@pytest.mark.parametrize(
    ("sql", "windows"),
    [
        ("select day, ln(sum(v)) as v from m.a group by day", "the same day"),
        (
            "select day, count(distinct k) as n from m.a join m.b using (day, k) group by 1",
            "the same day, " * 2,
        ),
        ("select day + 3 as day from m.a", "before=3"),
        (SUM.format("order by day range interval 6 days preceding"), "before=6"),
        (SUM.format("order by day desc range interval 2 weeks preceding"), "after=14"),
        (SUM.format("order by day range between current row and interval 1 month following"), "after=31"),
        (SUM.format("partition by k, extract(year from day), extract(month from day)"), "month"),
        (SUM.format("partition by date_trunc('week', day)"), "before=6 after=6"),
        (SUM.format("w range 2 preceding") + " window w as (order by day)", "before=2"),
        ("select date_trunc('week', day)::date as day, sum(v) as v from m.a group by 1", "after=6"),
        ("select date_trunc('month', day)::date as day, ln(sum(v)) as v from m.a group by all", "month"),
        (JOIN.format("b.day = a.day - 1"), "the same day, before=1"),
        (JOIN.format("b.day between a.day - interval 1 week and a.day"), "the same day, before=7"),
        (JOIN.format("b.day > a.day and b.day < a.day + 4"), "the same day, after=3"),
        (JOIN.format("date_diff('day', b.day, a.day) between 0 and 2"), "the same day, before=2"),
        (JOIN.format("b.day <= a.day"), "the same day, whole"),
        ("from m.a where not exists (from m.b where b.day = a.day + 2)", "the same day, after=2"),
        (
            f"with s as ({SUM.format('order by day range 2 preceding')}) select day + 1 as day from s",
            "before=3",
        ),
        ("select day from m.a union all select day - 2 from m.b", "the same day, after=2"),
        (SUM.format("order by day"), "whole"),
        (SUM.format("order by day rows 2 preceding"), "whole"),
        (SUM.format("partition by month(day)"), "whole"),
        ("select day, lag(v) over (order by day range 2 preceding) as v from m.a", "whole"),
        ("select day, 1 // sum(v) over (order by day range 2 preceding) as v from m.a", "whole"),
        ("select * from (((select day, v from m.a)) order by v desc limit 2)", "whole"),
        (
            "select day, if(count(*) over (order by day range 9 preceding) < 2, error('few'), 1) from m.a",
            "whole",
        ),
        ("select max(day) as day from m.a", "whole"),
        ("from m.a using sample 5", "whole"),
        ("from m.a tablesample 10%", "whole"),
        ("select a.day, b.v from m.a a positional join m.b b", "whole, whole"),
        ("select a.day, b.v from m.a a asof join m.b b using (day)", "whole, whole"),
        ("select day, rowid as r from m.a", "whole"),
        ("select day + 1 as day from m.a where v > (select avg(v) from m.a)", "whole"),
    ],
)
def test_the_window_that_is_proved(engine, sql, windows):
    table = declare(engine, sql)
    assert describe(table) == windows.removesuffix(", ") and not table.checks_windows


@pytest.mark.parametrize(
    ("sql", "windows"),
    [
        ("from m.a", "the same day"),
        ("select day::date as day, count(*) as n from m.a group by 1", "the same day"),
        ("select date_trunc('day', day) as day, count(*) as n from m.a group by 1", "the same day"),
        ("select date_trunc('month', day)::date as day, count(*) as n from m.a group by 1", "month"),
        ("select date(day) + 1 as day from m.a", "before=1"),
        (SUM.format("order by day::date range 2 preceding"), "before=2"),
        (JOIN.format("a.day = b.day"), "the same day, the same day"),
        (JOIN.format("a.day::date = b.day::date + 1"), "the same day, before=1"),
        (JOIN.format("b.day > a.day and b.day::date <= a.day::date"), "the same day, whole"),
        (SUM.format("order by day range interval 1 day preceding"), "whole"),
        ("select day + interval 1 day as day from m.a", "whole"),
        ("select (day at time zone 'UTC')::date as day from m.a", "whole"),
    ],
)
def test_a_timestamp_day_proves_a_window_only_in_its_own_zone(timed, sql, windows):
    assert describe(declare(timed, f"-- day: day\n{sql}", TIMED, ZONE)) == windows
    assert declare(timed, f"-- day: day\n{sql}", TIMED, "UTC").is_whole


@pytest.mark.parametrize(
    ("line", "frame", "window"),
    [
        ("before=9 after=1", "range 2 preceding", Input("m.a", 2, proved=True)),
        ("before=1", "range 2 preceding", Input("m.a", 1, checked=True)),
        ("before=9", "rows 2 preceding", Input("m.a", 9, checked=True)),
        ("before=9 unchecked", "rows 2 preceding", Input("m.a", 9, checked=False)),
    ],
)
def test_a_declared_window_is_checked_unless_it_contains_the_proved_one(engine, line, frame, window):
    assert declare(engine, f"-- reads: m.a {line}\n{SUM.format(f'order by day {frame}')}").inputs == (window,)


def list_expected(engine, table):
    """The days on which a build would look for rows."""
    days = set()
    for source in table.inputs:
        mirror = Input(source.table, source.after or 0, source.before or 0)
        for (day,) in engine.fetch(f"select distinct day::date from {source.table}_all"):
            days.update(mirror.window(day, FIRST))
        if source.month:
            days.update(*(Input("", month=True).window(day, FIRST) for day in list(days)))
    return sorted(days)


def cut_into_batches(days, rng):
    """Three batches, each of many short ranges."""
    batches, current = [[], [], []], 0
    for day in days:
        current = rng.randrange(3) if rng.random() < 0.15 else current
        batches[current].append(day)
    return [set(batch) for batch in batches if batch]


def fetch_rows(engine, table):
    """The table's rows as text, each after its day."""
    return engine.fetch(f"select {table.day_sql}, found::text from ({table.sql}) as found")


def run_in_batches(engine, table, rng):
    """The rows of all batches, as a build would keep them."""
    rows = Counter()
    for batch in cut_into_batches(list_expected(engine, table), rng):
        for source in table.inputs:
            if not source.is_whole:
                show_days(engine, source.table, {d for day in batch for d in source.window(day, FIRST)})
        rows.update(row for row in fetch_rows(engine, table) if row[0] in batch)
    for name in TABLES:
        show_days(engine, name, None)
    return rows


def compare_generated(engine, seed, tables=TABLES, zone=None):
    """Run each proved query of 500 in batches and at once. Return how many there were of each kind."""
    counts = Counter()
    for number in range(seed * 500, seed * 500 + 500):
        sql = QueryWriter(number, has_times=tables is TIMED).write()
        try:
            table = declare(engine, f"-- day: day\n{sql}", tables, zone)
            whole = None if table.is_whole else Counter(fetch_rows(engine, table))
        except (DaylakeError, duckdb.Error):
            continue
        counts["valid"] += 1
        if whole is not None:
            is_equal = run_in_batches(engine, table, Random(number)) == whole
            assert is_equal, f"Query {number} is not right with {describe(table)}: {sql}"
            counts["proved"] += 1
            counts["wide"] += any(source.before or source.after for source in table.inputs)
    return counts


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_no_generated_query_that_is_proved_differs_from_one_run(engine, seed):
    counts = compare_generated(engine, seed)
    assert counts["valid"] > 450 and counts["proved"] > 170 and counts["wide"] > 90


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_no_generated_query_over_timestamp_days_differs_from_one_run(timed, seed):
    counts = compare_generated(timed, seed, TIMED, ZONE)
    assert counts["valid"] > 300 and counts["proved"] > 90 and counts["wide"] > 25

"""The reader of databases: what values mean, how queries are run, and what happens when one goes wrong."""

import math
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import islice

import pyarrow as pa
import pytest

from daylake import DaylakeError
from daylake.errors import TransientError
from daylake.ingest import database_postgres
from daylake.ingest.database import open_database
from daylake.ingest.database_queries import can_wrap, narrow
from daylake.services.databases import parse_url
from tests.test_databases import UUID, execute

MOMENT = datetime(2024, 3, 1, 10, 0, 0, 250000, UTC)
# Each column's type, a value in SQL, and what that value means.
POSTGRES = [
    ("smallint", "-3", -3),
    ("bigint", "9007199254740993", 9007199254740993),
    ("real", "0.7", 0.7),
    ("double precision", "0.30000000000000004", 0.30000000000000004),
    ("double precision", "'-Infinity'", -math.inf),
    ("numeric(30,10)", "12345678901234567890.0123456789", Decimal("12345678901234567890.0123456789")),
    ("numeric", "-0.125", Decimal("-0.125")),
    ("numeric", "1e40", "1" + "0" * 40),
    ("numeric(5,-2)", "1234", Decimal(1200)),
    ("money", "1234.5", Decimal("1234.5")),
    ("boolean", "false", False),
    ("text", "''", ""),
    ("text", r"""E'\uFEFFa,"b"\r\n\\.\n日本 NULL'""", '\ufeffa,"b"\r\n\\.\n日本 NULL'),
    ("uuid", f"'{UUID}'", UUID),
    ("bytea", r"'\x00ff'", b"\0\xff"),
    ("mood", "'calm'", "calm"),
    ("cents", "5", 5),
    ("inet", "'192.0.2.1'", "192.0.2.1"),
    ("jsonb", """'{"gift": true, "note": null}'""", '{"gift": true, "note": null}'),
    ("date", "'2024-03-02'", date(2024, 3, 2)),
    ("timestamp", "'2024-03-01 10:00:00.25'", MOMENT.replace(tzinfo=None)),
    ("timestamptz", "'2024-03-01 19:00:00.25+09'", MOMENT),
    ("timestamptz", "'1850-01-01 00:00+00'", datetime(1850, 1, 1, tzinfo=UTC)),
    ("timestamptz", "'9999-12-31 23:00+00'", datetime(9999, 12, 31, 23, tzinfo=UTC)),
    ("time", "'24:00'", "24:00:00"),
    ("timetz", "'10:00+05:30'", "10:00:00+05:30"),
    ("interval", "'1 month 2 hours'", "P1MT2H"),
    ("daterange", "'[2024-03-01,2024-03-02]'", "[2024-03-01,2024-03-03)"),
    ("text[]", """array['a,"b"', null, 'NULL', '']""", ['a,"b"', None, "NULL", ""]),
    ("int[]", "'{}'", []),
    ("cents[]", "'{1,2}'", [1, 2]),
    ("boolean[]", "'{t,f}'", [True, False]),
    ("numeric(5,2)[]", "'{1.5}'", [Decimal("1.5")]),
    ("timestamptz[]", "'{2024-03-01 19:00:00.25+09}'", [MOMENT]),
]
MARIADB = [
    ("tinyint", "-3", -3),
    ("int unsigned", "4294967295", 4294967295),
    ("bigint unsigned", "18446744073709551615", Decimal(18446744073709551615)),
    ("double", "0.30000000000000004", 0.30000000000000004),
    ("decimal(30,10)", "12345678901234567890.0123456789", Decimal("12345678901234567890.0123456789")),
    ("bit(1)", "0", False),
    ("bit(12)", "258", 258),
    ("varchar(9) charset utf8mb4", "'日本'", "日本"),
    ("text collate utf8mb4_bin", "''", ""),
    ("blob", "x'00ff'", b"\0\xff"),
    ("enum('calm', 'cross')", "'calm'", "calm"),
    ("set('a', 'b')", "'a,b'", "a,b"),
    ("json", """'{"gift": true}'""", '{"gift": true}'),
    ("year", "2024", 2024),
    ("date", "'2024-03-02'", date(2024, 3, 2)),
    ("datetime(6)", "'2024-03-01 10:00:00.25'", MOMENT.replace(tzinfo=None)),
    ("timestamp(6) null", "'2024-03-01 19:00:00.25'", MOMENT),
    ("time", "'26:00:00'", "26:00:00"),
]


def connect(url, **options):
    return open_database(parse_url(url, "url"), "url", **options)


def read(database, *arguments, **options):
    return pa.concat_tables(database.read("shop.things", *arguments, **options))


@pytest.fixture(params=["postgres", pytest.param("mariadb", marks=pytest.mark.slow)])
def things(request):
    """A server far from UTC, whose table has a row with every type and a row of nulls."""
    url = request.getfixturevalue(request.param)
    if request.param == "postgres":
        columns, name = POSTGRES, url.rpartition("/")[2]
        choices = ["timezone = 'Asia/Tokyo'", "datestyle = 'SQL, DMY'", "extra_float_digits = 0"]
        execute(url, ";".join(f"alter database {name} set {choice}" for choice in choices))
        execute(url, "create type mood as enum ('calm'); create domain cents as int")
    else:
        columns = MARIADB
        execute(url, "set global time_zone = '+09:00'")
    declared = ", ".join(f"c{at} {kind}" for at, (kind, _, _) in enumerate(columns))
    values = ", ".join(value for _, value, _ in columns)
    execute(url, f"create table things (id int, {declared}); insert into things values (1, {values})")
    execute(url, "insert into things (id) values (2)")
    return url, {f"c{at}": meaning for at, (_, _, meaning) in enumerate(columns)}


def test_every_common_type_lands_with_its_meaning(lake, things):
    url, meanings = things
    lake.write(
        "models/shop/sources.py",
        f"import daylake\nthings = daylake.sql_source({url!r}, 'select * from things')",
    )
    lake.ok("run")
    landed = (
        lake.snapshot("shop.things").delta.to_pyarrow_dataset().to_table().sort_by("id").select([*meanings])
    )
    # A table holds a time with no zone as that time in UTC.
    expected = {
        name: MOMENT if value == MOMENT.replace(tzinfo=None) else value for name, value in meanings.items()
    }
    assert landed.to_pylist() == [expected, dict.fromkeys(meanings)]


def test_a_value_finds_its_own_row_and_a_declared_type_does_not_depend_on_the_rows(things):
    url, meanings = things
    with connect(url) as database:
        whole = read(database, "select * from things order by id")
        for name, value in whole.to_pylist()[0].items():
            if not isinstance(value, list):
                found = read(database, "select * from things", "id", f"{name} = :it", {"it": value})
                assert found["id"].to_pylist() == [1], name
        empty = read(database, "select * from things", condition="1 = 0")
    assert whole.drop_columns("id").to_pylist()[0] == meanings
    undeclared = ["c6", "c7"] if url.startswith("postgres") else []
    assert empty.drop_columns(undeclared).schema == whole.drop_columns(undeclared).schema


def test_values_that_no_table_can_hold_are_null_and_fail_no_other_row(postgres):
    rows = """
        select n::numeric(5,2), d::date, t::timestamptz from (values
            ('NaN', 'infinity', '-infinity'), ('1.5', '0044-03-15 BC', '12000-01-01'), (null, '2024-03-01', '2024-03-01 10:00:00.25+00')
        ) as odd(n, d, t)"""
    with connect(postgres) as database:
        assert read(database, rows).to_pydict() == {
            "n": [None, Decimal("1.5"), None],
            "d": [None, None, date(2024, 3, 1)],
            "t": [None, None, MOMENT],
        }


@pytest.mark.parametrize(
    ("query", "says"),
    [
        ("select 1 as id, 2 as id", "shop.things has more than one column named id"),
        ("select array[[1], [2]] as grid", "grid of shop.things holds an array of several dimensions"),
        ("select 1 / (90000 - n) as n from generate_series(1, 90000) as n", "division by zero"),
        ("select * from nowhere", '"nowhere" does not exist'),
        ("select 1; select 2", "not a SELECT"),
    ],
)
def test_a_bad_query_is_explained_and_not_tried_again(postgres, query, says):
    with pytest.raises(DaylakeError, match=says) as caught, connect(postgres) as database:
        read(database, query)
    assert not isinstance(caught.value, TransientError)
    assert parse_url(postgres, "url").password not in str(caught.value)


def test_a_connection_that_is_lost_midway_is_no_end_of_the_rows(postgres):
    query = "select n, n = 90000 and pg_terminate_backend(pg_backend_pid()) as ends from generate_series(1, 99999) as n"
    with pytest.raises(TransientError), connect(postgres) as database:
        read(database, query)


def test_the_snapshot_outlives_a_query_that_is_left_early(postgres, monkeypatch):
    monkeypatch.setattr(database_postgres, "BATCH_BYTES", 1000)
    execute(postgres, "create table things as select generate_series(1, 50000) as id")
    with connect(postgres) as database:
        assert len(list(islice(database.read("pairs", "select a.id from things a, things b"), 2))) == 2
        execute(postgres, "delete from things")
        assert read(database, "select * from things order by id")["id"].to_pylist() == [*range(1, 50001)]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_colons_and_percent_signs_are_text_unless_they_name_a_parameter(kind, request):
    query = "select '5% :n' as \"A %\", :n as n -- it's :n\n; -- done"
    with connect("sqlite://" if kind == "sqlite" else request.getfixturevalue(kind)) as database:
        column = database.quote("A %")
        assert read(database, query, parameters={"n": 2}).to_pylist() == [{"A %": "5% :n", "n": 2}]
        assert read(database, query, column, "n = :n", {"n": 2}).to_pylist() == [{"A %": "5% :n"}]


@pytest.mark.parametrize(
    ("query", "fits"),
    [
        ("select [order by], row_number() over (order by id) as n from t where a = 'option;';", True),
        ("select * from t option (recompile)", False),
        ("select * from t order by id", False),
        ("declare @a int = 1 select @a as a", False),
        ("set nocount on; select * from t", False),
        ("/* all */ with b as (select * from t) select * from b", False),
    ],
)
def test_sql_server_gets_a_query_as_written_and_wrapped_only_where_it_can_be(query, fits):
    assert can_wrap(query, "mssql") == fits
    assert narrow(query, "mssql", "*", None) == query.rstrip(";")

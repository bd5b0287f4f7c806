"""A copy in a SQL database when its columns change, and values that the database cannot take as they are."""

from datetime import date
from uuid import uuid4

import pytest
import sqlalchemy as sa

from daylake.errors import DaylakeError
from daylake.services.databases import connect, parse_url
from daylake.services.warehouse import SqlWarehouse

MARIADB = pytest.param("mariadb", marks=pytest.mark.slow)
OWNER = "select content from m_t_loaded_days where day = '9999-12-30'"


@pytest.fixture
def sql(lake, request):
    """Export `m.t` to the database that the parameter names, and return a function that runs SQL there."""
    url = "sqlite:///bi.db" if request.param == "sqlite" else request.getfixturevalue(request.param)
    lake.write("daylake.toml", f'[exports.bi]\nurl = "{url}"\ntables = "m.t"')

    def run(text):
        with connect(parse_url(url, "url"), "url", "test") as connection:
            found = connection.exec_driver_sql(text)
            return found.fetchall() if found.returns_rows else sa.inspect(connection).get_table_names()

    return run


def load(lake, columns):
    lake.write("models/m/t.sql", f"select {columns}")
    return lake.ok("run")


@pytest.mark.parametrize("sql", ["postgres"], indirect=True)
def test_grants_and_views_outlast_a_change_of_columns(lake, sql):
    kept = (
        "'a' as a, 1.5::decimal(5, 2) as b, 2::double as c, timestamptz '2021-01-01' as d, true as e, 1 as f"
    )
    load(lake, f"{kept}, 'x' as retyped, 1 as gone")
    role = f"reader_{uuid4().hex}"
    sql(f"create role {role}; grant select on m_t to {role}")
    sql("create view theirs as select a, b, c, d, e, f from m_t")
    load(lake, f"{kept}, 7 as retyped, date '2021-01-01' as day")
    assert sql("select a, f from theirs") == [("a", 1)]
    assert [row[6:] for row in sql("select * from m_t")] == [(7, date(2021, 1, 1))]
    assert sql("select indexname from pg_indexes where tablename = 'm_t'") == [("ix_m_t_day",)]
    assert sql(f"select has_table_privilege('{role}', 'm_t', 'select')") == [(True,)]


@pytest.mark.parametrize("sql", ["postgres"], indirect=True)
@pytest.mark.parametrize("columns", ["2 as other", "'two' as a"])
def test_a_view_of_a_column_that_changes_is_named(lake, sql, columns):
    load(lake, "1 as a")
    sql("create view theirs as select a from m_t")
    lake.write("models/m/t.sql", f"select {columns}")
    assert "view theirs depends on column" in lake.fails("run")
    assert sql("select * from theirs") == [(1,)]


@pytest.mark.parametrize("sql", ["sqlite", "postgres", MARIADB], indirect=True)
def test_a_failed_load_of_other_columns_leaves_the_rows_and_their_owner(lake, sql, monkeypatch):
    def insert_and_fail(*arguments):
        insert(*arguments)
        raise DaylakeError("The disk is full.")

    load(lake, "1 as a")
    owner, insert = sql(OWNER), SqlWarehouse._insert
    lake.write("models/m/t.sql", "select 'two' as b")
    with monkeypatch.context() as patch:
        patch.setattr(SqlWarehouse, "_insert", insert_and_fail)
        assert "disk is full" in lake.fails("run")
    assert sql("select * from m_t") == [(1,)] and sql(OWNER) == owner != []
    lake.ok("run")
    assert sql("select * from m_t") == [("two",)] and sql(OWNER) == owner
    assert sorted(sql("delete from m_t")) == ["m_t", "m_t_loaded_days"]


@pytest.mark.parametrize("sql", [MARIADB], indirect=True)
def test_a_load_that_ends_just_after_the_swap_is_made_up_even_if_the_edit_is_undone(lake, sql, monkeypatch):
    def swap_and_fail(*arguments):
        swap(*arguments)
        raise DaylakeError("The connection is lost.")

    load(lake, "date '2021-01-01' as day, 1 as a")
    swap = SqlWarehouse._swap
    lake.write("models/m/t.sql", "select date '2021-01-01' as day, 'two' as b")
    with monkeypatch.context() as patch:
        patch.setattr(SqlWarehouse, "_swap", swap_and_fail)
        lake.fails("run")
    assert sql("select b from m_t") == [("two",)]
    load(lake, "date '2021-01-01' as day, 1 as a")
    assert sql("select a from m_t") == [(1,)]


@pytest.mark.parametrize("sql", [MARIADB], indirect=True)
def test_mysql_gets_long_texts_whole_and_null_for_what_is_not_finite(lake, sql, caplog):
    numbers = "unnest(['inf', '-inf', 'nan', null, '1.5'])::double as n"
    load(lake, f"repeat('宿', 70000) as t, repeat('x', 70000)::blob as b, {numbers}")
    assert sql("select distinct t, b from m_t") == [("宿" * 70_000, b"x" * 70_000)]
    assert sql("select count(*), count(n), sum(n) from m_t") == [(5, 1, 1.5)]
    assert "3 values are null" in caplog.text

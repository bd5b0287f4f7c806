"""How a user's source lands: by file, by the latest version, by a cursor, and with a history."""

import gzip
import json
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path
from unittest import mock

import psycopg
import pytest

from daylake.project.applying import apply
from daylake.project.plans import Plan
from daylake.storage.transaction import Transaction
from tests.support.leaks import find_leaks

VERSIONS = "select tier, valid_from::date, valid_to::date from m.t_history where id = {} order by valid_from, valid_to"


def declare(lake, call, name="t"):
    lake.write("models/m/s.py", f"import daylake\n\n{name} = daylake.{call}\n")


def execute(script):
    with closing(sqlite3.connect("shop.db")) as connection:
        connection.executescript(script)


def read_count(lake):
    return json.loads((lake.home / "state/sources/m.landed_t.json").read_text())["counts"]["rows read"]


def test_packing_a_file_gives_no_new_rows(lake):
    declare(lake, 'file_source("in")')
    plain = lake.write("in/a.csv", "id,v\n1,x\n2,y\n")
    lake.ok("run")
    lake.write("in/a.csv.gz", gzip.compress(plain.read_bytes()))
    assert "4 rows read = 2 published + 0 waiting + 0 rejected + 2 duplicates" in lake.ok("run").out
    plain.unlink()
    assert "2 rows read = 2 published" in lake.ok("run").out


def test_a_copy_of_a_file_that_is_then_emptied_takes_over_its_rows(lake):
    declare(lake, 'file_source("in")')
    first = lake.write("in/a.csv", "id,v\n1,x\n")
    lake.ok("run")
    lake.write("in/b.csv", first.read_bytes())
    first.write_text("")
    lake.ok("run")
    assert lake.rows("from m.t") == [("1", "x")]


def test_rows_outside_a_changed_path_go_only_with_consent(lake):
    lake.write("test/sales.csv", "id,v\n1,x\n")
    gone = lake.write("test/gone.csv", "id,v\n2,x\n")
    lake.write("prod/sales.csv", "id,v\n3,x\n")
    declare(lake, 'file_source("test/*.csv")')
    lake.ok("run")
    gone.unlink()
    declare(lake, 'file_source("prod/*.csv")')
    assert "test/sales.csv, whose rows" in lake.fails("run")
    assert lake.rows("select id from m.t order by id") == [("1",), ("2",)]
    lake.ok("run", "--accept-deletions")
    assert lake.rows("select id from m.t order by id") == [("2",), ("3",)]


def test_a_wider_path_reads_its_folders_as_columns_and_doubles_nothing(lake):
    lake.write("in/shop=a/1.csv", "id,v\n1,x\n")
    lake.write("in/shop=b/1.csv", "id,v\n2,x\n")
    declare(lake, 'file_source("in/shop=a")')
    lake.ok("run")
    declare(lake, 'file_source("in")')
    lake.ok("run")
    assert lake.rows("select id, shop from m.t order by id") == [("1", "a"), ("2", "b")]


def test_a_renamed_source_keeps_its_rows_and_its_rejected_rows(lake):
    file = lake.write("in/a.csv", "id,v\n1,1\n2,2\n3,many\n")
    declare(lake, 'file_source("in", types={"v": "int"})', "old")
    lake.ok("run")
    file.unlink()
    declare(lake, 'file_source("in", types={"v": "int"})')
    assert "3 rows read = 2 published + 0 waiting + 1 rejected" in lake.ok("run").out
    assert lake.rows("select source, file, line from m.rejected") == [("m.t", "in/a.csv", 4)]
    assert "m.landed_old" not in lake.project.store.list_tables()


def test_a_type_a_day_and_a_key_that_come_later_apply_to_the_rows_of_a_file_that_has_gone(lake):
    file = lake.write(
        "in/a.csv", "id,sold,v\n1,2024-01-02,10\n2,2024-01-03,5\n3,2024-01-03,many\n,2024-01-04,1\n"
    )
    declare(lake, 'file_source("in")')
    lake.ok("run")
    file.unlink()
    declare(lake, 'file_source("in", day="sold", key="id", types={"v": "bigint"})')
    lake.ok("run")
    assert lake.rows("from m.t order by id") == [("1", "2024-01-02", 10), ("2", "2024-01-03", 5)]
    assert lake.rows("select line from m.rejected order by 1") == [(4,), (5,)]
    declare(lake, 'file_source("in", day="sold", key="id", types={"v": "double"})')
    assert "in/a.csv is no longer in the source" in lake.fails("run")


def test_a_later_type_does_not_guess_the_decimal_mark_of_stored_text(lake):
    file = lake.write("in/a.csv", "id;v\na;1,234\n")
    declare(lake, 'file_source("in")')
    lake.ok("run")
    file.unlink()
    declare(lake, 'file_source("in", types={"v": "double"})')
    assert "decimal_mark" in lake.fails("run")
    declare(lake, 'file_source("in", types={"v": "double"}, decimal_mark=",")')
    lake.ok("run")
    assert lake.one("select v from m.t") == 1.234


def test_a_column_that_had_only_nulls_takes_the_type_of_its_first_values(lake):
    declare(lake, 'file_source("in")')
    lake.write("in/a.jsonl", '{"id": 1, "v": null}\n')
    lake.ok("run")
    lake.write("in/b.jsonl", '{"id": 2, "v": 5}\n')
    lake.ok("run")
    assert lake.rows("from m.t order by id") == [(1, None), (2, 5)]


def test_what_is_forgotten_stays_so_under_another_name_packing_and_rules(lake):
    lake.write("in/good.csv", "id,v\n1,1\n")
    bad = lake.write("in/bad.csv", "id,v\n2,2\n")
    declare(lake, 'file_source("in")')
    lake.ok("run")
    lake.ok("forget", "m", "--file", "bad.csv")
    lake.write("in/worse.csv.gz", gzip.compress(bad.read_bytes()))
    bad.unlink()
    declare(lake, 'file_source("in", types={"v": "int"})')
    lake.ok("run")
    assert lake.rows("from m.t") == [("1", 1)]


def test_a_name_that_two_files_end_in_is_not_forgotten(lake):
    lake.write("models/m/s.py", 'import daylake\na = daylake.file_source("a")\nb = daylake.file_source("b")')
    lake.write("a/1.csv", "id,v\n1,x\n")
    lake.write("b/1.csv", "id,v\n2,x\n")
    lake.ok("run")
    assert "may mean a/1.csv, b/1.csv" in lake.fails("forget", "m", "--file", "1.csv")
    lake.ok("forget", "m", "--file", "b/1.csv")
    assert lake.rows("from m.a union all from m.b") == [("1", "x")]


def test_a_kill_between_the_two_commits_of_forget_changes_nothing(lake):
    publish = Transaction.publish

    def die(transaction, *arguments, **named):
        if "landed" in transaction.table.name:
            raise KeyboardInterrupt
        return publish(transaction, *arguments, **named)

    lake.write("in/a.csv", "id,v\n1,1\n2,2\n3,many\n")
    declare(lake, 'file_source("in", types={"v": "int"})')
    lake.ok("run")
    with mock.patch.object(Transaction, "publish", die):
        lake.fails("forget", "m", "--file", "a.csv")
    assert lake.rows("from m.rejected") == []
    assert "3 rows read = 2 published + 0 waiting + 1 rejected" in lake.ok("run").out


@pytest.mark.parametrize(
    ("older", "newer"), [("9", "10"), ("2024-05-06T23:00:00+09:00", "2024-05-06T15:00:00Z")]
)
def test_the_latest_row_stands_whatever_the_order_of_the_files(lake, older, newer):
    declare(lake, 'file_source("in", key="id", latest="version")')
    lake.write("in/a.csv", f"id,v,version\n1,new,{newer}\n")
    lake.ok("run")
    lake.write("in/b.csv", f"id,v,version\n1,old,{older}\n2,only,{older}\n")
    assert "3 rows read = 2 published + 0 waiting + 0 rejected + 1 duplicates" in lake.ok("run").out
    assert lake.rows("select v from m.t order by id") == [("new",), ("only",)]


def test_a_late_file_takes_its_place_in_the_history(lake):
    declare(lake, 'file_source("in", key="id", latest="at", history=True)')
    for name, row in {"a": "free,2024-01-01", "b": "gold,2024-03-01", "c": "plus,2024-02-01"}.items():
        lake.write(f"in/{name}.csv", f"id,tier,at\n1,{row}\n")
        lake.ok("run")
    assert lake.rows(VERSIONS.format("'1'")) == [
        ("free", "2024-01-01", "2024-02-01"),
        ("plus", "2024-02-01", "2024-03-01"),
        ("gold", "2024-03-01", None),
    ]


def test_with_no_time_a_version_is_valid_while_it_was_read(lake):
    declare(lake, 'file_source("now.csv", key="id", history=True)')
    for rows in ("1,free\n2,x\n", "1,gold\n2,x\n", "2,x\n", "2,x\n1,gold\n"):
        lake.write("now.csv", f"id,tier\n{rows}")
        lake.ok("run")
    gaps = "select tier, valid_to < lead(valid_from) over (order by valid_from) from m.t_history where id = '1' order by valid_from"
    assert lake.rows(gaps) == [("free", False), ("gold", True), ("gold", None)]
    assert lake.rows("select tier, valid_to from m.t_history where id = '2'") == [("x", None)]


@pytest.fixture
def plans(lake):
    rows = ", ".join(f"({n}, 'free', '2024-01-{n:02} 00:00:00')" for n in range(1, 21))
    execute(f"create table plans (id, tier, changed); insert into plans values {rows}")
    declare(
        lake,
        'sql_source("sqlite:///shop.db", "select * from plans", key="id", cursor="changed", history=True)',
    )
    lake.ok("run")


def test_a_cursor_fetches_only_rows_at_or_past_it_and_those_with_none(lake, plans):
    execute("update plans set tier = 'gold', changed = '2024-02-01 00:00:00' where id = 1")
    execute("insert into plans values (21, 'new', null)")
    lake.ok("run")
    assert read_count(lake) == 3 and lake.one("select count(*) from m.t") == 21
    assert lake.rows(VERSIONS.format(1)) == [
        ("free", "2024-01-01", "2024-02-01"),
        ("gold", "2024-02-01", None),
    ]


def test_a_deletion_is_found_in_the_same_run_and_ends_its_version(lake, plans):
    execute("delete from plans where id = 2; insert into plans values (21, 'new', '2024-02-01 00:00:00')")
    lake.ok("run")
    assert read_count(lake) == 2 and lake.one("select count(*) from m.t where id in (2, 21)") == 1
    assert lake.one("select valid_to::date >= current_date - 1 from m.t_history where id = 2")


def test_many_deletions_behind_a_cursor_need_consent(lake, plans):
    execute("delete from plans where id < 12")
    assert "would delete 11 of the 20 rows" in lake.fails("run")


def test_a_row_inserted_behind_the_cursor_is_found_by_the_count(lake, plans):
    execute("insert into plans values (0, 'late', '2020-01-01 00:00:00')")
    lake.ok("run")
    assert lake.one("select tier from m.t where id = 0") == "late"


def test_a_new_column_is_read_for_every_row(lake, plans):
    execute("alter table plans add column seats default 5")
    lake.ok("run")
    assert lake.one("select sum(seats) from m.t") == 100


def test_the_schedule_finds_a_change_that_the_cursor_does_not_show(lake, plans):
    execute("update plans set tier = 'gold' where id = 1")
    lake.ok("run")
    assert lake.one("select tier from m.t where id = 1") == "free"
    list(apply(lake.project, Plan(("m.landed_t",), reconciles=True)))
    lake.ok("run")
    (_, _, ended), (tier, began, _) = lake.rows(VERSIONS.format(1))
    assert tier == "gold" and began == ended and date.fromisoformat(began).year > 2024


def test_a_time_in_the_future_does_not_move_the_cursor(lake, plans):
    execute("update plans set changed = '9999-01-01 00:00:00' where id = 1")
    lake.ok("run")
    execute("update plans set tier = 'gold', changed = '2024-02-01 00:00:00' where id = 2")
    lake.ok("run")
    assert lake.one("select tier from m.t where id = 2") == "gold"


def test_a_cursor_on_postgresql_follows_updates_and_deletions(lake, postgres):
    with psycopg.connect(postgres, autocommit=True) as server:
        server.execute(
            """create table plans as select n as "Id", 'free' as tier,
            timestamptz '2024-01-01 00:00+09' + n * interval '1 hour' as "Changed At" from generate_series(1, 50) as n"""
        )
        declare(lake, f'sql_source("{postgres}", "select * from plans", key="id", cursor="changed_at")')
        lake.ok("run")
        server.execute("""update plans set tier = 'gold', "Changed At" = now() where "Id" = 7""")
        server.execute('delete from plans where "Id" = 8')
    lake.ok("run")
    assert read_count(lake) == 2
    assert lake.rows("select tier, count(*) from m.t group by 1 order by 1") == [("free", 48), ("gold", 1)]


def test_erasure_reaches_a_history(lake):
    declare(lake, 'file_source("now.csv", key="id", history=True, personal=["email", "city"])')
    lake.write("models/m/moves.sql", "select id, city from m.t_history")
    for rows in ("1,ann@example.org,Quillton\n", "1,new@example.org,Featherby\n", ""):
        lake.write("now.csv", f"id,email,city\n2,bob@example.org,Ise\n{rows}")
        lake.ok("run")
    assert "m.landed_t: 2 rows" in lake.ok("erase", "ann@example.org").out
    assert not find_leaks(lake.home, ["ann@example.org", "new@example.org", "Quillton", "Featherby"])
    assert lake.rows("from m.moves") == [("2", "Ise")]


def test_one_changed_row_among_many_renews_only_its_day_and_shares_the_months_files(lake):
    def write(value):
        rows = "".join(f"{n},2024-01-0{1 + n % 2},{value if n == 1 else 0}\n" for n in range(120_000))
        lake.write("a.csv", f"id,day,v\n{rows}")
        lake.ok("run")
        return [found.content for _, found in sorted(lake.snapshot("m.t").ledger.days.items())]

    declare(lake, 'file_source("a.csv", day="day", types={"v": "double"})')
    before, after = write("0.0"), write("-0.01")
    assert before[0] == after[0] and before[1] != after[1] and lake.one("select sum(v) from m.t") == -0.01
    ours, theirs = (lake.snapshot(name).files().paths for name in ("m.t", "m.landed_t"))
    assert Path(*ours).samefile(*theirs)


@pytest.mark.parametrize("later", ["item,Cost (€)\ndesk,200\n", "item,Cost (€),Cost ($)\ndesk,200,\n"])
def test_files_that_mean_different_things_by_one_name_are_refused_until_those_are_named(lake, later):
    declare(lake, 'file_source("in")')
    lake.write("in/a.csv", "item,Cost ($)\nlamp,11\n")
    lake.ok("run")
    lake.write("in/b.csv", later)
    assert "name cost_dollar" in lake.fails("run")
    declare(lake, 'file_source("in", types={"cost_dollar": "int", "cost_euro": "int"})')
    lake.ok("run")
    assert lake.rows("select cost_dollar, cost_euro from m.t order by item") == [(None, 200), (11, None)]

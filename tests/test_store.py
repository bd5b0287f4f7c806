import dataclasses
from datetime import date
from pathlib import Path

import pytest
from deltalake import DeltaTable

from daylake.engines.duckdb import open_duckdb
from daylake.errors import AuditError
from daylake.storage.folders import open_folder
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from daylake.tables.declarations import Column, Table
from tests.support.prices import GOLD, highest_opens, read_clean
from tests.support.workspace import PATIENCE

TABLE = Table(
    "test.things",
    "Things.",
    (Column("day", "date", "When."), Column("id", "string", "Which.", required=True)),
    day="day",
    key=("id",),
    files_by="month",
)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "it's a [folder] 100%=ホーム", str(tmp_path / "it's a [folder] 100%=ホーム"))


def publish(store, days, *rows):
    values = ", ".join(f"(date '2021-01-{day:02}', {name})" for day, name in rows)
    with (
        open_transaction(store, TABLE) as transaction,
        open_duckdb(200, transaction.scratch / "spill") as engine,
    ):
        transaction.stage(
            engine, f"from (values {values}) as t (day, id)", [date(2021, 1, day) for day in days]
        )
        transaction.audit_whole(engine, {}, {}, None)
        transaction.publish()


def read(store):
    """As any other Delta reader would."""
    return sorted(
        DeltaTable(open_snapshot(store, TABLE).url).to_pyarrow_dataset().to_table()["id"].to_pylist()
    )


def test_a_commit_replaces_exactly_its_days_emptied_ones_too(store):
    publish(store, [1, 2, 3], (1, "'a'"), (2, "'b'"), (3, "'c'"))
    publish(store, [2, 3], (2, "'B'"), (4, "'outside'"))
    assert read(store) == ["B", "a"]
    assert {day.day: found.rows for day, found in open_snapshot(store, TABLE).ledger.days.items()} == {
        1: 1,
        2: 1,
        3: 0,
    }


@pytest.mark.parametrize(("name", "audit"), [("'b'", "unique_key"), ("null", "required_values")])
def test_a_failed_audit_publishes_nothing(store, name, audit):
    publish(store, [1], (1, "'a'"))
    with pytest.raises(AuditError, match=f"{audit} found . bad rows on 2021-01-01"):
        publish(store, [1], (1, "'b'"), (1, name))
    assert read(store) == ["a"]
    assert not list((store.root / "staging").iterdir())


def test_the_ledger_outlives_the_commit_that_wrote_it(store):
    publish(store, [1], (1, "'a'"))
    folder = Path(open_snapshot(store, TABLE).url)
    DeltaTable(folder).alter.set_table_properties({"delta.logRetentionDuration": "interval 0 seconds"})
    DeltaTable(folder).create_checkpoint()
    DeltaTable(folder).cleanup_metadata()
    assert not (folder / "_delta_log" / f"{1:020}.json").exists()
    assert open_snapshot(store, TABLE).ledger.rows == 1


@pytest.mark.slow
def test_runs_at_the_same_time_double_nothing(lake):
    ranges = [("2023-01-01", "2023-08-10"), ("2023-03-15", "2023-12-31"), ("2023-01-01", "2023-12-31")]
    processes = [
        lake.spawn("daylake", "run", "stocks", "--sample", "--from", first, "--to", last)
        for first, last in ranges
    ]
    outputs = [process.communicate(timeout=PATIENCE)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0, 0], outputs
    assert lake.rows(GOLD) == highest_opens(read_clean(lake.home / "sample" / "sources" / "stocks"))


def test_a_key_holds_over_all_days(store):
    publish(store, [1], (1, "'a'"))
    with pytest.raises(AuditError, match="unique_key found 2 bad rows on 2021-01-01, 2021-01-20"):
        publish(store, [20], (20, "'a'"))
    assert read(store) == ["a"]


def test_readers_keep_the_old_columns_until_the_new_ones_are_published(store):
    publish(store, [1, 2], (1, "'a'"), (2, "'b'"))
    wider = dataclasses.replace(TABLE, columns=(*TABLE.columns, Column("n", "long", "New.")))
    assert open_snapshot(store, wider).files().table.column_names == ["day", "id"]
    with open_transaction(store, wider) as transaction, open_duckdb(200, None) as engine:
        transaction.stage(engine, "select date '2021-02-01' as day, 'c' as id, 1 as n", [date(2021, 2, 1)])
        transaction.publish()
    found = DeltaTable(open_snapshot(store, wider).url).to_pyarrow_dataset().to_table(["id", "n"])
    assert found.to_pylist() == [{"id": "c", "n": 1}] and open_snapshot(store, wider).ledger.rows == 1


def test_deleting_a_record_leaves_the_folder_that_another_writer_may_be_using(tmp_path):
    folder, names = open_folder(tmp_path), ["state/publishing/a", "year=2024/month=1/a"]
    for name in names:
        folder.write(name, b"")
    folder.delete(names)
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")) == [
        "state",
        "state/publishing",
    ]

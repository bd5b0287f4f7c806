import os
import shutil
from datetime import date

import dagster as dg
import pytest

from daylake.engines.duckdb import open_duckdb
from daylake.errors import ConflictError
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from tests.support.prices import FEBRUARY, JANUARY
from tests.support.site import Booking, Event, at, use_site
from tests.test_store import TABLE


@pytest.mark.slow
def test_tables_on_s3_equal_local_ones_and_another_host_carries_on(lake, aws):
    use_site(
        lake, [Event(at("03-01 23:50"), "v", "u1", "/hotels/h1")], [Booking("a", "u1", at("03-02 00:10"))]
    )
    lake.set(stocks__source=lake.write("A.csv", JANUARY), storage="s3://lake/prefix", home="first")
    lake.ok("run", "stocks", "ikyu")
    assert not (lake.folder / "first" / "tables").exists() and aws.list_keys(
        "prefix/tables/ikyu/dwh/_delta_log/"
    )
    shutil.rmtree("first")

    lake.write("A.csv", JANUARY + FEBRUARY)
    with (lake.folder / "logs" / "access.log").open("a") as log:
        log.write(Event(at("03-02 00:05"), "v").line())
    lake.set(home="second")
    assert lake.build("stocks") == lake.build("ikyu") == []
    remote = lake.digest("stocks", "ikyu")
    lake.set(home="third", ikyu__masking_key="some other masking key")
    assert "not the masking key" in lake.fails("run", "ikyu")

    use_site(
        lake,
        [Event(at("03-01 23:50"), "v", "u1", "/hotels/h1"), Event(at("03-02 00:05"), "v")],
        [Booking("a", "u1", at("03-02 00:10"))],
    )
    lake.set(storage="", home="local")
    assert lake.build("stocks") == lake.build("ikyu") == []
    assert lake.digest("stocks", "ikyu") == remote


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_hosts_that_write_at_once_the_later_is_refused(lake, aws, exists):
    def stage(transaction, day):
        with open_duckdb(200, None) as engine:
            transaction.stage(
                engine, f"select date '2021-{day:02}-01' as day, 'id{day}' as id", [date(2021, day, 1)]
            )

    one, other = (Store(lake.folder / name, "s3://lake/x") for name in ("one", "other"))
    if exists:
        with open_transaction(one, TABLE) as transaction:
            stage(transaction, 9)
            transaction.publish()
    with open_transaction(one, TABLE) as first, open_transaction(other, TABLE) as second:
        stage(first, 1)
        stage(second, 2)
        first.publish()
        with pytest.raises(ConflictError):
            second.publish()
    assert open_snapshot(one, TABLE).ledger.rows == len(open_snapshot(one, TABLE).periods) == 1 + exists


def test_a_bucket_that_is_missing_is_named(lake, aws):
    lake.set(storage="s3://nowhere/lake")
    assert "Could not use s3://nowhere/lake" in lake.fails("run", "stocks", "--sample")


@pytest.mark.slow
def test_dagsters_instance_can_be_on_postgres(lake, postgres):
    url = postgres.replace("postgresql:", "postgresql+psycopg2:")
    home = lake.write(
        "team/dagster.yaml",
        f"telemetry: {{enabled: false}}\nstorage:\n  postgres:\n    postgres_url: {url}\n",
    ).parent
    os.environ.update(DAGSTER_HOME=str(home), DAGSTER_EVENT_BATCH_SIZE="1000")
    use_site(lake, [Event(at("03-01 10:00"), "v", path=f"/hotels/{hotel}") for hotel in "ab"], hotels=())
    lake.set(stocks__source=lake.write("A.csv", JANUARY))
    lake.execute("daylake", "run", "stocks", "reports")
    with dg.DagsterInstance.get() as instance:
        keys = [dg.AssetKey(name.split(".")) for name in ("stocks.gold", "reports.activity", "reports.page")]
        assert [len(instance.get_materialized_partitions(key)) for key in keys] == [28, 2, 2]
        assert all(instance.get_latest_materialization_events(keys).values())
    assert not (home / "history").exists()

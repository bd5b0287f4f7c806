import json
import os
import re
import shutil
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

import dagster as dg
import pytest

from daylake import Column
from daylake.engines.duckdb import open_duckdb
from daylake.engines.spark_storage import choose_connector, describe_access
from daylake.errors import ConflictError, DaylakeError
from daylake.storage import buckets, commits, s3
from daylake.storage.buckets import find_options
from daylake.storage.folders import open_folder
from daylake.storage.maintenance import vacuum
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from tests.support.http import serve_http
from tests.support.prices import FEBRUARY, JANUARY
from tests.support.site import Booking, Event, at, use_site
from tests.support.storage import name_s3
from tests.support.workspace import ROOT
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
        assert [len(instance.get_materialized_partitions(key)) for key in keys] == [3, 2, 2]
        assert all(instance.get_latest_materialization_events(keys).values())
    assert not (home / "history").exists()


def test_requests_are_signed_for_the_buckets_own_region_with_credentials_that_are_renewed(lake, monkeypatch):
    def answer(request):
        signed.append(re.search(r"Credential=(\w+)/\d+/([\w-]+)", request.headers["authorization"]).groups())
        request.send_response(403 if request.command == "HEAD" else 404)
        request.send_header("x-amz-bucket-region", "ap-northeast-1")
        request.send_header("content-length", "0")
        request.end_headers()

    def issue(key):
        ending = (datetime.now(UTC) + timedelta(minutes=5)).isoformat()
        keys = {"AccessKeyId": key, "SecretAccessKey": "dummy", "SessionToken": "dummy"}
        lake.write("keys.json", json.dumps({"Version": 1, "Expiration": ending, **keys}))

    signed, config = (
        [],
        lake.write("config", "[default]\nregion = eu-west-1\ncredential_process = cat keys.json\n"),
    )
    monkeypatch.setattr(s3, "FRESH_MINUTES", 0)
    with serve_http(answer) as url:
        os.environ.update(
            AWS_ENDPOINT_URL=url, AWS_CONFIG_FILE=str(config), AWS_SHARED_CREDENTIALS_FILE=os.devnull
        )
        for key in ("first", "second"):
            issue(key)
            assert open_folder("s3://lake/x").read("nothing") is None and signed[-1] == (
                key,
                "ap-northeast-1",
            )
            options = find_options("s3://lake/x")
            assert (options["aws_access_key_id"], options["aws_region"]) == signed[-1]


def test_a_download_that_falls_silent_fails_and_leaves_no_file(lake, monkeypatch):
    def stall(request):
        request.answer(200, content_length=12, last_modified="Tue, 05 Jan 2021 00:00:00 GMT")
        if request.command == "GET":
            request.wfile.write(b"x")
            ended.wait()

    ended = threading.Event()
    monkeypatch.setitem(buckets.TIMEOUTS, "read_timeout", "500ms")
    with serve_http(stall) as url:
        os.environ.update(name_s3(url))
        with pytest.raises(DaylakeError, match="Could not use s3://lake/x"):
            open_folder("s3://lake/x").fetch(["slow"], lake.folder / "cache")
        ended.set()
    assert not [path for path in (lake.folder / "cache").rglob("*") if path.is_file()]


def test_neither_client_ends_a_transfer_for_taking_long(aws):
    ours = buckets._connect("s3://lake/x", s3.read_environment()).client_options
    assert ours["timeout"] == find_options("s3://lake/x")["timeout"] == "7days"


def test_a_large_file_is_uploaded_and_moved_within_the_limits_of_s3(lake, aws, monkeypatch):
    def count_parts(key):
        return aws.s3.head_object(Bucket="lake", Key=key)["ETag"].strip('"').partition("-")[2]

    monkeypatch.setattr(buckets, "MAX_PARTS", 3)
    monkeypatch.setattr(buckets, "MAX_COPY_BYTES", 2**20)
    folder, content = open_folder("s3://lake/x"), os.urandom(2**24)
    (lake.folder / "large").write_bytes(content)
    folder.take(lake.folder / "large", "first")
    assert count_parts("x/first") == "3"
    folder.move([("first", "second")])
    assert count_parts("x/second") == "2"
    assert aws.list_keys("x/") == ["x/second"] and folder.read("second") == content


def test_spark_uses_googles_application_credentials_unless_told_otherwise(lake, monkeypatch):
    monkeypatch.setenv("HOME", str(lake.folder))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    assert describe_access("gs://b/lake", {}) == {}
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", "key.json")
    assert describe_access("gs://b/lake", {}) == {"fs.gs.auth.type": "APPLICATION_DEFAULT"}
    assert describe_access("gs://b/lake", {"spark.hadoop.fs.gs.auth.type": "USER_CREDENTIALS"}) == {}


def test_a_key_with_two_slashes_is_read_like_any_other(lake, aws):
    for name in ("prices/A.csv", "prices//B.csv"):
        aws.put(name, JANUARY)
    lake.set(stocks__source="s3://lake/prices")
    lake.ok("run")
    assert lake.rows("select ticker from stocks.gold order by 1") == [("A",), ("B",)]


def test_an_erasure_leaves_another_hosts_uncommitted_file_alone(lake, aws):
    store, theirs = (
        Store(lake.folder, "s3://lake/x"),
        f"tables/{TABLE.name.replace('.', '/')}/period=2021-01/new.parquet",
    )
    for id in "ab":
        with open_transaction(store, TABLE) as transaction, open_duckdb(200, None) as engine:
            transaction.stage(engine, f"select date '2021-01-01' as day, '{id}' as id", None)
            transaction.publish()
    store.folder.write(theirs, b"rows")
    assert vacuum(store, TABLE, keep_hours=0) == 1 and store.folder.read(theirs)


@pytest.mark.parametrize(
    ("url", "config", "connector"),
    [
        ("s3://b", {}, "hadoop-aws"),
        ("abfss://c@a", {}, "hadoop-azure"),
        ("s3://b", {"spark.jars": "own.jar"}, None),
        ("/home", {}, None),
    ],
)
def test_spark_gets_the_connector_of_its_own_hadoop(url, config, connector):
    version = re.search(r"hadoop-aws</artifactId>\s*<version>(.*)<", (ROOT / ".ci/jars.xml").read_text())[1]
    assert choose_connector(url, config).get("spark.jars.packages") == (
        connector and f"org.apache.hadoop:{connector}:{version}"
    )


@pytest.mark.parametrize("compacts_first", [True, False])
def test_a_compaction_and_another_hosts_correction_never_both_commit(lake, aws, compacts_first):
    def correct():
        with open_duckdb(200, None) as engine:
            theirs.stage(engine, "select date '2021-01-01' as day, 'new' as \"an id\"", [date(2021, 1, 1)])
        theirs.publish()

    table = replace(TABLE, columns=(TABLE.columns[0], Column("an id", "string")), key=("an id",))
    one, other = (Store(lake.folder / name, "s3://lake/x") for name in ("one", "other"))
    for number in range(2):
        with open_transaction(one, table) as transaction, open_duckdb(200, None) as engine:
            path = transaction.scratch / "rows.parquet"
            engine.fetch(f"copy (select date '2021-01-01' as day, '{number}' as \"an id\") to '{path}'")
            transaction.append(engine, {"2021-01": {str(path): 1}})
            transaction.publish()
    commits._limit_statistics(open_snapshot(one, table))
    with open_transaction(one, table) as ours, open_transaction(other, table) as theirs:
        first, second = [lambda: commits.compact(ours.base, ["2021-01"]), correct][
            :: 1 if compacts_first else -1
        ]
        first()
        with suppress(ConflictError):
            second()
    after = open_snapshot(one, table)
    assert list(after.periods["2021-01"].values()) == [after.ledger.rows] == [2 if compacts_first else 1]

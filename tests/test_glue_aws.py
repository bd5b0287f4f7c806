import io
import json
import signal
import subprocess
import sys
from functools import partial

import pyarrow as pa
import pyarrow.parquet
import pytest

from daylake.engines import Task
from daylake.ingest import Driver, Spelling
from daylake.ingest.formats.pieces import plan_pieces
from daylake.ingest.hive import columns
from daylake.ingest.hive.csv_file import parse_csv
from daylake.storage.buckets import Bucket
from daylake.storage.store import Store
from glue_flow.aws.deployment import LIBRARIES
from glue_flow.request import Request
from tests.support.webserver import wait_for
from tests.support.workspace import PATIENCE
from tests.test_glue import APPS, ARTICLE, NINETEEN, PIECE, make_large

pytestmark = pytest.mark.slow


@pytest.fixture
def named(lake, aws):
    """The article's way: an existing job and crawler."""
    lake.set(glue__job="se2_job1", glue__crawler="se2_out1", glue__poll_seconds=0.01)
    return lake


@pytest.fixture
def in_s3(lake, aws):
    lake.set(
        glue__input="s3://lake/in",
        glue__output="s3://lake/out/logs",
        glue__database="db",
        glue__poll_seconds=0.01,
    )
    aws.put("in/csvlog.csv", ARTICLE)
    return lake


@pytest.mark.parametrize("state", ["FAILED", "STOPPED", "TIMEOUT", "ERROR", "EXPIRED"])
def test_every_bad_end_fails_the_run_with_glues_message_and_logs(named, aws, caplog, state):
    aws.job_states = [["RUNNING", f"{state}: out of luck"]]
    error = named.fails("run", "glue")
    assert f"ended as {state}. out of luck See https://us-east-1.console.aws.amazon.com/gluestudio" in error
    assert "the script's last words" in caplog.text
    assert (aws.calls["GetJobRun"], aws.calls["StartCrawler"]) == (2, 0)


def test_throttling_lost_answers_and_a_busy_job_are_waited_out_without_a_second_run(named, aws):
    aws.faults = {
        "StartJobRun": [
            "ConcurrentRunsExceededException",
            "ResourceNumberLimitExceededException",
            "ThrottlingException",
            "drop",
        ],
        "GetJobRun": ["TooManyRequestsException", "drop"],
    }
    named.ok("run", "glue")
    assert (len(aws.runs), len(aws.crawls)) == (1, 1)


def test_a_run_that_glue_fails_for_concurrency_is_started_again(named, aws):
    aws.job_states = [["FAILED: Max concurrent runs exceeded"], ["WAITING", "SUCCEEDED"]]
    named.ok("run", "glue")
    assert len(aws.runs) == 2


@pytest.mark.parametrize(("last", "error"), [("SUCCEEDED", ""), ("FAILED: third", "ended as FAILED. third")])
def test_glues_own_retries_are_followed_to_the_last(named, aws, caplog, last, error):
    aws.max_retries, aws.stream_suffix = 2, "-driver"
    aws.job_states = [["FAILED: first"], ["RUNNING", "FAILED: second"], ["RUNNING", last]]
    result = named.call("run", "glue")
    assert result.code == bool(error) and error in result.err
    assert (aws.calls["StartJobRun"], len(aws.runs)) == (1, 3)
    assert "the script's last words" in caplog.text


def test_the_deadline_stops_glues_own_retry(named, aws):
    aws.max_retries, aws.job_states = 1, [["FAILED"], ["RUNNING"]]
    named.set(glue__timeout_seconds=2)
    assert "Gave up" in named.fails("run", "glue")
    assert [run["JobRunState"] for run in aws.runs] == ["FAILED", "STOPPED"]


def test_a_refusal_is_not_waited_out(named, aws):
    aws.faults = {"GetJobRuns": ["EntityNotFoundException"]}
    assert "AWS refused to start the Glue job se2_job1: EntityNotFoundException" in named.fails("run", "glue")


def test_the_deadline_stops_the_remote_run(named, aws):
    aws.job_states = [["RUNNING"]]
    named.set(glue__timeout_seconds=2)
    assert "Gave up on the Glue job se2_job1 after 2 s: it was RUNNING" in named.fails("run", "glue")
    assert aws.runs[0]["JobRunState"] == "STOPPED"


@pytest.mark.parametrize(
    ("how", "runs"), [(signal.SIGINT, ["STOPPED", "SUCCEEDED"]), (signal.SIGKILL, ["SUCCEEDED"])]
)
def test_a_cancel_stops_the_remote_run_and_a_crash_re_attaches(named, aws, how, runs):
    aws.job_states = [["RUNNING"], ["SUCCEEDED"]]
    process = named.spawn("dagster", "job", "execute", "-m", "daylake.definitions", "-j", "demo_etl_job")
    wait_for(lambda: aws.calls["GetJobRun"], "the job")
    process.send_signal(how)
    process.communicate(timeout=PATIENCE)
    assert process.returncode != 0 and aws.calls["StartCrawler"] == 0
    aws.runs[0]["states"] = ["SUCCEEDED"]
    named.ok("run", "glue")
    assert [run["JobRunState"] for run in aws.runs] == runs


def test_the_crawl_that_counts_is_ours_and_not_an_earlier_or_running_one(named, aws):
    aws.crawls = [{"CrawlId": f"old{n}", "State": "FAILED", "StartTime": n} for n in range(50)]
    named.ok("run", "glue")
    assert aws.calls["ListCrawls"] < 10
    aws.crawler = [("RUNNING", "NEW"), ("RUNNING", None), ("RUNNING", "COMPLETED"), ("STOPPING", None)]
    aws.crawl_states = ["RUNNING", "FAILED"]
    assert "the Glue crawler se2_out1 ended as FAILED. no access" in named.fails("run", "glue")
    assert [crawl["State"] for crawl in aws.crawls[50:]] == ["COMPLETED", "COMPLETED", "FAILED"]


def test_the_deployed_script_converts_on_spark_as_the_embedded_converter_does(in_s3, aws, caplog, java):
    in_s3.set(
        glue__job="ours",
        glue__crawler="ours",
        glue__role="arn:aws:iam::123456789012:role/glue",
        glue__poll_seconds=0.3,
    )
    assert "Created the crawler" in in_s3.ok("deploy", "glue").out
    aws.put("in/bad.csv", "<html>")
    assert "bad.csv was refused: it is a web page" in in_s3.fails("run", "glue")
    assert in_s3.rows(APPS) == NINETEEN and len(aws.crawls) == 1
    assert "has the rows of 1 files" in caplog.text
    files = aws.list_keys("out/logs/")
    aws.s3.delete_object(Bucket="lake", Key="in/bad.csv")
    aws.job_parameters = {"--daylake_piece_bytes": str(PIECE)}
    rows = (f"{n},{'x' * 400},{2018 if n != 20_000 else 'bad'},1,1,1\n" for n in range(22_000))
    aws.put("in/large.csv", "n,note,year,month,day,hour\n" + "".join(rows))
    in_s3.ok("run", "glue")
    assert aws.list_keys("out/logs/year=2017") == files and len(files) == 18
    assert len(aws.list_keys("out/logs/year=2018")) == 3
    assert in_s3.rows("select count(n), count(distinct n) from glue.logs") == [(21_999, 21_999)]
    assert in_s3.rows("select file, line from glue.rejected") == [("large.csv", 20_002)]
    aws.UpdateJob = aws.UpdateCrawler = lambda **_: {}
    assert "Updated the job" in in_s3.ok("deploy", "glue").out


def test_deploying_again_keeps_what_others_have_given_the_job(in_s3, aws):
    theirs = {"SecurityConfiguration": "encrypted", "Connections": {"Connections": ["vpc"]}}
    derived = {"Name": "ours", "CreatedOn": 1, "MaxCapacity": 10.0, "AllocatedCapacity": 10}
    arguments = {"--TempDir": "s3://lake/tmp", "--extra-py-files": "old.zip"}
    job, updates = theirs | derived | {"Role": "old", "DefaultArguments": arguments}, []
    aws.GetJob = lambda JobName: {"Job": job}
    aws.UpdateJob = lambda JobName, JobUpdate: updates.append(JobUpdate) or {}
    in_s3.set(glue__job="ours", glue__role="new")
    in_s3.ok("deploy", "glue")
    (update,) = updates
    assert {name: update[name] for name in theirs} == theirs and not update.keys() & derived.keys()
    assert (update["Role"], update["DefaultArguments"]["--TempDir"]) == ("new", "s3://lake/tmp")
    assert update["DefaultArguments"]["--extra-py-files"].endswith("/daylake.zip")


def test_the_script_imports_only_what_the_job_installs():
    code = """
import sys, boto3.s3.transfer, pyspark, pyarrow.compute, pyarrow.parquet, charset_normalizer, obstore, python_calamine, numpy.typing
pyarrow.scalar(1)  # This imports pandas if there is one.
before = set(sys.modules)
import glue_flow.aws.script, daylake.storage.buckets, daylake.ingest.formats.workbooks
print(sorted({name.partition(".")[0] for name in set(sys.modules) - before} - set(sys.stdlib_module_names) - {"pyarrow", "obstore"}))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['daylake', 'glue_flow']\n"
    assert set(LIBRARIES) == {"pyarrow", "charset-normalizer", "obstore", "python-calamine"}


def test_the_embedded_converter_works_on_s3_and_registers_within_the_batch_limits(in_s3, aws):
    def partitions():
        return {
            tuple(found["Values"]): found["StorageDescriptor"]
            for found in aws.glue.get_paginator("get_partitions")
            .paginate(DatabaseName="db", TableName="logs")
            .search("Partitions")
        }

    aws.put("in/wide.csv", "n,year,month,day,hour\n" + "".join(f"{n},2018,1,1,{n}\n" for n in range(101)))
    in_s3.ok("run", "glue")
    assert len(partitions()) == 119 and in_s3.one("select count(*) from glue.logs") == 120
    aws.put("in/wide.csv", "m,year,month,day,hour\n0,2018,1,1,0\n")
    in_s3.ok("run", "glue")
    found = partitions()[("2018", "1", "1", "0")]
    assert len(partitions()) == len(aws.list_keys("out/logs/")) == 19 and not aws.list_keys(
        "out/logs_daylake/staging"
    )
    assert found["Location"] == "s3://lake/out/logs/year=2018/month=1/day=1/hour=0/"
    assert [column["Name"] for column in found["Columns"]] == ["deviceid", "uuid", "appid", "country", "m"]


def test_redshift_gets_partition_columns_new_columns_and_no_doubles(in_s3, aws):
    def rows():
        return aws.redshift.execute("from public.logs order by all").fetchall()

    in_s3.set(
        glue__redshift__database="dev",
        glue__redshift__workgroup="default",
        glue__partition_keys="k",
        glue__types__n="int",
    )
    aws.put("in/csvlog.csv", "k,n\nit's \\ 100%,1\nb,2\n,3\n")
    in_s3.ok("run", "glue")
    in_s3.ok("run", "glue")
    assert rows() == [(1, "it's \\ 100%"), (2, "b"), (3, None)]
    aws.put("in/more.csv", "k,n,note\nit's \\ 100%,4,new\n,5,new\n")
    for end in ("FAILED", "ABORTED"):
        aws.statement_states = ["STARTED", end]
        assert f"the Redshift load of public.logs ended as {end}" in in_s3.fails("run", "glue")
    aws.statement_states = None
    in_s3.ok("run", "glue")
    assert rows() == [
        (1, "it's \\ 100%", None),
        (2, "b", None),
        (3, None, None),
        (4, "it's \\ 100%", "new"),
        (5, None, "new"),
    ]
    delete, insert = list(aws.statements.values())[-1]["Sqls"]
    assert "'b'" not in delete and insert.startswith("insert")


@pytest.fixture
def loading(in_s3):
    in_s3.set(glue__redshift__database="dev", glue__redshift__workgroup="default", glue__partition_keys="k")
    return in_s3


def read_redshift(aws, names):
    return aws.redshift.execute(f"select {names} from public.logs order by all").fetchall()


def test_a_retyped_column_is_replaced_in_redshift_with_no_right_to_create_schemas(loading, aws):
    aws.faults = {"ExecuteStatement": ["ActiveSessionsExceededException"]}
    aws.put("in/csvlog.csv", "k,price,n\ntrue,1.5,01\nno,2.125,02\n,3,03\n")
    loading.set(glue__types__price="decimal(6,1)", glue__types__k="boolean")
    loading.ok("run", "glue")
    assert read_redshift(aws, "price::text, n, k") == [("1.5", "01", True), ("3.0", "03", None)]
    aws.may_create_schemas = False
    loading.set(glue__types__price="decimal(8,3)", glue__types__n="int")
    loading.ok("run", "glue")
    transaction = list(aws.statements.values())[-1]["Sqls"]
    assert [sql.split()[0] for sql in transaction] == [*["alter"] * 6, "delete", "insert"]
    aws.put("in/more.csv", "k,price,n\nfalse,4,4\n")
    loading.ok("run", "glue")
    expected = [("1.500", 1, True), ("2.125", 2, False), ("3.000", 3, None), ("4.000", 4, False)]
    assert read_redshift(aws, "price::text, n, k") == expected


def test_redshift_reads_the_table_that_the_crawler_named_into_one_that_exists(loading, aws):
    aws.redshift.execute("create table public.logs (price decimal(6,1), n int, k boolean)")
    aws.put("in/csvlog.csv", "k,price,n\ntrue,2.125,01\n")
    aws.glue.create_database(DatabaseInput={"Name": "db"})
    declared = [{"Name": "price", "Type": "decimal(8,3)"}, {"Name": "n", "Type": "string"}]
    table = {
        "Name": "logs_5f3a",
        "StorageDescriptor": {"Columns": declared, "Location": "s3://lake/out/logs/"},
        "PartitionKeys": [{"Name": "k", "Type": "string"}],
    }
    aws.glue.create_table(DatabaseName="db", TableInput=table)
    partition = {"Values": ["true"], "StorageDescriptor": {"Location": "s3://lake/out/logs/k=true/"}}
    aws.glue.create_partition(DatabaseName="db", TableName="logs_5f3a", PartitionInput=partition)
    loading.set(glue__crawler="theirs", glue__types__price="decimal(8,3)", glue__types__k="boolean")
    loading.ok("run", "glue")
    assert read_redshift(aws, "price::text, n, k") == [("2.125", 1, True)]


def test_a_jobs_nested_and_binary_columns_are_registered_as_such(lake, aws):
    def write(name, user):
        content = io.BytesIO()
        tags = pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int32()))
        pyarrow.parquet.write_table(
            pa.table({"who": [user], "ids": [[1]], "raw": [b"a"], "tags": tags}), content
        )
        aws.s3.put_object(Bucket="lake", Key=f"out/logs/{name}.parquet", Body=content.getvalue())

    def read_types():
        lake.ok("run", "glue")
        table = aws.glue.get_table(DatabaseName="db", Name="logs")["Table"]
        return [column["Type"] for column in table["StorageDescriptor"]["Columns"]]

    lake.set(
        glue__job="theirs", glue__output="s3://lake/out/logs", glue__database="db", glue__poll_seconds=0.01
    )
    write("a", {"id": 1})
    assert read_types() == ["struct<id:bigint>", "array<bigint>", "binary", "map<string,int>"]
    # The catalog as an earlier release stored it.
    (stored,) = (lake.home / "state" / "glue_catalog").glob("*.json")
    catalog = json.loads(stored.read_text())
    del catalog["names_all_types"]
    stored.write_text(json.dumps(catalog | {"schemas": [dict.fromkeys(catalog["schemas"][0], "string")]}))
    write("b", {"id": 2, "name": "x"})
    assert read_types()[:2] == ["struct<id:bigint,name:string>", "array<bigint>"]
    assert lake.rows("select ids, raw from glue.logs") == [("[1]", "a")] * 2


def test_times_are_registered_in_hives_form_and_folders_with_an_offset_still_open(in_s3, aws, monkeypatch):
    in_s3.set(glue__partition_keys="at", glue__types__at="timestamp")
    aws.put("in/csvlog.csv", "at,n\n2021-03-01T09:00:00+09:00,1\n2021-03-02 00:00,2\n")
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(columns, "_spell", str)
        in_s3.ok("run", "glue")
    aws.put("in/more.csv", "at,n\n2021-03-02 00:00,3\n")
    in_s3.ok("run", "glue")
    partitions = aws.glue.get_partitions(DatabaseName="db", TableName="logs")["Partitions"]
    assert {
        one["Values"][0]: one["StorageDescriptor"]["Location"].partition("=")[2] for one in partitions
    } == {
        "2021-03-01 00:00:00": "2021-03-01 00%3A00%3A00+00%3A00/",
        "2021-03-02 00:00:00+00:00": "2021-03-02 00%3A00%3A00+00%3A00/",
        "2021-03-02 00:00:00": "2021-03-02 00%3A00%3A00/",
    }
    assert in_s3.rows("from glue.logs order by n") == [
        ("1", "2021-03-01T00:00:00Z"),
        ("2", "2021-03-02T00:00:00Z"),
        ("3", "2021-03-02T00:00:00Z"),
    ]


def test_a_piece_downloads_its_own_range_and_little_more(aws, tmp_path, monkeypatch):
    content = make_large().encode()
    aws.s3.put_object(Bucket="lake", Key="in/a.csv", Body=content)
    _, middle, _ = plan_pieces(io.BytesIO(content), len(content), PIECE, Spelling("{}"), tmp_path)
    stream, places = Bucket("s3://lake/in").open("a.csv"), []
    read = stream.raw.readinto

    def record(buffer):
        places.extend([stream.raw.tell(), stream.raw.tell() + len(buffer)])
        return read(buffer)

    stream.raw.readinto = record
    monkeypatch.setattr(Bucket, "open", lambda *_: stream)
    monkeypatch.delattr(Bucket, "fetch")
    request = Request("s3://lake/in", "s3://lake/out/logs")
    (file,) = request.list_inputs(tmp_path)
    driver = Driver(partial(parse_csv, columns.Declaration({}, []), request.spelling))
    (converted,) = driver._read_group(Task(Store(tmp_path, str(tmp_path)), tmp_path), [(file, middle)])
    assert converted.rows == content[middle.start : middle.end].count(b"\n")
    assert min(places) == middle.start and max(places) < middle.end + 2_100_000


@pytest.mark.parametrize(
    ("states", "trigger", "error"),
    [
        (["InProgress", "Successful"], "OnDemand", None),
        (["Error"], "OnDemand", "the connector said no"),
        (["CancelStarted", "Canceled"], "OnDemand", "ended as Canceled"),
        (["InProgress"], "OnDemand", "Gave up"),
        ([], "Scheduled", "needs OnDemand"),
    ],
)
def test_appflow_runs_first_and_only_its_success_lets_the_job_start(named, aws, states, trigger, error):
    named.set(glue__appflow="crm", glue__timeout_seconds=2 if error == "Gave up" else PATIENCE)
    aws.flow_states, aws.flow_trigger = states, trigger
    result = named.call("run", "glue")
    assert (result.code, len(aws.runs)) == ((1, 0) if error else (0, 1)) and (error or "") in result.err
    assert aws.calls["CancelFlowExecutions"] == (error == "Gave up")

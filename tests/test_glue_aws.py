import signal
import subprocess
import sys

import dagster as dg
import pytest

from glue_flow.aws.deployment import LIBRARIES
from tests.support.webserver import wait_for
from tests.test_glue import APPS, ARTICLE, NINETEEN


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


def read_log(lake):
    with dg.DagsterInstance.from_config(str(lake.home / "dagster")) as instance:
        return "\n".join(event.user_message for event in instance.all_logs(instance.get_runs()[0].run_id))


@pytest.mark.parametrize("state", ["FAILED", "STOPPED", "TIMEOUT", "ERROR", "EXPIRED"])
def test_every_bad_end_fails_the_run_with_glues_message_and_logs(named, aws, state):
    aws.job_states = [["RUNNING", f"{state}: out of luck"]]
    error = named.fails("run", "glue")
    assert f"ended as {state}. out of luck See https://us-east-1.console.aws.amazon.com/gluestudio" in error
    assert "the script's last words" in read_log(named)
    assert (aws.calls["GetJobRun"], aws.calls["StartCrawler"]) == (2, 0)


def test_throttling_lost_answers_and_a_busy_job_are_waited_out_without_a_second_run(named, aws):
    aws.faults = {
        "StartJobRun": ["ConcurrentRunsExceededException", "ThrottlingException", "drop"],
        "GetJobRun": ["TooManyRequestsException", "drop"],
    }
    named.ok("run", "glue")
    assert (len(aws.runs), len(aws.crawls)) == (1, 1)


def test_a_run_that_glue_fails_for_concurrency_is_started_again(named, aws):
    aws.job_states = [["FAILED: Max concurrent runs exceeded"], ["WAITING", "SUCCEEDED"]]
    named.ok("run", "glue")
    assert len(aws.runs) == 2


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
    process.communicate(timeout=60)
    assert process.returncode != 0 and aws.calls["StartCrawler"] == 0
    aws.runs[0]["states"] = ["SUCCEEDED"]
    named.ok("run", "glue")
    assert [run["JobRunState"] for run in aws.runs] == runs


def test_the_crawl_that_counts_is_ours_and_not_an_earlier_or_running_one(named, aws):
    named.ok("run", "glue")
    aws.crawler = [("RUNNING", "NEW"), ("RUNNING", None), ("RUNNING", "COMPLETED"), ("STOPPING", None)]
    aws.crawl_states = ["RUNNING", "FAILED"]
    assert "the Glue crawler se2_out1 ended as FAILED. no access" in named.fails("run", "glue")
    assert [crawl["State"] for crawl in aws.crawls] == ["COMPLETED", "COMPLETED", "FAILED"]


@pytest.mark.slow
def test_the_deployed_script_converts_on_spark_as_the_embedded_converter_does(in_s3, aws, java):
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
    assert "has the rows of 1 files" in read_log(in_s3)
    files = aws.list_keys("out/logs/")
    aws.s3.delete_object(Bucket="lake", Key="in/bad.csv")
    in_s3.ok("run", "glue")
    assert aws.list_keys("out/logs/") == files and len(files) == 18
    aws.UpdateJob = aws.UpdateCrawler = lambda **_: {}
    assert "Updated the job" in in_s3.ok("deploy", "glue").out


def test_the_script_imports_only_what_the_job_installs():
    code = """
import sys, pyspark, pyarrow.compute, pyarrow.parquet, charset_normalizer, obstore, python_calamine, numpy.typing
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
    named.set(glue__appflow="crm", glue__timeout_seconds=2)
    aws.flow_states, aws.flow_trigger = states, trigger
    result = named.call("run", "glue")
    assert (result.code, len(aws.runs)) == ((1, 0) if error else (0, 1)) and (error or "") in result.err
    assert aws.calls["CancelFlowExecutions"] == (error == "Gave up")

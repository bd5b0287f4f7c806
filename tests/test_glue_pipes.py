"""A user's own Glue script, which reports through dagster-pipes."""

import os
import re
import textwrap

import dagster as dg
import pytest
from dagster_pipes import decode_param

import daylake
from daylake.project.steps import read_step
from tests.support.webserver import wait_for
from tests.support.workspace import PATIENCE, ROOT

pytestmark = pytest.mark.slow

PARQUET = dg.AssetKey(["glue", "parquet"])
SCRIPT = """
import os, sys, time, boto3
from dagster_pipes import *

s3 = boto3.client("s3", endpoint_url=os.environ["AWS_ENDPOINT_URL"])
with open_dagster_pipes(
    params_loader=PipesCliArgsParamsLoader(),
    context_loader=PipesS3ContextLoader(s3),
    message_writer=PipesS3MessageWriter(s3, interval=0),
) as pipes:
"""
REPORT = """
pipes.log.warning("Hello from Glue")
pipes.report_asset_materialization({"rows": 19, "notes": {"type": "md", "raw_value": "# Fine"}})
pipes.report_asset_check("has_rows", True)
pipes.report_asset_check("is_recent", False, "WARN", {"days": 3})
"""
FAILURE = 'pipes.report_asset_check("no_nulls", False, metadata={"nulls": 2})\n'


@pytest.fixture
def use_script(lake, aws):
    lake.set(glue__job="own", glue__crawler="own", glue__pipes="s3://lake/pipes/", glue__poll_seconds=0.01)

    def use(body):
        aws.own_script = lake.write("script.py", SCRIPT + textwrap.indent(body, "    "))

    return use


def run_in_dagster(lake):
    """Return the result, and the checks that the instance has stored for the run."""
    home = lake.write(
        "instance/dagster.yaml", (ROOT / "daylake/orchestration/dagster.yaml").read_text()
    ).parent
    instance = dg.DagsterInstance.from_config(str(home))
    job = daylake.load_definitions().resolve_job_def("demo_etl_job")
    result = job.execute_in_process(instance=instance, raise_on_error=False)
    events = instance.all_logs(result.run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
    checks = [event.dagster_event.event_specific_data for event in events]
    return result, [(one.asset_key, one.check_name, one.passed, one.severity.value) for one in checks]


def test_metadata_and_checks_reach_a_dagster_run(lake, use_script):
    use_script(REPORT)
    result, checks = run_in_dagster(lake)
    assert result.success
    assert checks == [(PARQUET, "has_rows", True, "ERROR"), (PARQUET, "is_recent", False, "WARN")]
    metadata = result.asset_materializations_for_node("glue__parquet")[0].metadata
    assert (metadata["rows"].value, metadata["notes"]) == (19, dg.MetadataValue.md("# Fine"))


def test_the_command_prints_a_warning_and_keeps_the_report_for_the_ui(lake, use_script):
    use_script(REPORT)
    process = lake.spawn("daylake", "run", "glue")
    printed = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0 and "check failed: is_recent {'days': 3}" in printed
    assert "Hello from Glue" in printed
    kept = read_step(lake.project.store, "glue.parquet").metadata
    assert (kept["rows"], kept["check has_rows"]) == (19, "passed")
    assert kept["check is_recent"] == "failed: is_recent {'days': 3}"


def test_the_docs_script_runs_and_its_arguments_hold_only_places(lake, aws, use_script):
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/glue.md").read_text(), re.DOTALL)[1]
    aws.own_script = lake.write("script.py", script)
    lake.ok("run", "glue")
    given = aws.runs[0]["Arguments"]
    assert given.keys() == {"--daylake_attempt", "--dagster-pipes-context", "--dagster-pipes-messages"}
    assert decode_param(given["--dagster-pipes-context"]).keys() == {"bucket", "key"}
    assert decode_param(given["--dagster-pipes-messages"]).keys() == {"bucket", "key_prefix"}
    assert aws.list_keys("") == aws.list_keys("pipes/") != []


def test_a_failed_check_fails_the_command_before_the_crawl_and_not_the_next_run(lake, aws, use_script):
    use_script(FAILURE)
    assert "checks failed: no_nulls {'nulls': 2}" in lake.fails("run", "glue")
    assert aws.crawls == [] and "no_nulls" in lake.call("status", "--format", "json").out
    assert lake.call("status", "--check").code == 1
    use_script("pass")
    lake.ok("run", "glue")
    lake.ok("status", "--check")


@pytest.mark.parametrize("ending", ["", "raise ValueError('boom')"])
def test_a_failed_check_is_in_the_dagster_run_however_the_script_ends(lake, aws, use_script, ending):
    use_script(FAILURE + ending)
    result, checks = run_in_dagster(lake)
    assert (result.success, checks, aws.crawls) == (False, [(PARQUET, "no_nulls", False, "ERROR")], [])


def test_a_script_that_raises_gives_the_command_its_error_and_its_checks(lake, use_script):
    use_script(FAILURE + "raise ValueError('boom')")
    printed = lake.spawn("daylake", "run", "glue").communicate(timeout=PATIENCE)[0]
    assert "ended as FAILED. ValueError: boom" in printed and "no_nulls" in printed
    assert "Traceback" not in printed


@pytest.mark.parametrize("body", ["os._exit(0)", "time.sleep(2.5)\n" + FAILURE + "os._exit(0)"])
def test_a_report_that_is_missing_or_cut_short_fails_the_run(lake, use_script, body):
    use_script(body)
    assert "missing or cut short" in lake.fails("run", "glue")


def test_the_report_of_glues_last_retry_counts(lake, aws, use_script):
    aws.max_retries = 1
    use_script(f"if sys.argv[-1] == '0':\n    time.sleep(2.5)\n    {FAILURE}    sys.exit('no')\n{REPORT}")
    lake.ok("run", "glue")
    assert len(aws.runs) == 2 and read_step(lake.project.store, "glue.parquet").metadata["rows"] == 19


def test_a_failed_check_outlasts_a_crash_of_daylake(lake, aws, use_script):
    use_script(FAILURE)
    aws.job_states = [["RUNNING"]]
    process = lake.spawn("daylake", "run", "glue")
    wait_for(lambda: aws.calls["GetJobRun"], "the job")
    process.kill()
    process.communicate()
    aws.runs[0]["states"] = ["SUCCEEDED"]
    assert "no_nulls" in lake.fails("run", "glue") and len(aws.runs) == 1


def test_a_missing_bucket_is_named_before_the_job_starts(lake, aws, use_script):
    lake.set(glue__pipes="s3://absent/pipes")
    assert "AWS refused to use s3://absent/pipes: NoSuchBucket" in lake.fails("run", "glue")
    assert aws.runs == []


def test_a_job_without_pipes_needs_neither_s3_nor_dagster(lake, aws):
    lake.set(glue__job="own", glue__poll_seconds=0.01)
    process = lake.spawn("daylake", "run", "glue", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert not re.search(r"\| +dagster", process.communicate(timeout=PATIENCE)[0])
    assert (process.returncode, [*aws.runs[0]["Arguments"]]) == (0, ["--daylake_attempt"])
    assert aws.list_keys("") == []


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"glue__input": "s3://lake/in"}, "pipes is for your own job"),
        ({"glue__job": "own", "glue__output": "s3://lake/out"}, "pipes must be outside input and output"),
    ],
)
def test_pipes_that_cannot_work_is_refused(lake, aws, settings, error):
    lake.set(glue__pipes="s3://lake/out/pipes", **settings)
    assert error in lake.fails("run", "glue")

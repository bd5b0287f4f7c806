"""AWS on loopback: moto, and a fake of what moto lacks, which keeps to the documented contracts."""

import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import boto3
import duckdb
import httpx
import sqlglot
from sqlglot import exp

from tests.support.http import serve_http

CREDENTIALS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "us-east-1",
}
LIMITS = {"PartitionInputList": 100, "Entries": 100, "PartitionsToDelete": 25, "JobRunIds": 25, "Sqls": 40}
RUNNING = ("STARTING", "RUNNING", "STOPPING", "WAITING")


class Refusal(Exception):
    pass


@contextmanager
def serve_moto():
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer(ip_address="127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    finally:
        server.stop()


class FakeAws:
    """Each list of states is played one poll at a time, and its last state stays."""

    def __init__(self, moto):
        self.moto, self.lock, self.calls, self.faults = moto, threading.RLock(), Counter(), {}
        self.job_states, self.runs = [["STARTING", "RUNNING", "SUCCEEDED"]], []
        self.crawl_states, self.crawls, self.crawler = ["RUNNING", "COMPLETED"], [], []
        self.flow_states, self.flow_trigger, self.flow_runs = ["InProgress", "Successful"], "OnDemand", {}
        self.statement_states, self.statements, self.redshift = None, {}, duckdb.connect()
        self.redshift.execute("create schema public")
        self.may_create_schemas, self.max_retries, self.stream_suffix = True, 0, ""
        self.runs_scripts, self.job_parameters, self.own_script = True, {}, None
        self.s3 = boto3.client("s3", endpoint_url=moto)
        self.glue = boto3.client("glue", endpoint_url=moto)
        self.logs = boto3.client("logs", endpoint_url=moto)
        self.s3.create_bucket(Bucket="lake")
        for kind in ("output", "error"):
            self.logs.create_log_group(logGroupName=f"/aws-glue/jobs/{kind}")

    def put(self, key, text):
        self.s3.put_object(Bucket="lake", Key=key, Body=text.encode())

    def list_keys(self, prefix):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket="lake", Prefix=prefix)
        return [found["Key"] for page in pages for found in page.get("Contents", [])]

    def handle(self, request):
        body = request.body()
        action = request.headers.get("x-amz-target", request.path[1:].title().replace("-", "")).rpartition(
            "."
        )[2]
        given = json.loads(body)
        try:
            with self.lock:
                self.calls[action] += 1
                fault = self.faults[action].pop(0) if self.faults.get(action) else None
                if fault not in (None, "drop"):
                    raise Refusal(fault)
                if any(len(given.get(name, ())) > most for name, most in LIMITS.items()):
                    raise Refusal("ValidationException")
                if hasattr(self, action):
                    status, answer = 200, json.dumps(getattr(self, action)(**given)).encode()
                else:
                    passed = httpx.post(self.moto, content=body, headers=dict(request.headers.items()))
                    status, answer = passed.status_code, passed.content
        except Refusal as refusal:
            status, answer = (
                400,
                json.dumps({"__type": str(refusal), "message": "refused by the fake"}).encode(),
            )
        if fault != "drop":
            request.answer(429 if fault == "TooManyRequestsException" else status, answer)

    @staticmethod
    def _advance(states):
        return states.pop(0) if len(states) > 1 else states[0]

    def StartJobRun(self, JobName, Arguments):
        if any(run["JobRunState"] in RUNNING for run in self.runs):
            raise Refusal("ConcurrentRunsExceededException")
        run = {
            "Id": f"jr_{len(self.runs)}",
            "Arguments": Arguments,
            "Attempt": 0,
            "JobRunState": "STARTING",
            "LogGroupName": "/aws-glue/jobs",
        }
        self.runs.append(run | {"states": list(self._advance(self.job_states))})
        if JobName in self.glue.list_jobs()["JobNames"] and self.runs_scripts:
            self.runs[-1]["states"] = ["RUNNING"]
            threading.Thread(target=self._execute, args=[JobName, self.runs[-1]]).start()
        elif self.own_script:
            self.execute_own(self.runs[-1])
        else:
            self._log("error", run, "Traceback: the script's last words")
        return {"JobRunId": run["Id"]}

    def execute_own(self, run):
        """Run a user's script to its end. If it succeeds, the run plays its states."""
        arguments = [part for pair in run["Arguments"].items() for part in pair]
        command = [sys.executable, self.own_script, *arguments, "--attempt", str(run["Attempt"])]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            run["states"] = [f"FAILED: {done.stderr.splitlines()[-1]}"]

    def _execute(self, name, run):
        """Run the uploaded script on local PySpark, with the uploaded code first on the path."""
        job = self.glue.get_job(JobName=name)["Job"]
        arguments = job["DefaultArguments"] | self.job_parameters | run["Arguments"]
        with tempfile.TemporaryDirectory() as folder:
            for url in (job["Command"]["ScriptLocation"], arguments["--extra-py-files"]):
                self.s3.download_file("lake", url.removeprefix("s3://lake/"), f"{folder}/{Path(url).name}")
            env = os.environ | {
                "PYTHONPATH": f"{folder}/daylake.zip",
                "PYSPARK_PYTHON": sys.executable,
                "PYSPARK_SUBMIT_ARGS": "--master local[2] --conf spark.ui.enabled=false pyspark-shell",
            }
            command = [
                sys.executable,
                "script.py",
                "--JOB_NAME",
                name,
                # Glue does not promise to keep nested JSON intact.
                *(part.replace('"', "") for pair in arguments.items() for part in pair),
            ]
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        self._log("output", run, done.stdout or "-")
        run["ErrorMessage"] = done.stderr[-2000:]
        run["states"] = ["FAILED" if done.returncode else "SUCCEEDED"]

    def _log(self, kind, run, text):
        stream = {"logGroupName": f"/aws-glue/jobs/{kind}", "logStreamName": run["Id"] + self.stream_suffix}
        self.logs.create_log_stream(**stream)
        self.logs.put_log_events(
            **stream, logEvents=[{"timestamp": int(time.time() * 1000), "message": text}]
        )

    def GetJobRun(self, JobName, RunId):
        run = self.runs[int(RunId[3:])]
        run["JobRunState"], _, message = self._advance(run["states"]).partition(": ")
        run["failed_polls"] = run.get("failed_polls", 0) + (run["JobRunState"] == "FAILED")
        # Glue's own retry is a new run, which appears a little after the failure.
        if run["failed_polls"] == 2 and run["Attempt"] < self.max_retries:
            retry = {"Id": f"jr_{len(self.runs)}", "Attempt": run["Attempt"] + 1, "PreviousRunId": RunId}
            states = list(self._advance(self.job_states))
            self.runs.append(run | retry | {"JobRunState": "STARTING", "states": states, "failed_polls": 0})
            if self.own_script:
                self.execute_own(self.runs[-1])
        return {"JobRun": {"ErrorMessage": message} | run}

    def GetJob(self, JobName):
        if JobName in self.glue.list_jobs()["JobNames"]:
            return {
                "Job": {"DefaultArguments": self.glue.get_job(JobName=JobName)["Job"]["DefaultArguments"]}
            }
        if not self.runs:
            raise Refusal("EntityNotFoundException")
        return {"Job": {"MaxRetries": self.max_retries}}

    def GetJobRuns(self, JobName, MaxResults):
        assert MaxResults <= 200
        return {"JobRuns": self.runs[::-1]}

    def BatchStopJobRun(self, JobName, JobRunIds):
        self.runs[int(JobRunIds[0][3:])]["states"] = ["STOPPING", "STOPPED"]
        return {"SuccessfulSubmissions": [{"JobRunId": JobRunIds[0]}], "Errors": []}

    def GetCrawler(self, Name):
        """`crawler` holds what is to come: the state of the crawler, and that of its latest crawl."""
        return {
            "Crawler": {
                "Name": Name,
                "State": self._tick(),
                **({"LastCrawl": {"Status": "SUCCEEDED"}} if self.crawls else {}),
            }
        }

    def _tick(self):
        state, crawl = self.crawler.pop(0) if self.crawler else ("READY", None)
        if crawl == "NEW":
            self.crawls.append(
                {"CrawlId": f"c{len(self.crawls)}", "State": "RUNNING", "StartTime": time.time()}
            )
        elif crawl:
            self.crawls[-1] |= {"State": crawl, "ErrorMessage": "no access" * (crawl == "FAILED")}
        return state

    def StartCrawler(self, Name):
        if self.crawler:
            raise Refusal("CrawlerRunningException")
        self.crawler = [
            ("RUNNING", None),
            ("RUNNING", "NEW"),
            *(("RUNNING", state) for state in self.crawl_states),
            ("STOPPING", None),
        ]
        return {}

    def ListCrawls(self, CrawlerName, MaxResults, Filters=(), NextToken="0"):
        if MaxResults > 100:
            raise Refusal("InvalidInputException")
        if NextToken == "0":
            self._tick()
        at, crawls = int(NextToken), self.crawls
        for one in Filters:
            assert (one["FieldName"], one["FilterOperator"]) == ("START_TIME", "GE")
            crawls = [crawl for crawl in crawls if crawl["StartTime"] * 1000 >= int(one["FieldValue"])]
        return {"Crawls": crawls[at : at + 1]} | ({"NextToken": str(at + 1)} if at + 1 < len(crawls) else {})

    def StopCrawler(self, Name):
        self.crawler = [("STOPPING", "STOPPED")]
        return {}

    def DescribeFlow(self, flowName):
        return {"triggerConfig": {"triggerType": self.flow_trigger}}

    def StartFlow(self, flowName, clientToken):
        self.flow_runs.setdefault(clientToken, list(self.flow_states))
        return {"executionId": clientToken}

    def DescribeFlowExecutionRecords(self, flowName, maxResults):
        result = {"recordsProcessed": 3, "errorInfo": {"executionMessage": "the connector said no"}}
        runs = self.flow_runs.items()
        return {
            "flowExecutions": [
                {"executionId": id, "executionStatus": self._advance(s), "executionResult": result}
                for id, s in runs
            ]
        }

    def CancelFlowExecutions(self, flowName, executionIds):
        self.flow_runs[executionIds[0]] = ["CancelStarted", "Canceled"]
        return {}

    def ExecuteStatement(self, Sql, **given):
        return self.BatchExecuteStatement([Sql], **given)

    def BatchExecuteStatement(self, Sqls, ClientToken, Database, WorkgroupName):
        assert len(ClientToken) <= 64 and all(len(sql.encode()) <= 100_000 for sql in Sqls)
        if ClientToken not in self.statements:
            found = self.statements[ClientToken] = {
                "states": ["SUBMITTED", "PICKED", "STARTED", "FINISHED"],
                "Sqls": Sqls,
            }
            if self.statement_states and any(sql.startswith("delete") for sql in Sqls):
                found["states"] = list(self.statement_states)
                return {"Id": ClientToken}
            self.redshift.begin()
            try:
                for sql in Sqls:
                    found["rows"] = self._run_sql(sql)
                self.redshift.commit()
            except duckdb.Error as error:
                self.redshift.rollback()
                found |= {"states": ["FAILED"], "Error": str(error)}
        return {"Id": ClientToken}

    def _run_sql(self, sql):
        if external := re.fullmatch(
            r"create external schema if not exists (\S+) from data catalog database '(\w+)' iam_role \S+", sql
        ):
            if not self.may_create_schemas:
                raise duckdb.Error("permission denied for database dev")
            self.external = external.groups()
            return self.redshift.execute(f"create schema if not exists {external[1]}").fetchall()
        tree = sqlglot.parse_one(sql, read="redshift")
        if tree.find(exp.AlterColumn):
            raise duckdb.Error("ALTER COLUMN TYPE only changes the size of a VARCHAR")
        if sql.startswith("insert"):
            self._read_catalog(*self.external, tree.expression.find(exp.Table).name)
        if sql.startswith(("insert", "delete")):
            self._check_casts(tree.expression if sql.startswith("insert") else tree)
        return self.redshift.execute(tree.sql("duckdb")).fetchall()

    def _check_casts(self, statement):
        """Redshift casts a literal to boolean, but nothing else between boolean and text."""
        table = statement.find(exp.Table).sql("duckdb")
        for cast in statement.find_all(exp.Cast):
            if not isinstance(cast.this, exp.Literal):
                found = self.redshift.execute(
                    f"describe select {cast.this.sql('duckdb')}, {cast.sql('duckdb')} from {table}"
                )
                if {row[1] for row in found.fetchall()} == {"BOOLEAN", "VARCHAR"}:
                    raise duckdb.Error("cannot cast between boolean and character varying")

    def _read_catalog(self, schema, database, name):
        """Like Spectrum, see only the tables, partitions and columns that the catalog has."""
        import pyarrow as pa
        import pyarrow.parquet

        try:
            table = self.glue.get_table(DatabaseName=database, Name=name)["Table"]
        except self.glue.exceptions.EntityNotFoundException:
            raise duckdb.Error(f"relation {name} does not exist") from None
        columns, keys = table["StorageDescriptor"]["Columns"], table["PartitionKeys"]
        declared = ", ".join(f"{column['Name']} {column['Type']}" for column in columns + keys)
        self.redshift.execute(f"create or replace table {schema}.{name} ({declared})")
        for partition in self.glue.get_partitions(DatabaseName=database, TableName=name)["Partitions"]:
            for key in self.list_keys(partition["StorageDescriptor"]["Location"].removeprefix("s3://lake/")):
                rows = pyarrow.parquet.read_table(
                    pa.BufferReader(self.s3.get_object(Bucket="lake", Key=key)["Body"].read())
                )
                for column, value in zip(keys, partition["Values"], strict=True):
                    is_null = value == "__HIVE_DEFAULT_PARTITION__" and column["Type"] != "string"
                    rows = rows.append_column(
                        column["Name"], pa.repeat(None if is_null else value, len(rows))
                    )
                self.redshift.register("part", rows)
                self.redshift.execute(f"insert into {schema}.{name} by name from part")

    def DescribeStatement(self, Id):
        return {
            "Id": Id,
            "Status": self._advance(self.statements[Id]["states"]),
            "Error": self.statements[Id].get("Error", "disk full"),
        }

    def GetStatementResult(self, Id):
        def describe(value):
            return {"isNull": True} if value is None else {"stringValue": value}

        return {"Records": [list(map(describe, row)) for row in self.statements[Id]["rows"]]}

    def CancelStatement(self, Id):
        self.statements[Id]["states"] = ["ABORTED"]
        return {"Status": True}


@contextmanager
def use_aws(moto):
    """Point every AWS client at an emptied moto and a new fake. The caller restores the environment."""
    httpx.post(f"{moto}/moto-api/reset")
    os.environ.update(CREDENTIALS, AWS_ENDPOINT_URL=moto, AWS_ALLOW_HTTP="true")
    fake = FakeAws(moto)
    with serve_http(fake.handle) as url:
        os.environ.update(
            {f"AWS_ENDPOINT_URL_{service}": url for service in ("GLUE", "REDSHIFT_DATA", "APPFLOW")}
        )
        yield fake

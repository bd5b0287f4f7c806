"""Spark spreads the work, and DuckDB computes it on the executors, which reach the tables themselves."""

import os
import pickle
import re
import shutil
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from daylake.engines import spark_storage, spark_task
from daylake.engines.spark_requests import describe_request, read_result
from daylake.engines.tasks import stage_elsewhere
from daylake.errors import DaylakeError, TransientError
from daylake.settings.services import SparkSettings
from daylake.storage.folders import is_remote
from daylake.storage.snapshots import PeriodFiles
from daylake.storage.staging import Engine, StageRequest
from daylake.tables.audits import Results

T = TypeVar("T")
R = TypeVar("R")
_DEFAULTS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "OFF",
    "spark.sql.parquet.compression.codec": "zstd",
    # Otherwise each file that is read takes a task to find its size.
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "16",
    "spark.redaction.regex": r"(?i)secret|password|token|access[.]?key|account[.]key",
}
# Each run has new JVMs, whose optimizing compiler would take a third of its CPU time. A driver that only
# plans does without it. Where rows are computed, it is kept for the code that runs for each row.
_QUICK_COMPILER = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
_PATIENT_COMPILER = (
    "-XX:Tier4InvocationThreshold=200000 -XX:Tier4MinInvocationThreshold=24000 "
    "-XX:Tier4CompileThreshold=600000 -XX:Tier4BackEdgeThreshold=1000000 -XX:MaxInlineLevel=9"
)
_STARTING = threading.Lock()
_STAGING = threading.Lock()
"""Translated requests run one at a time, because their inputs are views in the one shared session."""


def locate(path: str) -> str:
    """Return a path or URL as Spark needs it, with `file://` for a local path and `s3a://` for S3."""
    if not is_remote(path):
        return f"file://{path}"
    return "s3a" + path.removeprefix("s3") if path.startswith("s3://") else path


class SparkEngine:
    """The engine that spreads work over Spark's executors, on any master or through Spark Connect."""

    writes_to_storage = True

    def __init__(self, options: SparkSettings, url: str, memory_mb: int) -> None:
        """Set up the engine for the store at `url`. `memory_mb` is what DuckDB may use in each task."""
        self.options, self.url, self.memory_mb = options, url, memory_mb
        self.is_connect = options.master.startswith("sc://")

    def _open_session(self) -> Any:
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
        with _STARTING, warnings.catch_warnings(action="ignore"):
            from pyspark.logger import PySparkLogger
            from pyspark.sql import SparkSession

            # It prints the JVM's whole trace for a mistake in a query.
            PySparkLogger.getLogger("SQLQueryContextLogger").disabled = True
            if self.is_connect:
                from pyspark.sql.connect.session import SparkSession as ConnectSession

                session: Any = (
                    ConnectSession.builder.remote(self.options.master)
                    .config(map={**self.options.config})
                    .getOrCreate()
                )
            else:
                builder = SparkSession.builder.appName("daylake").master(self.options.master)
                session = builder.config(map={**self._configure()}).getOrCreate()
        for name, value in spark_storage.describe_access(self.url, self.options.config).items():
            session.conf.set(name, value)
        return session

    def _configure(self) -> dict[str, str]:
        if not shutil.which("java") and not Path(os.environ.get("JAVA_HOME", ""), "bin", "java").exists():
            raise DaylakeError('engine = "spark" needs Java 17 or newer, and none was found.')
        own = self.options.config
        os.environ.setdefault("PYSPARK_PYTHON", own.get("spark.pyspark.python", sys.executable))
        config = _DEFAULTS | spark_storage.choose_connector(self.url, own)
        if self.options.master.startswith("local"):
            config["spark.sql.shuffle.partitions"] = str(4 * (os.cpu_count() or 1))
            config |= {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1"}
            config["spark.driver.defaultJavaOptions"] = _PATIENT_COMPILER
        else:
            config["spark.driver.defaultJavaOptions"] = _QUICK_COMPILER
            config["spark.executor.defaultJavaOptions"] = _PATIENT_COMPILER
        return config | own

    @property
    def translating(self) -> Engine:
        """An engine that runs Spark's own SQL on the same cluster."""
        return SparkSql(self)

    def stage(self, request: StageRequest, folder: str) -> tuple[PeriodFiles, Results]:
        """Have one executor write the query's rows into the folder, and run the audit queries."""
        return self.stage_all([(request, folder)])[0]

    def stage_all(self, work: Sequence[tuple[StageRequest, str]]) -> list[tuple[PeriodFiles, Results]]:
        """Carry out each request as one Spark task. A task that is alone may use all its executor's cores."""
        stage = partial(stage_elsewhere, self.url, self.memory_mb, 1 if len(work) > 1 else None)
        tasks = [(request.without_code, folder) for request, folder in work]
        return self.spread(stage, tasks, work[0][0].table.name) if work else []

    def spread(self, work: Callable[[T], R], items: Sequence[T], what: str) -> list[R]:
        """Call `work` for each item on the executors, and return the results in order.

        Each item is a task of its own, which may be run again if its executor is lost. `what` names the work
        in an error.
        """
        import cloudpickle

        packed, environment = (
            cloudpickle.dumps(work),
            spark_storage.describe_environment(self.url, self.options.config),
        )
        given = [*map(cloudpickle.dumps, items)]

        def carry_out(batches: Iterator[Any]) -> Iterator[Any]:
            import duckdb
            import pyarrow as pa

            os.environ.update(environment)
            for place in (place for batch in batches for place in batch["id"].to_pylist()):
                try:
                    found: object = pickle.loads(packed)(pickle.loads(given[place]))
                except (DaylakeError, duckdb.Error) as error:
                    if isinstance(error, TransientError):
                        raise
                    found = error
                yield pa.record_batch({"place": [place], "result": [cloudpickle.dumps(found)]})

        def run(spark: Any) -> list[Any]:
            tasks = spark.range(len(items), numPartitions=len(items))
            return sorted(tasks.mapInArrow(carry_out, "place long, result binary").collect())

        results = [pickle.loads(item) for _, item in self.wait(what, run)] if items else []
        for result in results:
            if isinstance(result, Exception):
                raise result
        return results

    def wait(self, what: str, call: Callable[[Any], R]) -> R:
        """Run `call` with the Spark session and return its result, or raise after `timeout_seconds`.

        Spark itself would wait for ever for a master or for executors, so the deadline is kept here.
        """
        outcome: list[Any] = []
        sessions: list[Any] = []

        def work() -> None:
            try:
                sessions.append(self._open_session())
                outcome.append(call(sessions[0]))
            except Exception as error:
                outcome.append(error)

        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        try:
            # A signal that reaches one of the JVM's helper threads would not end one long wait.
            deadline = time.monotonic() + self.options.timeout_seconds
            while worker.is_alive() and time.monotonic() < deadline:
                worker.join(0.2)
        finally:
            if (unfinished := worker.is_alive()) and sessions:
                sessions[0].stop()
        if unfinished:
            # A Spark Connect address may go on with a token.
            address = self.options.master.partition(";")[0]
            raise DaylakeError(f"Gave up on Spark at {address} after {self.options.timeout_seconds:g} s.")
        if isinstance(outcome[0], DaylakeError):
            raise outcome[0]
        if isinstance(outcome[0], Exception):
            raise DaylakeError(f"Spark failed on {what}: {_explain(outcome[0])[:1000]}") from outcome[0]
        found: R = outcome[0]
        return found


class SparkSql:
    """The engine that translates SQL for Spark to compute. It may be given only what `portable` allows."""

    writes_to_storage = True

    def __init__(self, cluster: SparkEngine) -> None:
        self.cluster = cluster

    def stage(self, request: StageRequest, folder: str) -> tuple[PeriodFiles, Results]:
        """Have Spark write the query's rows into the folder, and run the audit queries."""
        described = describe_request(request, lambda files: [*map(locate, files.paths)])
        with _STAGING:
            carry_out = partial(spark_task.carry_out, request=described, folder=locate(folder))
            return read_result(self.cluster.wait(request.table.name, carry_out), folder)


def _explain(error: Exception) -> str:
    """Return the cause of a Spark error on one line.

    The cause comes first in a JVM's message, and last in that of Python on an executor.
    """
    lines = [line for line in str(error).splitlines() if line.strip()]
    if re.search("No module named '(daylake|duckdb|pyarrow)'", str(error)):
        return "its executors run daylake's code. Install daylake there, and set spark.pyspark.python."
    if type(error).__name__ == "PythonException":
        return next((line for line in reversed(lines) if not line[0].isspace()), "")
    if type(error).__name__ == "AnalysisException":
        return lines[0]
    return " ".join(line for line in lines[:3] if not line.startswith("\t"))

"""PySpark on any master. The executors must reach the tables: on a shared disk or in object storage."""

import os
import shutil
import threading
import warnings
from pathlib import Path
from typing import Any

from daylake.engines import spark_task
from daylake.engines.spark_requests import describe_request, read_result
from daylake.errors import DaylakeError
from daylake.settings.services import SparkSettings
from daylake.storage.folders import is_remote
from daylake.storage.snapshots import PeriodFiles
from daylake.storage.staging import StageRequest
from daylake.tables.audits import Results


def locate(path: str) -> str:
    if not is_remote(path):
        return f"file://{path}"
    return "s3a" + path.removeprefix("s3") if path.startswith("s3://") else path


class SparkEngine:
    writes_to_storage = True

    def __init__(self, options: SparkSettings) -> None:
        self.options = options

    def _open_session(self) -> Any:
        if not shutil.which("java") and not Path(os.environ.get("JAVA_HOME", ""), "bin", "java").exists():
            raise DaylakeError('engine = "spark" needs Java 17 or newer, and none was found.')
        with warnings.catch_warnings(action="ignore"):
            from pyspark.sql import SparkSession

            config = {
                "spark.ui.enabled": "false",
                "spark.ui.showConsoleProgress": "false",
                "spark.log.level": "OFF",
            }
            if self.options.master.startswith("local"):
                config["spark.sql.shuffle.partitions"] = str(4 * (os.cpu_count() or 1))
                config |= {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1"}
            builder = SparkSession.builder.appName("daylake").master(self.options.master)
            return builder.config(map={**config, **self.options.config}).getOrCreate()

    def stage(self, request: StageRequest, folder: str) -> tuple[PeriodFiles, Results]:
        described = describe_request(request, lambda files: [*map(locate, files.paths)])
        outcome: list[Any] = []
        sessions: list[Any] = []

        def work() -> None:
            try:
                sessions.append(self._open_session())
                outcome.append(spark_task.carry_out(sessions[0], described, locate(folder)))
            except Exception as error:
                outcome.append(error)

        # Spark waits for ever for a master or for executors, so the waiting is done here.
        worker = threading.Thread(target=work, daemon=True)
        worker.start()
        try:
            worker.join(self.options.timeout_seconds)
        finally:
            if (unfinished := worker.is_alive()) and sessions:
                sessions[0].stop()
        if unfinished:
            raise DaylakeError(
                f"Gave up on Spark at {self.options.master} after {self.options.timeout_seconds:g} s."
            )
        if isinstance(outcome[0], DaylakeError):
            raise outcome[0]
        if isinstance(outcome[0], Exception):
            cause = " ".join(line for line in str(outcome[0]).splitlines()[:3] if not line.startswith("\t"))
            raise DaylakeError(f"Spark failed on {request.table.name}: {cause[:1000]}") from outcome[0]
        return read_result(outcome[0], folder)

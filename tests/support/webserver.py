"""`dagster dev` on loopback, driven through the API that the UI uses."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import httpx

from tests.support.workspace import BIN, PATIENCE

REPOSITORY = {"repositoryLocationName": "daylake.definitions", "repositoryName": "__repository__"}
FINISHED = {"SUCCESS", "FAILURE", "CANCELED"}


_PORTS = itertools.count(10_000 + os.getpid() % 100 * 200)


def free_port():
    """Below the range from which the system gives ports to outgoing connections."""
    for port in _PORTS:
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            return port
    raise AssertionError


def wait_for(find, what):
    """Return the first true answer. After a slow look it rests as long, to leave the cores to the work."""
    asked = time.monotonic()
    deadline = asked + PATIENCE
    while not (found := find()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(max(0.3, time.monotonic() - asked))
        asked = time.monotonic()
    return found


def path(name):
    return {"path": name.split(".")}


class Webserver:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def ask(self, query, **variables):
        answer = httpx.post(
            f"{self.url}/graphql", json={"query": query, "variables": variables}, timeout=PATIENCE
        ).json()
        assert "errors" not in answer, answer
        (data,) = answer["data"].values()
        return data

    def is_up(self):
        with suppress(httpx.TransportError):
            return self.ask("{ assetNodes { id } }")

    def backfill(self, assets, days):
        launched = self.ask(
            """mutation ($params: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $params) {
                ... on LaunchBackfillSuccess { backfillId } ... on PythonError { message } } }""",
            params={"assetSelection": [*map(path, assets)], "partitionNames": [*map(str, days)]},
        )
        assert "backfillId" in launched, launched
        return launched["backfillId"]

    def backfill_status(self, backfill):
        query = """query ($id: String!) {
            partitionBackfillOrError(backfillId: $id) { ... on PartitionBackfill { status } } }"""
        return self.ask(query, id=backfill)["status"]

    def finish_backfill(self, backfill):
        wait_for(lambda: self.backfill_status(backfill) != "REQUESTED", "the backfill")
        return self.backfill_status(backfill)

    def launch(self, job, tags=None, assets=None, location="daylake.definitions"):
        selector = {
            **REPOSITORY,
            "repositoryLocationName": location,
            "jobName": job,
            "assetSelection": assets and [*map(path, assets)],
        }
        listed = [{"key": key, "value": value} for key, value in (tags or {}).items()]
        launched = self.ask(
            """mutation ($params: ExecutionParams!) { launchRun(executionParams: $params) {
                __typename ... on LaunchRunSuccess { run { id } } ... on PythonError { message } } }""",
            params={"selector": selector, "executionMetadata": {"tags": listed}},
        )
        assert "run" in launched, launched
        return launched["run"]["id"]

    def runs(self):
        return self.ask("{ runsOrError { ... on Runs { results { id jobName status } } } }")["results"]

    def finish(self, run):
        ended = lambda: [r["status"] for r in self.runs() if r["id"] == run and r["status"] in FINISHED]  # noqa: E731
        return wait_for(ended, "the run")[0]

    def has_ticked(self, sensor):
        query = """query ($sensor: SensorSelector!) { sensorOrError(sensorSelector: $sensor) {
            ... on Sensor { sensorState { ticks(limit: 1, statuses: [SKIPPED, SUCCESS]) { id } } } } }"""
        return self.ask(query, sensor={**REPOSITORY, "sensorName": sensor})["sensorState"]["ticks"]

    def start_sensor(self, sensor, location):
        query = "mutation ($sensor: SensorSelector!) { startSensor(sensorSelector: $sensor) { __typename } }"
        selector = {**REPOSITORY, "repositoryLocationName": location, "sensorName": sensor}
        assert self.ask(query, sensor=selector) == {"__typename": "Sensor"}

    def read_failures(self, run):
        """The errors on the run's page."""
        query = """query ($id: ID!) { runOrError(runId: $id) { ... on Run {
            canTerminate startTime endTime runConfigYaml pipeline { name } assets { id } stepStats { status }
            executionPlan { artifactsPersisted }
            eventConnection { events { ... on ExecutionStepFailureEvent { error { message } } } } } } }"""
        return str(self.ask(query, id=run)["eventConnection"])

    def asset(self, name, fields):
        query = f"query ($key: AssetKeyInput!) {{ assetNodeOrError(assetKey: $key) {{ ... on AssetNode {{ {fields} }} }} }}"
        return self.ask(query, key=path(name))

    def partitions(self, name):
        stats = self.asset(name, "partitionStats { numMaterialized numFailed }")["partitionStats"]
        return stats["numMaterialized"], stats["numFailed"]


@contextmanager
def serve(lake, *command, cwd=None):
    port = free_port()
    # A restart keeps the reports' port, since a new one has them written again.
    if command[0] != "python" and "DAYLAKE_REPORTS__PORT" not in os.environ:
        lake.set(reports__port=free_port())
    with (lake.folder / "webserver.log").open("w") as log:
        arguments = [BIN / command[0], *command[1:], "--port", str(port)]
        process = subprocess.Popen(arguments, cwd=cwd, stdout=log, stderr=log, start_new_session=True)
    server = Webserver(port)
    try:
        wait_for(lambda: process.poll() is not None or server.is_up(), "the webserver")
        assert process.poll() is None
        yield server
    finally:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        if sys.exc_info()[0]:
            print((lake.folder / "webserver.log").read_text()[-30_000:])

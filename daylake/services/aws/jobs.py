"""A Glue job run, with its CloudWatch logs."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import quote

from daylake.errors import DaylakeError
from daylake.services.aws.client import AwsJob, connect_aws, explain_aws
from daylake.services.remote import RefusedError, State

TOKEN = "--daylake_attempt"
MESSAGES = "--dagster-pipes-messages"
RUNNING = {"STARTING", "RUNNING", "STOPPING", "WAITING"}
LOG_PAGES = 5
"""The most that one poll copies from each stream, at up to 1 MB a page."""
RETRY_SECONDS = 120
"""How long Glue may take to start its own retry of a failed run."""


class GlueJob(AwsJob):
    """One run of a Glue job, whose CloudWatch logs are passed to `say`.

    A job with `MaxRetries` is retried by Glue under new run ids, and the last attempt is what counts.
    """

    def __init__(self, name: str, arguments: Mapping[str, str], say: Callable[[str], None]) -> None:
        super().__init__("glue", f"the Glue job {name}")
        self.name, self.say, self.logs = name, say, connect_aws("logs", retries=2)
        self.has_ended = self._is_stopping = False
        self.arguments = dict(arguments)
        """What a run is started with. One that is found after a crash says here where its messages go."""
        self._positions: dict[tuple[str, str], str] = {}
        self._retries: dict[str, str] = {}
        self._failed_at: dict[str, float] = {}

    @cached_property
    def _definition(self) -> dict[str, Any]:
        """The job's definition. It is empty for a caller who may run the job but not read it."""
        with suppress(RefusedError), explain_aws(f"read {self.title}", waiting=True):
            return dict(self.client.get_job(JobName=self.name)["Job"])
        return {}

    def _list_runs(self) -> list[dict[str, Any]]:
        """Return the job's latest runs, the newest first."""
        return list(self.client.get_job_runs(JobName=self.name, MaxResults=200)["JobRuns"])

    def start(self, token: str) -> str:
        """Return the id of the run that has this token as an argument, starting one if there is none."""
        # Glue has no idempotency token, so ours travels as an argument.
        self.has_ended = False
        for run in self._list_runs():
            if run.get("Arguments", {}).get(TOKEN) == token:
                if MESSAGES in run["Arguments"]:
                    self.arguments[MESSAGES] = run["Arguments"][MESSAGES]
                return str(run["Id"])
        started = self.client.start_job_run(JobName=self.name, Arguments=self.arguments | {TOKEN: token})
        return str(started["JobRunId"])

    def _follow_retry(self, first: str, failed: dict[str, Any]) -> bool:
        """Return whether Glue has retried the failed attempt, or is about to."""
        attempt, earlier = failed.get("Attempt", 0), {first, failed["Id"], failed.get("PreviousRunId", first)}
        for run in self._list_runs():
            if run.get("PreviousRunId") in earlier and run.get("Attempt", 0) > attempt:
                self._retries[first] = run["Id"]
                if self._is_stopping:
                    self.stop(first)
                return True
        waited = time.monotonic() - self._failed_at.setdefault(failed["Id"], time.monotonic())
        return bool(attempt < self._definition.get("MaxRetries", 0)) and waited < RETRY_SECONDS

    def poll(self, run: str) -> State:
        """Copy the new log lines, and return the state of the run's latest attempt."""
        first, run = run, self._retries.get(run, run)
        found = self.client.get_job_run(JobName=self.name, RunId=run)["JobRun"]
        label, message = found["JobRunState"], found.get("ErrorMessage") or found.get("StateDetail") or ""
        for kind in ("output", "error"):
            group = f"{found.get('LogGroupName', '/aws-glue/jobs')}/{kind}"
            # The driver's stream has either name, by Glue's version and the job's logging settings.
            for stream in (run, f"{run}-driver"):
                self._copy_logs(group, stream, label not in RUNNING)
        link = self.link("gluestudio", f"job/{quote(self.name, safe='')}/run/{run}")
        if label in RUNNING:
            return State("running", label, message, link)
        if label == "FAILED" and self._follow_retry(first, found):
            return State("running", "FAILED, and Glue retries it", message, link)
        if label == "FAILED" and "concurrent runs exceeded" in message.lower():
            return State("crowded out", label, message, link)
        self.has_ended = True
        return State("succeeded" if label == "SUCCEEDED" else "failed", label, message, link)

    def stop(self, run: str) -> None:
        """Ask Glue to stop the run's latest attempt. A retry that appears later is stopped too."""
        self._is_stopping = True
        # A refusal arrives in the answer, and means that the run has ended or is about to.
        self.client.batch_stop_job_run(JobName=self.name, JobRunIds=[self._retries.get(run, run)])

    def _copy_logs(self, group: str, stream: str, is_last: bool) -> None:
        """Pass on a log stream's new lines. A stream that is missing or forbidden does not fail the job."""
        with suppress(DaylakeError), explain_aws("read logs"):
            for _ in range(LOG_PAGES):
                position = self._positions.get((group, stream))
                where = {"nextToken": position} if position else {}
                page = self.logs.get_log_events(
                    logGroupName=group, logStreamName=stream, startFromHead=True, **where
                )
                self._say_page(group, page["events"])
                # An empty page is not the end. Getting the same position back is.
                if page["nextForwardToken"] == position:
                    return
                self._positions[group, stream] = page["nextForwardToken"]
            if is_last:
                tail = self.logs.get_log_events(
                    logGroupName=group, logStreamName=stream, startFromHead=False, limit=200
                )
                self._say_page(f"{group}, skipping to its end", tail["events"])

    def _say_page(self, source: str, events: list[dict[str, str]]) -> None:
        if events:
            self.say(f"From {source}:\n" + "\n".join(event["message"].rstrip() for event in events))

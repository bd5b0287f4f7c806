"""Starting a job on another service and waiting for it, for Glue, Redshift, AppFlow and Databricks alike.

Every wait has a deadline. A cancel reaches the service. A crash leaves a token behind, with which the
next attempt finds the same remote run instead of starting another.
"""

import hashlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeVar
from uuid import uuid4

from daylake.errors import DaylakeError, TransientError
from daylake.settings.services import WaitingSection
from daylake.storage.store import Store

STOP_SECONDS = 60
"""How long a stopped run may take to end."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class RefusedError(DaylakeError):
    """The service has answered, and the answer is no."""


@dataclass(frozen=True)
class State:
    """The state of a remote run at one poll."""

    outcome: Literal["running", "succeeded", "failed", "crowded out"]
    """A run that was crowded out by another never began, so it is started again."""
    label: str
    """The service's own word."""
    message: str = ""
    link: str = ""


@dataclass(frozen=True)
class Attempt:
    """A remote run that may be under way."""

    KIND: ClassVar[str] = "remote"
    token: str


class RemoteJob(ABC):
    """One run of something on another service."""

    title: str
    """Such as "the Glue job x"."""
    work: str = ""
    """Runs with different work are never taken for each other."""
    explain: Callable[[str, bool], AbstractContextManager[None]]
    """Turns the service's errors into daylake's. The waiter calls the three methods inside it."""

    @abstractmethod
    def start(self, token: str) -> str:
        """Return the id of the run that has this token, starting one if there is none."""

    @abstractmethod
    def poll(self, run: str) -> State:
        """Return the present state of the run that has this id."""
        ...

    @abstractmethod
    def stop(self, run: str) -> None:
        """Ask the service to stop the run that has this id."""
        ...


@dataclass(frozen=True)
class Waiter:
    """Runs remote jobs, and waits for each as long as the settings allow."""

    store: Store
    options: WaitingSection
    say: Callable[[str], None] = log.info

    def run(self, job: RemoteJob) -> State:
        """Start the job, wait until it has succeeded, and return its last state.

        Raise if it fails or the deadline passes.
        """
        name = hashlib.sha256(f"{job.title} {job.work}".encode()).hexdigest()[:24]
        deadline = time.monotonic() + self.options.timeout_seconds
        with self.store.lock(f"remote.{hashlib.sha256(job.title.encode()).hexdigest()[:24]}"):
            while (state := self._attempt(job, name, deadline)).outcome == "crowded out":
                self._pause(job, deadline, state.message)
        if state.outcome == "failed":
            details = " ".join(filter(None, [state.message, state.link and f"See {state.link}"]))
            raise DaylakeError(f"The run of {job.title} ended as {state.label}. {details}".strip())
        return state

    def _attempt(self, job: RemoteJob, name: str, deadline: float) -> State:
        if (attempt := self.store.read_state(Attempt, name)) is None:
            self.store.write_state(name, attempt := Attempt(uuid4().hex))
        token = attempt.token
        try:
            run = self._insist(job, "start", lambda: job.start(token), deadline)
        except RefusedError:
            self.store.delete_state(Attempt, name)
            raise
        try:
            state = self._watch(job, run, deadline)
        except BaseException:
            # If the end cannot be confirmed, the token stays, and the next attempt finds this run.
            with suppress(Exception):
                limit = time.monotonic() + min(STOP_SECONDS, self.options.timeout_seconds)
                self._insist(job, "stop", lambda: job.stop(run), limit)
                self._watch(job, run, limit)
                self.store.delete_state(Attempt, name)
            raise
        self.store.delete_state(Attempt, name)
        return state

    def _watch(self, job: RemoteJob, run: str, deadline: float) -> State:
        label = None
        while True:
            state = self._insist(job, "read", lambda: job.poll(run), deadline)
            if state.label != label:
                label = state.label
                self.say(f"The run of {job.title} is {label}. {state.link}".strip())
            if state.outcome != "running":
                return state
            self._pause(job, deadline, f"it was {label}")

    def _insist(self, job: RemoteJob, verb: str, call: Callable[[], T], deadline: float) -> T:
        patience = 1
        while True:
            try:
                with job.explain(f"{verb} {job.title}", True):
                    return call()
            except TransientError as error:
                self.say(f"Waiting for {job.title}: {error}")
                self._pause(job, deadline, str(error), patience)
                patience = min(patience * 2, 8)

    def _pause(self, job: RemoteJob, deadline: float, cause: str, polls: int = 1) -> None:
        if (left := deadline - time.monotonic()) <= 0:
            raise DaylakeError(f"Gave up on {job.title} after {self.options.timeout_seconds:g} s: {cause}.")
        time.sleep(min(left, self.options.poll_seconds * polls))

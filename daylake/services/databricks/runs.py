"""One run of an existing Databricks job."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from databricks.sdk import WorkspaceClient
from databricks.sdk.service.jobs import QueueSettings, Run

from daylake.errors import DaylakeError
from daylake.services.databricks.client import explain
from daylake.services.remote import RefusedError, RemoteJob, State

FINISHED = {"TERMINATED", "SKIPPED", "INTERNAL_ERROR"}


class JobRun(RemoteJob):
    """One run of a job in the workspace."""

    explain = staticmethod(explain)

    def __init__(
        self, client: WorkspaceClient, job_id: int, work: str, parameters: Mapping[str, str] | Sequence[str]
    ) -> None:
        """Describe the run.

        `parameters` are named ones for a notebook, or a wheel's arguments. They show in the workspace.
        """
        self.client, self.job_id, self.parameters = client, job_id, parameters
        self.title, self.work = f"the Databricks job {job_id}", work

    def start(self, token: str) -> str:
        """Start the job, and return the run's id. The same token never starts a second run."""
        given: dict[str, Any] = {"python_params": self.parameters}
        if isinstance(self.parameters, Mapping):
            given = {self._choose_kind(): self.parameters}
        queue = QueueSettings(enabled=True)
        return str(
            self.client.jobs.run_now(self.job_id, idempotency_token=token, queue=queue, **given).run_id
        )

    def _choose_kind(self) -> str:
        """Return the argument of `run_now` through which the job takes named parameters.

        A job that declares parameters refuses the older kind, which only notebooks receive.
        """
        job = self.client.jobs.get(self.job_id)
        if job.settings and job.settings.parameters:
            return "job_parameters"
        tasks = (job.settings.tasks if job.settings else None) or []
        tasks = [task.for_each_task.task if task.for_each_task else task for task in tasks]
        if self.parameters and not job.next_page_token and not any(task.notebook_task for task in tasks):
            names = " and ".join(self.parameters)
            raise RefusedError(
                f"The Databricks job {self.job_id} has no notebook and declares no parameters, so it would "
                f"never see {names}. Declare them as job parameters, and pass them to its tasks."
            )
        return "notebook_params"

    def poll(self, run: str) -> State:
        """Return the state of the run, with a task's error if it has failed."""
        found = self.client.jobs.get_run(int(run))
        state, link = found.state.as_dict() if found.state else {}, found.run_page_url or ""
        stage, result = state.get("life_cycle_state", "in an unknown state"), state.get("result_state")
        if stage not in FINISHED:
            return State("running", stage, link=link)
        if (stage, result) == ("TERMINATED", "SUCCESS"):
            return State("succeeded", "SUCCESS", link=link)
        return State(
            "failed",
            result or stage,
            f"{state.get('state_message', '')} {self._read_error(found)}".strip(),
            link,
        )

    def _read_error(self, run: Run) -> str:
        with suppress(DaylakeError), explain("read the output"):
            for task in run.tasks or ():
                if task.run_id and (error := self.client.jobs.get_run_output(task.run_id).error):
                    return error[:1000]
        return ""

    def stop(self, run: str) -> None:
        """Ask Databricks to cancel the run."""
        self.client.jobs.cancel_run(int(run))

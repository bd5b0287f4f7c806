"""BigQuery's client, and its load and query jobs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from daylake.errors import DaylakeError, TransientError
from daylake.services.remote import RefusedError, RemoteJob, State, Waiter
from daylake.settings.services import BigQuerySettings
from daylake.storage.store import Store

try:
    from google.api_core import exceptions
    from google.auth.credentials import AnonymousCredentials
    from google.auth.exceptions import GoogleAuthError, TransportError
    from google.cloud import bigquery
except ImportError:
    raise DaylakeError("BigQuery needs Google's client. Install daylake with the extra [bigquery].") from None

ONCE: dict[str, Any] = {"retry": None, "timeout": 60}
"""The client's own retries last ten minutes, past any deadline of ours."""

THROTTLED = {"rateLimitExceeded", "jobRateLimitExceeded"}
BROKEN = {"backendError", "internalError", "jobBackendError", "jobInternalError"}
"""BigQuery's own faults, after which a new job may succeed."""
MAX_RESTARTS = 3
"""After such faults. A query that fails each time would otherwise be repeated until the deadline."""


@contextmanager
def explain(doing: str, waiting: bool = False) -> Iterator[None]:
    """Turn Google's errors into daylake's. With `waiting`, one that may pass becomes a `TransientError`."""
    try:
        yield
    except (exceptions.GoogleAPIError, GoogleAuthError, OSError) as error:
        is_transient = isinstance(
            error, OSError | TransportError | exceptions.ServerError | exceptions.TooManyRequests
        )
        if waiting and (is_transient or "rateLimitExceeded" in str(getattr(error, "errors", ""))):
            raise TransientError(str(error)) from None
        raise RefusedError(f"BigQuery did not {doing}: {error}") from None


class _Job(RemoteJob):
    explain = staticmethod(explain)

    def __init__(self, dataset: "Dataset", title: str, work: str, create: Callable[[str], Any]) -> None:
        self.dataset, self.title, self.work, self.create = dataset, title, work, create
        self.client, self.restarts = dataset.client, 0
        self.found: Any = None

    def start(self, token: str) -> str:
        # A job's id is ours to choose, and BigQuery refuses one that exists.
        location = self.dataset.location
        try:
            self.client.get_job(f"daylake_{token}", location=location, **ONCE)
        except exceptions.NotFound:
            with suppress(exceptions.Conflict):
                self.create(f"daylake_{token}")
        return f"daylake_{token}"

    def poll(self, run: str) -> State:
        self.found = self.client.get_job(run, location=self.dataset.location, **ONCE)
        if self.found.state != "DONE":
            return State("running", self.found.state)
        if not (error := self.found.error_result):
            return State("succeeded", "DONE")
        reason, message = error.get("reason", "failed"), error.get("message", "")
        if reason in BROKEN and self.restarts < MAX_RESTARTS:
            self.restarts += 1
            return State("crowded out", reason, message)
        crowded = reason in THROTTLED or "due to concurrent update" in message
        return State("crowded out" if crowded else "failed", reason, message)

    def stop(self, run: str) -> None:
        self.client.cancel_job(run, location=self.dataset.location, **ONCE)


class Dataset:
    """A BigQuery dataset, in which queries and loads are run and waited for."""

    def __init__(self, options: BigQuerySettings, store: Store) -> None:
        assert options.dataset
        self.options, self.name = options, options.dataset
        self.waiter = Waiter(store, options)
        emulated: dict[str, Any] = {}
        if options.endpoint:
            emulated["credentials"] = AnonymousCredentials()  # type: ignore[no-untyped-call]
            emulated["client_options"] = {"api_endpoint": options.endpoint}
        with explain("accept the credentials"):
            self.client = bigquery.Client(self.name.partition(".")[0], location=options.location, **emulated)

    @cached_property
    def location(self) -> str:
        """The dataset's location, without which a job outside the US and EU multi-regions is not found."""
        return self.options.location or str(self.client.get_dataset(self.name, **ONCE).location)

    def query(self, sql: str, doing: str, work: str = "") -> Any:
        """Run a query, and return its finished job.

        `work` tells this query from one with the same text and other data.
        """
        config = bigquery.QueryJobConfig(maximum_bytes_billed=self.options.max_bytes_billed)
        job = _Job(
            self,
            f"the BigQuery query that {doing}",
            sql + work,
            lambda name: self.client.query(
                sql, config, job_id=name, location=self.location, job_retry=None, **ONCE
            ),
        )
        self.waiter.run(job)
        return job.found

    def load(self, file: Path, table: str) -> None:
        """Append a Parquet file to a table, and wait until it is loaded."""
        config = bigquery.LoadJobConfig(source_format="PARQUET", write_disposition="WRITE_APPEND")

        def create(name: str) -> None:
            with file.open("rb") as content:
                size = file.stat().st_size
                self.client.load_table_from_file(
                    content,
                    table,
                    size=size,
                    job_id=name,
                    location=self.location,
                    job_config=config,
                    timeout=600,
                )

        self.waiter.run(_Job(self, "the BigQuery load", table + file.name, create))

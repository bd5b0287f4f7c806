"""Outside services: AWS, Databricks, BigQuery, SQL databases, alerts, and waiting for remote jobs."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.services.aws import connect_aws, explain_aws
    from daylake.services.databases import parse_url
    from daylake.services.databricks.client import connect_databricks
    from daylake.services.databricks.runs import JobRun
    from daylake.services.pipes import run_with_pipes
    from daylake.services.remote import RefusedError, RemoteJob, State, Waiter
else:
    __getattr__ = export_lazily(__name__)

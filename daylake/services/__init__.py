"""Outside services: AWS, Databricks, BigQuery, SQL databases, alerts, and waiting for remote jobs."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.services.aws.account import Aws
else:
    __getattr__ = export_lazily(__name__)

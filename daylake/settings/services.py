"""The settings of outside services."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, model_validator

from daylake.settings.sections import Cron, Names, RelativePath, Section, check_type


class WaitingSection(Section):
    """How long to wait for a service."""

    timeout_seconds: float = Field(3 * 3600, gt=0)
    """The deadline of each wait for the service."""
    poll_seconds: float = Field(2, gt=0)
    """The time between two questions to the service."""


class ConversionSection(WaitingSection):
    """The settings of a scheduled conversion from CSV files to Hive-partitioned Parquet."""

    input: Annotated[str | None, RelativePath()] = Field(None, examples=["csv/"])
    """A folder or s3:// prefix of CSV files."""
    output: Annotated[str | None, RelativePath()] = Field(None, examples=["s3://bucket/logs"])
    """The folder or s3:// prefix of the Parquet files. Unset, it is beside the tables."""
    types: dict[str, Annotated[str, AfterValidator(check_type)]] | None = Field(
        None, examples=[{"price": "decimal(12,2)"}]
    )
    """The types of the columns that are not text."""
    partition_keys: Names | None = Field(None, examples=[["year", "month"]])
    """The columns that become folders. Unset, they are year, month, day and hour if a file has all four."""
    encoding: str | None = Field(None, examples=["cp932"])
    """That of the files that have no BOM and are not UTF-8."""
    date_order: Literal["day_first", "month_first", "year_first"] | None = Field(None, examples=["day_first"])
    """How to read 02/03/21 in a declared column. Unset, its other dates decide."""
    decimal_mark: Literal[".", ","] | None = Field(None, examples=[","])
    """How to read 7,672 in a declared column. Unset, the other numbers decide."""
    columns: Names = Field((), examples=[["id", "ordered_on", "price"]])
    """The column names of files that have no header."""
    schedule: Cron = "0 * * * *"
    """When the job runs, as a cron line in UTC."""


class SparkSettings(Section):
    """The settings of the Spark engine."""

    master: str = "local[*]"
    """Any Spark master, such as spark://host:7077, or a Spark Connect address, such as sc://host:15002."""
    config: dict[str, str] = Field({}, examples=[{"spark.executor.memory": "8g"}])
    """More Spark settings."""
    timeout_seconds: float = Field(3 * 3600, gt=0)
    """The deadline for building one table."""


class DatabricksSettings(WaitingSection):
    """The Databricks workspace to use, how to sign in to it, and where tables and files go there."""

    host: str | None = Field(None, examples=["https://example.azuredatabricks.net"])
    """The workspace. Unset, the SDK's DATABRICKS_* variables and profiles apply."""
    token: SecretStr | None = Field(None, examples=["dapi..."])
    """A personal access token."""
    azure_tenant_id: str | None = Field(None, examples=["..."])
    """With the next two, an Azure service principal instead of a token."""
    azure_client_id: str | None = Field(None, examples=["..."])
    """The service principal's application id."""
    azure_client_secret: SecretStr | None = Field(None, examples=["..."])
    """The service principal's secret."""
    job_id: int | None = Field(None, examples=[123])
    """The job "daylake engine" of the bundle in deploy/databricks."""
    catalog_schema: str = Field("main.daylake", pattern=r"^[\w-]+\.[\w-]+$")
    """The catalog and schema in which the tables are registered."""
    volume: str = Field("/Volumes/main/daylake/exchange", pattern=r"^/.*[^/]$")
    """The volume for each run's messages and, without `storage`, for its files."""
    use_storage: bool = True
    """Whether Databricks reads and writes `storage` itself. If not, files travel through the volume."""
    max_views: int = Field(3300, ge=0)
    """The most views of one table, such as one for each ticker. A schema holds 10,000 tables and views."""


class BigQuerySettings(WaitingSection):
    """The BigQuery dataset that a pipeline exports to."""

    dataset: str | None = Field(None, pattern=r"^[\w-]+\.\w+$", examples=["my-project.site"])
    """The project and an existing dataset. With it, sessions are computed in BigQuery."""
    location: str | None = Field(None, examples=["asia-northeast1"])
    """The dataset's location. Unset, it is read from the dataset."""
    load_dwh: bool = True
    """Whether the DWH is loaded there too."""
    max_bytes_billed: int = Field(100 * 10**9, gt=0)
    """A query that would bill more fails instead."""
    endpoint: str | None = Field(None, examples=["http://127.0.0.1:9050"])
    """An emulator's URL. No credentials are sent to it."""
    read_endpoint: str | None = Field(None, examples=["127.0.0.1:9060"])
    """With `endpoint`, the emulator's address for the Storage Read API."""


class AlertSettings(Section):
    """Where alerts are sent, by e-mail or to a webhook."""

    email_to: Names = Field((), examples=[["data@example.com"]])
    """Who gets an e-mail when a run fails or data is late."""
    email_from: str = Field("", examples=["daylake@example.com"])
    """The sender."""
    mail_server: SecretStr | None = Field(None, examples=["smtp://user:password@host:587"])
    """An smtp:// or smtps:// URL, or "ses" for Amazon SES."""
    webhook: SecretStr | None = Field(None, examples=["https://hooks.example.com/secret"])
    """A URL that takes Slack's {"text": ...}."""
    ui_url: str = "http://127.0.0.1:3000"
    """Where the links in alerts point."""

    @property
    def is_on(self) -> bool:
        """Whether alerts have anywhere to go."""
        return bool(self.email_to or self.webhook)

    @model_validator(mode="after")
    def _check_mail(self) -> Self:
        server = self.mail_server.get_secret_value() if self.mail_server else ""
        if self.email_to and not (
            self.email_from and re.fullmatch(r"ses|smtps?://([^/?#]*@)?[^/?#@:]+(:\d+)?/?", server)
        ):
            raise ValueError('email_to needs email_from, and a mail_server that is an smtp:// URL or "ses"')
        return self


class SchemaSettings(Section):
    """The settings of one schema of models."""

    timezone: str = "UTC"


class ExportSettings(Section):
    """One export: a SQL database, and the tables that are copied into it."""

    url: Annotated[SecretStr, RelativePath()]
    tables: Names
    into: str | None = Field(None, pattern=r"^\w+$")
    """A schema of the database."""


class DbtSettings(Section):
    """A dbt project whose seeds, models and tests join the lake."""

    project: Annotated[str | None, RelativePath()] = Field(None, examples=["analytics"])
    """The folder that has dbt_project.yml."""
    schema_name: str = Field("main", alias="schema", pattern=r"^[a-z][a-z0-9_]*$")
    """The target's schema, from which dbt makes the names of the tables."""
    database: str = Field("daylake", pattern=r"^[a-z][a-z0-9_]*$")
    """The target's database, for macros that write its name into rows."""
    target: str = Field("dev", pattern=r"^\w+$")
    """The target's name, for macros that ask for it."""
    program: Annotated[str | None, RelativePath()] = Field(None, examples=[".venv/bin/dbt"])
    """The path of dbt, with dbt-duckdb installed. Unset, it is found on the PATH."""
    vars: dict[str, Any] = Field({}, examples=[{"load_source_data": True}])
    """What dbt would get as --vars."""

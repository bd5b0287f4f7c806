"""The settings that all pipelines share, and the types from which each declares its own."""

import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

PREFIX = "DAYLAKE_"


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use a name such as Asia/Tokyo") from None
    return name


def _check_storage(url: str) -> str:
    if not re.match(r"(s3|abfss|gs)://[^/]", url):
        raise ValueError("it must start with s3://, abfss:// or gs://; for a folder, set home")
    return url.rstrip("/")


def _split_names(value: object) -> object:
    if isinstance(value, list):
        return [str(name) if isinstance(name, int) else name for name in value]
    if not isinstance(value, str):
        return [str(value)] if isinstance(value, int) else value
    return [name for part in value.strip("[] ").split(",") if (name := part.strip("\"' "))]


Cron = Annotated[str, Field(pattern=r"^(@(hourly|daily|weekly|monthly)|[\w*/,#-]+( +[\w*/,#-]+){4})$")]
Zone = Annotated[str, AfterValidator(_check_zone)]
Names = Annotated[tuple[str, ...], NoDecode, BeforeValidator(_split_names)]


class Section(BaseModel):
    """One `[table]` of the settings file. Each pipeline declares its own."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class DailySection(Section):
    timezone: Zone = "UTC"
    start: date | None = Field(None, examples=["2020-01-01"])
    """The first partition. Unset, it is the first day in the data."""
    end: date | None = Field(None, examples=["2020-12-31"])
    """The last partition. Unset, it is yesterday."""
    schedule: Cron = "0 3 * * *"
    """When the daily run starts, as a cron line in the pipeline's time zone."""
    quiet_days: int = Field(0, ge=0)
    """How many days in a row may have no rows, or very few, before an alert."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.start and self.end and self.start > self.end:
            raise ValueError(f"start ({self.start}) is after end ({self.end})")
        return self


class WaitingSection(Section):
    timeout_seconds: float = Field(3 * 3600, gt=0)
    """The deadline of each wait for the service."""
    poll_seconds: float = Field(2, gt=0)
    """The time between two questions to the service."""


class SparkSettings(Section):
    master: str = "local[*]"
    """Any Spark master, such as spark://host:7077."""
    config: dict[str, str] = Field({}, examples=[{"spark.executor.memory": "8g"}])
    """More Spark settings."""
    timeout_seconds: float = Field(3 * 3600, gt=0)
    """The deadline for building one table."""


class DatabricksSettings(WaitingSection):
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
    """The volume through which files travel."""


class BigQuerySettings(WaitingSection):
    dataset: str | None = Field(None, pattern=r"^[\w-]+\.\w+$", examples=["my-project.site"])
    """The project and an existing dataset. With it, sessions are computed in BigQuery."""
    location: str | None = Field(None, examples=["asia-northeast1"])
    """The dataset's location, if it is not US or EU."""
    load_dwh: bool = True
    """Whether the DWH is loaded there too."""
    max_bytes_billed: int = Field(100 * 10**9, gt=0)
    """A query that would bill more fails instead."""
    endpoint: str | None = Field(None, examples=["http://127.0.0.1:9050"])
    """An emulator's URL. No credentials are sent to it."""


class AlertSettings(Section):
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
        return bool(self.email_to or self.webhook)

    @model_validator(mode="after")
    def _check_mail(self) -> Self:
        server = self.mail_server.get_secret_value() if self.mail_server else ""
        if self.email_to and not (
            self.email_from and re.fullmatch(r"ses|smtps?://([^/?#]*@)?[^/?#@:]+(:\d+)?/?", server)
        ):
            raise ValueError('email_to needs email_from, and a mail_server that is an smtp:// URL or "ses"')
        return self


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
    )

    home: Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())] = Path(".daylake")
    """The folder for tables and Dagster's instance."""
    storage: Annotated[str, AfterValidator(_check_storage)] | None = Field(
        None, examples=["s3://bucket/lake"]
    )
    """An s3://, abfss:// or gs:// prefix for the tables. Unset, they are in the home."""
    engine: Literal["duckdb", "spark", "databricks"] = "duckdb"
    """What runs the transforms: "duckdb", "spark" or "databricks"."""
    memory_mb: int = Field(1000, ge=200)
    """What DuckDB may hold in memory. It spills the rest into the home."""
    automation: Literal["auto", "on", "off"] = "auto"
    """Whether schedules and sensors start switched on.

    "auto" means on, unless they would start paid cloud work.
    """
    sensor_seconds: int = Field(30, ge=1)
    """The time between two looks at a daily pipeline's sources."""
    upkeep_schedule: Cron = "30 4 * * *"
    """When files are compacted and old versions removed, as a cron line in UTC."""
    keep_days: int = Field(7, ge=1)
    """How long a table's old versions are kept."""
    spark: SparkSettings = SparkSettings()
    databricks: DatabricksSettings = DatabricksSettings()
    alerts: AlertSettings = AlertSettings()

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.engine == "databricks" and not self.databricks.job_id:
            raise ValueError('engine = "databricks" needs databricks.job_id')
        return self

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> tuple[Any, ...]:
        # The file's values arrive as arguments, and the environment outranks them.
        return sources["env_settings"], sources["init_settings"]

"""The settings that all pipelines share."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from daylake.settings.sections import Cron, DailySection, Names, RelativePath, Section
from daylake.settings.services import (
    AlertSettings,
    BigQuerySettings,
    ConversionSection,
    DatabricksSettings,
    DbtSettings,
    ExportSettings,
    SchemaSettings,
    SparkSettings,
    WaitingSection,
)

__all__ = [
    "BigQuerySettings", "ConversionSection", "DailySection", "Names", "RelativePath", "Section",
    "Settings",
]  # fmt: skip

PREFIX = "DAYLAKE_"
ENV_NAME = r"^[a-z][a-z0-9_-]{0,59}$"


def _check_storage(url: str) -> str:
    if not re.match(r"(s3|abfss|gs)://[^/]", url):
        raise ValueError("it must start with s3://, abfss:// or gs://; for a folder, set home")
    return url.rstrip("/")


class Settings(BaseSettings):
    """A project's settings, from `daylake.toml` and the `DAYLAKE_` environment variables."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        frozen=True,
    )

    home: Annotated[Path, RelativePath(), AfterValidator(lambda path: path.expanduser().resolve())] = Path(
        ".daylake"
    )
    """The folder for tables and Dagster's instance."""
    models: Annotated[Path, RelativePath(), AfterValidator(lambda path: path.expanduser().absolute())] = Path(
        "models"
    )
    """The folder of your own tables."""
    storage: Annotated[str, AfterValidator(_check_storage)] | None = Field(
        None, examples=["s3://bucket/lake"]
    )
    """An s3://, abfss:// or gs:// prefix for the tables and all other state. Unset, they are in the home."""
    env: str | None = Field(None, pattern=ENV_NAME, examples=["trial"])
    """The environment to work in, as with --env. Unset, it is production."""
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
    keep_run_days: int = Field(90, ge=1)
    """How long daylake's own Dagster instance keeps a run. Each partition's latest materialization stays."""

    exports: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")], ExportSettings] = Field(
        {}, examples=[{"bi": {"url": "postgresql://user:password@host/bi", "tables": ["stocks.gold"]}}]
    )
    """Copies of tables in SQL databases, which are kept current. Each has a name, a url and its tables."""
    schemas: dict[str, SchemaSettings] = Field({}, examples=[{"mine": {"timezone": "Asia/Tokyo"}}])
    """For a schema of your models, the time zone of the SQL whose inputs have days in different zones."""
    vars: dict[str, Any] = Field({}, examples=[{"rate": 0.5, "countries": ["JP", "US"]}])
    """Values that your models and audits use as `$name`: text, numbers, booleans, dates and lists of them."""
    spark: SparkSettings = SparkSettings()
    databricks: DatabricksSettings = DatabricksSettings()
    dbt: DbtSettings = DbtSettings()
    alerts: AlertSettings = AlertSettings()

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.engine == "databricks" and not self.databricks.job_id:
            raise ValueError('engine = "databricks" needs databricks.job_id')
        return self

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, *_: Any, **sources: Any) -> tuple[Any, ...]:
        """Tell pydantic to read only the environment and the arguments, in that order of precedence."""
        # The file's values arrive as arguments, and the environment outranks them.
        return sources["env_settings"], sources["init_settings"]

"""Settings: `daylake.toml` in the current folder, overridden by `DAYLAKE_<SECTION>__<KEY>`."""

import os
import re
import textwrap
import tomllib
from collections.abc import Iterator, Mapping
from datetime import date
from difflib import get_close_matches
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
    ValidationError,
    create_model,
    model_validator,
)
from pydantic_core import ErrorDetails, to_json
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict, SettingsError

from daylake.errors import DaylakeError

FILE = Path("daylake.toml")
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

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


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
        use_attribute_docstrings=True,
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


def settings_model(sections: Mapping[str, type[Section]]) -> type[Settings]:
    fields: dict[str, Any] = {name: (kind, Field(default_factory=kind)) for name, kind in sections.items()}
    return create_model("Settings", __base__=Settings, **fields)


def load_settings(model: type[Settings]) -> Settings:
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).lower().replace("__", ".")
        if variable.startswith(PREFIX) and name.partition(".")[0] not in model.model_fields:
            raise DaylakeError(f"{variable}: {_explain_unknown(model, name)}")
    try:
        return model(**(tomllib.loads(FILE.read_text("utf-8-sig")) if FILE.exists() else {}))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise DaylakeError(f"{FILE} is not valid TOML: {error}") from None
    except SettingsError as error:
        raise DaylakeError(f"Wrong setting: {error}. The form is {PREFIX}<SECTION>__<KEY>.") from None
    except ValidationError as error:
        raise DaylakeError(" ".join(_explain(model, fault) for fault in error.errors())) from None


def _explain(model: type[Settings], fault: ErrorDetails) -> str:
    # The value is left out on purpose: it may be a password.
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return _explain_unknown(model, name)
    return f"Wrong setting{name and ' '}{name}: {fault['msg'].removeprefix('Value error, ')}."


def _explain_unknown(model: type[Settings], name: str) -> str:
    close = get_close_matches(name, [entry[0] for entry in list_settings(model)], n=1)
    return f"Unknown setting {name}. " + (f"Did you mean {close[0]}?" if close else "See `daylake init`.")


def list_settings(model: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any, Any, str]]:
    """Every setting's dotted name, default, example and meaning. A section's own keys come first."""
    nested = {}
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            nested[name] = field.annotation
        else:
            example = field.examples[0] if field.examples else field.default
            yield prefix + name, field.default, example, " ".join((field.description or "").split())
    for name, section in nested.items():
        yield from list_settings(section, f"{prefix}{name}.")


def render_template(model: type[Settings]) -> str:
    """A settings file with every key explained and commented out."""
    lines = [f"# Each key can also be set in the environment, as {PREFIX}<SECTION>__<KEY>."]
    current = ""
    for name, _, example, meaning in list_settings(model):
        section, _, key = name.rpartition(".")
        if section != current:
            current = section
            lines += ["", f"[{section}]"]
        lines += ["", *textwrap.wrap(meaning, 100, initial_indent="# ", subsequent_indent="# ")]
        lines.append(f"# {key} = {_render_toml(example)}")
    return "\n".join(lines) + "\n"


def _render_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_render_toml(k)} = {_render_toml(v)}" for k, v in value.items()) + " }"
    return to_json(value).decode()

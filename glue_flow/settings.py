"""The `[glue]` settings."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from daylake.settings import Cron, Encoding, Names, RelativePath, Section, WaitingSection, check_type


class RedshiftSettings(Section):
    database: str | None = Field(None, examples=["dev"])
    """The database to load into. Unset, nothing is loaded."""
    workgroup: str | None = Field(None, examples=["default"])
    """For Redshift Serverless."""
    cluster: str | None = Field(None, examples=["my-cluster"])
    """For a provisioned cluster."""
    secret_arn: str | None = Field(None, examples=["arn:aws:secretsmanager:..."])
    """The database user's secret. Unset, the caller's IAM identity signs in."""
    table: str = Field("public.logs", pattern=r"^[^.]+\.[^.]+$")
    """The schema and table. The table is created, and follows new and retyped columns."""
    role: str = "default"
    """The ARN of the IAM role with which Redshift reads the catalog and the files, or "default"."""

    @model_validator(mode="after")
    def _check_target(self) -> Self:
        servers = [name for name in (self.workgroup, self.cluster) if name]
        if len(servers) != (1 if self.database else 0):
            raise ValueError("set database, and one of workgroup and cluster")
        return self


class GlueSettings(WaitingSection):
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
    encoding: Encoding | None = Field(None, examples=["cp932"])
    """That of the files that have no BOM and are not UTF-8."""
    date_order: Literal["day_first", "month_first", "year_first"] | None = Field(None, examples=["day_first"])
    """How to read 02/03/21 in a declared column. Unset, its other dates decide."""
    decimal_mark: Literal[".", ","] | None = Field(None, examples=[","])
    """How to read 7,672 in a declared column. Unset, the other numbers decide."""
    columns: Names = Field((), examples=[["id", "ordered_on", "price"]])
    """The column names of files that have no header."""
    job: str | None = Field(None, examples=["se2_job1"])
    """The AWS Glue job that converts. Unset, daylake converts in its own process."""
    role: str | None = Field(None, examples=["arn:aws:iam::123456789012:role/glue"])
    """The IAM role for `daylake deploy glue`. With it, the job is daylake's script; without, your own."""
    pipes: str | None = Field(None, pattern=r"^s3://[^/]+", examples=["s3://bucket/pipes"])
    """An s3:// prefix through which your own job reports metadata and checks with dagster-pipes."""
    workers: int = Field(2, ge=2)
    """The G.1X workers of the deployed job."""
    crawler: str | None = Field(None, examples=["se2_out1"])
    """The AWS Glue crawler to run after the conversion."""
    database: str | None = Field(None, examples=["analytics"])
    """The database in the Glue catalog. With no crawler, daylake registers the table there itself."""
    table: str = "logs"
    """The table in that database. One that a crawler has named is found by its location."""
    appflow: str | None = Field(None, examples=["salesforce-to-s3"])
    """An on-demand AppFlow flow to run before the conversion."""
    schedule: Cron = "0 * * * *"
    """When the job runs, as a cron line in UTC."""
    redshift: RedshiftSettings = RedshiftSettings()

    @property
    def is_own_job(self) -> bool:
        """Whether the user's job converts, about whose work daylake knows only the output."""
        return bool(self.job and not self.role)

    @property
    def is_embedded(self) -> bool:
        places = (self.input or "") + (self.output or "")
        return not (self.job or self.crawler or self.database or self.appflow or "://" in places)

    @model_validator(mode="after")
    def _check_places(self) -> Self:
        in_s3 = {name: (getattr(self, name) or "").startswith("s3://") for name in ("input", "output")}
        if self.role and not (self.job and all(in_s3.values())):
            raise ValueError("role needs job, and input and output on s3://")
        if self.pipes and not self.is_own_job:
            raise ValueError("pipes is for your own job: set job, and no role")
        folders = tuple(f"{place.rstrip('/')}/" for place in (self.input, self.output) if place)
        if self.pipes and f"{self.pipes}/".startswith(folders):
            raise ValueError("pipes must be outside input and output, or its files would be taken for data")
        if (self.redshift.database or (self.database and not self.crawler)) and not (
            self.database and in_s3["output"]
        ):
            raise ValueError("the Glue catalog and Redshift need database, and output on s3://")
        if not self.input and not self.job and (self.output or not self.is_embedded):
            raise ValueError("set input or job: the sample never leaves the home")
        if in_s3["output"] and (self.output or "").rstrip("/").count("/") < 3:
            raise ValueError("output needs a folder inside its bucket")
        return self

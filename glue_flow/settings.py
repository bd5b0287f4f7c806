"""The `[glue]` settings."""

from typing import Self

from pydantic import Field, model_validator

from daylake.settings import ConversionSection, Section


class RedshiftSettings(Section):
    """The settings of the load into Redshift."""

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


class GlueSettings(ConversionSection):
    """The settings of the Glue flow."""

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
    redshift: RedshiftSettings = RedshiftSettings()

    @property
    def is_own_job(self) -> bool:
        """Whether the user's own job converts. Of its work, daylake knows only the output."""
        return bool(self.job and not self.role)

    @property
    def is_embedded(self) -> bool:
        """Whether the whole flow runs on this host, with no AWS service and no remote files."""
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

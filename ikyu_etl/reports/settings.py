"""The `[reports]` settings."""

from pydantic import Field

from daylake.settings import Section


class ReportSettings(Section):
    days: int = Field(7, ge=1)
    """How many of the latest days with data are reported when no range is given."""
    workers: int = Field(2, ge=1, le=64)
    """How many hotels are worked on at once."""
    currency: str = Field("", max_length=8, examples=["¥"])
    """The sign or code before an amount of money."""
    port: int = Field(3001, ge=1, le=65_535)
    """Where on 127.0.0.1 `daylake dev` serves the reports."""
    url: str | None = Field(None, pattern=r"^https?://", examples=["https://reports.example.com"])
    """The address of the reports folder, for the UI's links, if you serve it yourself."""

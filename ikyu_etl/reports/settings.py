"""The `[reports]` settings."""

from pydantic import Field

from daylake.settings import Section


class ReportSettings(Section):
    days: int = Field(7, ge=1)
    """How many of the latest days with data are reported when no range is given."""
    workers: int = Field(2, ge=1, le=64)
    """How many hotels are worked on at once."""

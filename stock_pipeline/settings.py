"""The `[stocks]` settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from daylake.settings import DailySection, Names, RelativePath

PriceField = Literal["date", "open", "high", "low", "close", "adjusted_close", "volume", "ticker"]


class StockSettings(DailySection):
    """The settings of the stock pipeline."""

    source: Annotated[str | None, RelativePath()] = Field(None, examples=["prices/"])
    """A file, folder or glob, also in object storage, or a URL with {ticker} in it."""
    tickers: Names = Field((), examples=[["AAPL", "CVX", "FOX"]])
    """The tickers to fetch from a URL."""
    timezone: str = "America/New_York"
    """Where a day ends and becomes a partition. Dates in the files are taken as written."""
    quiet_days: int = Field(6, ge=0)
    """How many days in a row a market may be closed before an alert."""
    timeout_seconds: float = Field(30, gt=0)
    """The time limit for one attempt at one download."""
    encoding: str | None = Field(None, examples=["cp1250"])
    """That of the files that have no BOM and are not UTF-8. Unset, it is CP932 or CP1252."""
    date_order: Literal["day_first", "month_first", "year_first"] | None = Field(None, examples=["day_first"])
    """How to read 02/03/21: "day_first", "month_first" or "year_first".

    Unset, each file's other dates decide.
    """
    decimal_mark: Literal[".", ","] | None = Field(None, examples=[","])
    """How to read 7,672. Unset, each file's other numbers decide."""
    headers: dict[PriceField, Names] = Field({}, examples=[{"open": ["Apertura"], "date": ["Fecha"]}])
    """More names for the columns, tried before the built-in ones."""
    databricks_jobs: Names = Field((), examples=[["101", "102", "103"]])
    """The ids of your own Databricks jobs that load, clean and transform.

    With them, daylake only runs those.
    """

    @property
    def is_url(self) -> bool:
        """Whether the source is an HTTP or HTTPS URL."""
        return (self.source or "").lower().startswith(("http://", "https://"))

    def describe_parsing(self) -> dict[str, object]:
        """Return the settings that are given, and that decide what a file's rows are."""
        names = {"timezone", "headers", "encoding", "date_order", "decimal_mark"}
        given = self.model_dump(mode="json", include=names, exclude_defaults=True)
        headers = {f"headers.{name}": names for name, names in given.pop("headers", {}).items()}
        return given | headers

    @model_validator(mode="after")
    def _check_tickers(self) -> Self:
        jobs = self.databricks_jobs
        if jobs and (len(jobs) != 3 or not all(map(str.isdecimal, jobs)) or not self.start or self.source):
            raise ValueError("databricks_jobs needs three job ids, stocks.start, and no stocks.source")
        template = self.is_url and "{ticker}" in (self.source or "")
        if template and not self.tickers:
            raise ValueError("source has {ticker} in it, so set stocks.tickers")
        if self.tickers and not template:
            raise ValueError("tickers is only for a source that is a URL with {ticker} in it")
        return self

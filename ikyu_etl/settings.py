"""The `[ikyu]` settings."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, SecretStr, field_validator, model_validator

from daylake.settings import BigQuerySettings, DailySection, Names, RelativePath, Section

NONE = "none"
LogField = Literal[
    "time", "date", "visitor_id", "user_id", "path", "query", "request", "method", "status", "referrer",
    "user_agent", "ip", "forwarded", "host", "event", "event_id",
]  # fmt: skip


class Queries(Section):
    """The user's own queries, which take the place of the standard extracts."""

    hotels: Annotated[str | None, RelativePath(".sql")] = Field(None, examples=["hotels.sql"])
    """Your own extract of hotels: a SELECT, or the path of a .sql file."""
    users: Annotated[str | None, RelativePath(".sql")] = Field(None, examples=["users.sql"])
    """Your own extract of users."""
    bookings: Annotated[str | None, RelativePath(".sql")] = Field(None, examples=["bookings.sql"])
    """Your own extract of bookings."""


class IkyuSettings(DailySection):
    """The settings of the ikyu pipeline."""

    database: Annotated[SecretStr | None, RelativePath()] = Field(
        None, examples=["postgresql://user:password@host/name"]
    )
    """The URL of the hotels, users and bookings on PostgreSQL, MySQL, SQL Server or SQLite; or "none"."""
    logs: Annotated[str | None, RelativePath()] = Field(None, examples=["logs/"])
    """A folder or glob of access logs, also in object storage, or "none"."""
    timeout_seconds: int = Field(900, gt=0)
    """The longest wait for an answer from the database."""
    statuses: dict[str, Literal["confirmed", "cancelled", "pending"]] = Field(
        {}, examples=[{"S7": "confirmed"}]
    )
    """What your own statuses of bookings mean: "confirmed", which earns, "cancelled" or "pending"."""
    log_format: str | None = Field(None, examples=['$remote_addr [$time_local] "$request" $status'])
    """nginx's log_format or Apache's LogFormat line, for logs whose form is not known."""
    fields: dict[LogField, Names] = Field({}, examples=[{"visitor_id": ["user_pseudo_id"]}])
    """More names for the fields of JSON and tabular logs, tried first. A dot leads into an object."""
    encoding: str | None = Field(None, examples=["cp932"])
    """That of the logs that have no BOM and are not UTF-8."""
    hosts: Names = Field((), examples=[["example.com"]])
    """The site's own hosts, with their subdomains. They refer nobody."""
    timezone: str = "Asia/Tokyo"
    """Where days turn, and the zone of source times that carry none."""
    session_gap_seconds: int = Field(1800, gt=0, lt=12 * 3600)
    """A longer silence ends a session."""
    hotel_page: str = "/hotels/<hotel_id>"
    """The path of a hotel's page. Pages below it count too."""
    kept_query_keys: Names = ("utm_source", "utm_medium", "utm_campaign")
    """The only parameters of a URL's query that are stored."""
    private_paths: Names = (
        "user",
        "users",
        "member",
        "members",
        "customer",
        "customers",
        "profile",
        "profiles",
    )
    """In a path, what follows one of these segments names a person and is stored as *."""
    masking_key: SecretStr | None = Field(None, min_length=16, examples=["at least 16 random characters"])
    """The key of the hashes. It must be set with `storage`. Otherwise one is generated into the home."""
    warehouse: Annotated[SecretStr | None, RelativePath()] = Field(
        None, examples=["postgresql://user:password@host/name"]
    )
    """The SQLAlchemy URL of a database that also gets the DWH."""
    warehouse_table: str = "dwh"
    """The table there, with its schema if needed."""
    bigquery: BigQuerySettings = BigQuerySettings()
    queries: Queries = Queries()

    @property
    def database_url(self) -> str | None:
        """The URL of the database, or None if it is unset or "none"."""
        url = self.database.get_secret_value() if self.database else NONE
        return None if url.lower() == NONE else url

    @property
    def log_folder(self) -> str | None:
        """The folder or glob of the logs, or None if it is unset or "none"."""
        return None if (self.logs or NONE).lower() == NONE else self.logs

    @property
    def hotel_pattern(self) -> str:
        """The regular expression for a hotel's page and those below it. Its group is the hotel's id."""
        before, _, after = self.hotel_page.partition("<hotel_id>")
        return f"^{re.escape(before)}([^/?]+){re.escape(after.rstrip('/'))}(?:[/?]|$)"

    @property
    def host_pattern(self) -> str:
        """The regular expression for the site's own hosts and their subdomains."""
        names = [re.sub(r"^www\.|[:/].*", "", re.sub(r"^\w+://", "", host.lower())) for host in self.hosts]
        return rf"(^|\.)({'|'.join(map(re.escape, names))})$" if names else "^$"

    @field_validator("hotel_page")
    @classmethod
    def _check_hotel_page(cls, page: str) -> str:
        if page.count("<hotel_id>") != 1 or not page.startswith("/") or "?" in page:
            raise ValueError("it must be a path with <hotel_id> in it, such as /hotels/<hotel_id>")
        return page

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        if bool(self.database) != bool(self.logs):
            unset = "ikyu.logs" if self.database else "ikyu.database"
            raise ValueError(f'{unset} is not set; set it too, or set it to "none"')
        if self.database and not self.database_url and not self.log_folder:
            raise ValueError('ikyu.database and ikyu.logs are both "none"')
        return self

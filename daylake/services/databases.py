"""Connecting to a user's SQL database, with errors that name the cause and show no secret."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from daylake.errors import DaylakeError, TransientError

CONNECT_SECONDS = 15
_DRIVERS = {"postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg", "mssql": "mssql+pymssql"}
_TIMEOUTS = {"psycopg": "connect_timeout", "psycopg2": "connect_timeout", "pymssql": "login_timeout"}


def parse_url(text: str, setting: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    # With a bare @ in the password, its tail would be taken for the host, and then be shown.
    if url is None or "@" in (url.host or "") or (url.host and "@" in (url.database or "")):
        raise DaylakeError(
            f"The setting {setting} is not a database URL such as postgresql://user:password@host/name "
            "or sqlite:///file.db. Write an @ in a password as %40."
        )
    return url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))


def find_sqlite_file(url: sa.URL) -> Path | None:
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


@contextmanager
def connect(url: sa.URL, setting: str, doing: str) -> Iterator[sa.Connection]:
    """One transaction, committed if the block ends well."""
    try:
        timeout = _TIMEOUTS.get(url.get_driver_name())
        arguments: dict[str, Any] = {timeout: CONNECT_SECONDS} if timeout and timeout not in url.query else {}
        engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, connect_args=arguments)
    except (sa.exc.ArgumentError, ImportError) as error:
        raise DaylakeError(f"The setting {setting} needs a driver that is not installed: {error}") from None
    try:
        with engine.begin() as connection:
            yield connection
    except (sa.exc.StatementError, engine.dialect.loaded_dbapi.Error) as error:
        # Further lines repeat the statement and may quote rows.
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        for secret in filter(None, [url.password, url.query.get("password")]):
            cause = cause.replace(str(secret), "***")
        where = url.set(query={}).render_as_string(hide_password=True)
        # A failure with no statement is one of connecting.
        is_transient = getattr(error, "connection_invalidated", False) or not getattr(error, "statement", "")
        kind = TransientError if is_transient and url.host else DaylakeError
        raise kind(f"Could not {doing} at {where} ({setting}): {cause}") from None

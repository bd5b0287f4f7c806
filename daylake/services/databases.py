"""Connecting to a user's SQL database, with errors that name the cause and show no secret."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from daylake.errors import DaylakeError, TransientError

CONNECT_SECONDS = 15
_DRIVERS = {
    **dict.fromkeys(["postgres", "postgresql"], "postgresql+psycopg"),
    **{"mssql": "mssql+pymssql", "mysql": "mysql+pymysql", "mariadb": "mariadb+pymysql"},
}
_TIMEOUTS = {
    **dict.fromkeys(["psycopg", "psycopg2", "pymysql"], "connect_timeout"),
    "pymssql": "login_timeout",
}
_READ_TIMEOUTS = {"pymysql": "read_timeout", "pymssql": "timeout"}
_STATES_WITHOUT_VALUES = ("08", "25", "28", "2B", "3D", "3F", "40", "42", "53", "55", "57")
"""The classes of SQLSTATE that are about the connection, rights, names or resources, and quote no row."""


def parse_url(text: str, setting: str) -> sa.URL:
    """Return the database URL that a setting holds, with daylake's choice of driver if it names none."""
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
    if url.drivername == "mssql" and "driver" in url.query:
        raise DaylakeError(
            f"The setting {setting} names an ODBC driver. Leave that out, or use mssql+pyodbc://."
        )
    return url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))


def find_sqlite_file(url: sa.URL) -> Path | None:
    """Return the path of the database's file, or None if the database is not SQLite."""
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


@contextmanager
def connect(
    url: sa.URL, setting: str, doing: str, read_seconds: int | None = None, is_personal: bool = False
) -> Iterator[sa.Connection]:
    """Open one transaction, which is committed if the block ends well.

    `read_seconds` is for reading a source. It limits each wait, and the database must offer snapshots.
    """
    try:
        driver = url.get_driver_name()
        limits = {_TIMEOUTS.get(driver): CONNECT_SECONDS, _READ_TIMEOUTS.get(driver): read_seconds}
        arguments: dict[str, Any] = {k: v for k, v in limits.items() if k and v and k not in url.query}
        engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, connect_args=arguments)
    except (sa.exc.ArgumentError, ImportError) as error:
        raise DaylakeError(f"The setting {setting} needs a driver that is not installed: {error}") from None
    with explain_failure(engine, setting, doing, is_personal=False):
        try:
            connection = engine.connect()
        except TypeError as error:
            raise DaylakeError(
                f"The setting {setting} has an option that its driver lacks: {error}"
            ) from None
    with explain_failure(engine, setting, doing, is_personal), connection, connection.begin():
        if read_seconds and connection.dialect.name == "mssql":
            _require_snapshots(connection, setting)
        yield connection


def _require_snapshots(connection: sa.Connection, setting: str) -> None:
    """Raise unless the SQL Server database allows snapshot isolation.

    Its only other consistent read, the serializable one, would block the database's writers.
    """
    query = "select snapshot_isolation_state from sys.databases where name = db_name()"
    if connection.exec_driver_sql(query).scalar() != 1:
        raise DaylakeError(
            f"The database of {setting} allows no snapshots, so rows that change while it is read could be "
            "missed or read twice. Have its owner run: ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON"
        )


@contextmanager
def explain_failure(engine: sa.Engine, setting: str, doing: str, is_personal: bool) -> Iterator[None]:
    """Turn a driver's error into ours. If the rows are personal, words that may quote one are left out."""
    url = engine.url
    try:
        yield
    except sa.exc.IdentifierError as error:
        raise DaylakeError(f"Could not {doing} ({setting}): {error}. Choose a shorter name.") from None
    except (sa.exc.StatementError, engine.dialect.loaded_dbapi.Error) as error:
        # Further lines repeat the statement and may quote rows.
        original = getattr(error, "orig", error)
        cause = str(original).strip().partition("\n")[0]
        if is_personal and _may_quote_rows(original):
            cause = (
                f"{type(original).__name__}. Its text may quote a personal value, so see the server's log."
            )
        for secret in filter(None, [url.password, url.query.get("password")]):
            cause = cause.replace(str(secret), "***")
        where = url.set(query={}).render_as_string(hide_password=True)
        # A failure with no statement is one of connecting.
        is_transient = getattr(error, "connection_invalidated", False) or not getattr(error, "statement", "")
        kind = TransientError if is_transient and url.host else DaylakeError
        raise kind(f"Could not {doing} at {where} ({setting}): {cause}") from None


def _may_quote_rows(error: BaseException) -> bool:
    if state := getattr(error, "sqlstate", None):
        return not state.startswith(_STATES_WITHOUT_VALUES)
    # SQLite's own messages name only columns and constraints.
    return not hasattr(error, "sqlite_errorname") and type(error).__name__ != "ProgrammingError"

"""Running a query on a user's database, and noticing cheaply that its result may have changed."""

from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from daylake.errors import DaylakeError
from daylake.ingest.listing import SourceFile
from daylake.services.databases import connect, find_sqlite_file

BATCH_ROWS = 50_000

Batch = dict[str, Sequence[Any]]
"""Each column's values, as the driver gives them."""


def stamp_sqlite(url: sa.URL, setting: str) -> str | None:
    """Text that changes when a SQLite file does. None for a server."""
    if (path := find_sqlite_file(url)) is None:
        return None
    if not path.is_file():
        raise DaylakeError(f"The setting {setting} names the SQLite file {path}, which does not exist.")
    journal = path.with_name(f"{path.name}-wal")
    files = [path, journal] if journal.exists() and journal.stat().st_size else [path]
    return " ".join(SourceFile(file.name, file).stamp() for file in files)


def stream_rows(url: sa.URL, setting: str, what: str, statement: sa.TextClause) -> Iterator[Batch]:
    """The last batch is empty, so there is always one to take the names from."""
    with connect(url, setting, f"read {what}") as connection:
        result = connection.execution_options(yield_per=BATCH_ROWS).execute(statement)
        if not result.returns_rows:
            raise DaylakeError(f"The query for {what} is not a SELECT.")
        names = [name.lower() for name in result.keys()]  # noqa: SIM118
        for rows in result.partitions(BATCH_ROWS):
            yield dict(zip(names, zip(*rows, strict=True), strict=True))
    yield dict.fromkeys(names, ())

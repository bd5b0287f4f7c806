"""What the pipelines share: settings, tables, the store, engines, file reading and the Dagster glue."""

from datetime import date
from typing import TYPE_CHECKING

from daylake.errors import DaylakeError

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["DaylakeError", "read"]


def read(table: str, first: date | str | None = None, last: date | str | None = None) -> "pd.DataFrame":
    """Return a table such as `stocks.gold`, in the order of its key.

    `first` and `last` limit the days; both are included.
    """
    from daylake.project import Project
    from daylake.query import read_frame

    return read_frame(Project.load(), table, first, last)

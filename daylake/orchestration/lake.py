"""The resource through which assets reach a daylake project."""

from typing import TYPE_CHECKING

import dagster as dg

from daylake.project.loading import Project, load_project
from daylake.project.reading import Moment, read_table

if TYPE_CHECKING:
    import pandas as pd


class Lake(dg.ConfigurableResource):  # type: ignore[type-arg]
    """A resource that reads daylake's tables. daylake's own assets build them through it too."""

    settings_file: str | None = None
    """Unset, it is found as the command finds it."""
    sample: bool = False

    def open(self) -> Project:
        """Load the project, with its settings and models as they are now."""
        return load_project(self.settings_file, self.sample)

    def read(
        self, table: str, first: Moment = None, last: Moment = None, *, as_of: Moment = None
    ) -> "pd.DataFrame":
        """Return a table such as `stocks.gold` as a DataFrame, in the order of its key.

        The days `first` and `last` are both included.
        """
        return read_table(self.open(), table, first, last, as_of)

"""A table in Unity Catalog as the destination of an export: registered in place, or else copied."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, ClassVar

from daylake.settings.services import DatabricksSettings
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store, locate_table
from daylake.tables.declarations import Table, TableFiles


@dataclass(frozen=True)
class Copied:
    """What a managed copy in Unity Catalog holds."""

    KIND: ClassVar[str] = "unity_catalog"
    host: str
    contents: dict[date, str]


@dataclass(frozen=True)
class Registered:
    """How a table was last registered in place."""

    KIND: ClassVar[str] = "external_tables"
    host: str
    request: dict[str, Any]
    view_values: frozenset[str]


@dataclass(frozen=True)
class NewValues:
    """Staged values, such as tickers, that the last registration did not see, and that may need a view."""

    KIND: ClassVar[str] = "new_view_values"
    values: frozenset[str] = frozenset()


def note_view_values(store: Store, table: Table, values: Collection[str]) -> None:
    """Note the staged values that the last registration did not see, so that the next makes their views."""
    registered = store.read_state(Registered, table.name) if values else None
    if registered and (new := frozenset(values) - registered.view_values):
        earlier = store.read_state(NewValues, table.name) or NewValues()
        store.write_state(table.name, NewValues(earlier.values | new))


class _CatalogTable:
    def __init__(self, options: DatabricksSettings, store: Store, table: Table, prefix: str) -> None:
        self.options, self.store, self.table, self.host = options, store, table, str(options.host)
        self.name = f"{options.catalog_schema}.{prefix}{table.name.replace('.', '_')}"
        self.request: dict[str, Any] = {
            "table": self.name,
            "columns": [[column.name, column.type] for column in table.columns],
            "views": table.views and [table.views[0], prefix + table.views[1]],
            "max_views": options.max_views,
        }


class ExternalTable(_CatalogTable):
    """A table that is registered in Unity Catalog where it is stored.

    Unity Catalog reads the store's own Delta log, so most commits need no run on Databricks.
    """

    def _describe(self) -> dict[str, Any]:
        return self.request | {"location": f"{self.store.url}/{locate_table(self.table.name)}"}

    def _is_current(self) -> bool:
        noted = self.store.read_state(Registered, self.table.name)
        if noted is None or noted.host != self.host or noted.request != self._describe():
            return False
        return self.store.read_state(NewValues, self.table.name) is None

    def read_contents(self) -> Mapping[date, str]:
        """Return the content of every day in the ledger, or nothing if the table must be registered again."""
        if not self._is_current():
            return {}
        days = open_snapshot(self.store, self.table).ledger.days
        return {day: str(found.content) for day, found in days.items()}

    def replace(self, files: TableFiles, contents: Mapping[date, str]) -> None:
        """Register the table and its views, unless the registration is current. No rows are copied."""
        if self._is_current():
            return
        from daylake.services.databricks.workspace import Workspace

        store, request = self.store, self._describe()
        store.delete_state(Copied, self.name)
        with Workspace(self.options, store).run("register in place", request, []) as (result, _):
            registered = Registered(self.host, request, frozenset(result["view_values"]))
            store.write_state(self.table.name, registered)
            store.delete_state(NewValues, self.table.name)


class ManagedCopy(_CatalogTable):
    """A copy of a table that Unity Catalog manages.

    What it holds is noted in the store after each load. That is safe, since replacing days twice does no
    harm.
    """

    def read_contents(self) -> Mapping[date, str]:
        """Return the content of each day that was noted as copied to this workspace."""
        noted = self.store.read_state(Copied, self.name)
        return noted.contents if noted and noted.host == self.host else {}

    def replace(self, files: TableFiles, contents: Mapping[date, str]) -> None:
        """Replace the days in `contents` by these rows in a run on Databricks, and note them as copied."""
        from daylake.engines.spark_requests import describe_files
        from daylake.services.databricks.workspace import Workspace

        workspace = Workspace(self.options, self.store)
        request = self.request | {"rows": describe_files(files, workspace.locate)}
        self.store.delete_state(Registered, self.table.name)
        with workspace.run("register", request, [files]) as (result, _):
            kept = {} if result.get("is_new") else self.read_contents()
            self.store.write_state(self.name, Copied(self.host, {**kept, **contents}))

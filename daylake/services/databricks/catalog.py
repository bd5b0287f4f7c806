"""A table in Unity Catalog as the destination of an export."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from typing import Any, ClassVar

from daylake.settings.services import DatabricksSettings
from daylake.storage.store import Store
from daylake.tables.declarations import Table, TableFiles


@dataclass(frozen=True)
class Registered:
    """What a table in Unity Catalog holds."""

    KIND: ClassVar[str] = "unity_catalog"
    host: str
    contents: dict[date, str]


class CatalogTable:
    """Replacing days twice does no harm, so what it holds is noted in the store, after the load."""

    def __init__(self, options: DatabricksSettings, store: Store, table: Table, prefix: str) -> None:
        self.options, self.store, self.table, self.prefix = options, store, table, prefix
        self.name = f"{options.catalog_schema}.{prefix}{table.name.replace('.', '_')}"

    def read_contents(self) -> Mapping[date, str]:
        noted = self.store.read_state(Registered, self.name)
        return noted.contents if noted and noted.host == str(self.options.host) else {}

    def replace(self, files: TableFiles, contents: Mapping[date, str]) -> None:
        from daylake.engines.spark_requests import describe_files
        from daylake.services.databricks.workspace import Workspace

        workspace, views = Workspace(self.options, self.store), self.table.views
        request: dict[str, Any] = {"table": self.name, "rows": describe_files(files, workspace.locate)}
        request["views"] = views and [views[0], self.prefix + views[1]]
        with workspace.run("register", request, [files]):
            held = {**self.read_contents(), **contents}
            self.store.write_state(self.name, Registered(str(self.options.host), held))

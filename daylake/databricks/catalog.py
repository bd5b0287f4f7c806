"""A table in Unity Catalog as the destination of an export."""

import json
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any

from daylake.home import write_atomically
from daylake.settings.services import DatabricksSettings
from daylake.tables import Rows, Table


class CatalogTable:
    """Replacing days twice does no harm, so what it holds is noted in the home, after the load."""

    def __init__(self, options: DatabricksSettings, root: Path, table: Table, prefix: str) -> None:
        self.options, self.root, self.table, self.prefix = options, root, table, prefix
        self.name = f"{options.catalog_schema}.{prefix}{table.name.replace('.', '_')}"
        self._notes = root / "exports" / f"{self.name}.json"

    def read_contents(self) -> Mapping[date, str]:
        noted = json.loads(self._notes.read_text()) if self._notes.exists() else {}
        return {
            date.fromisoformat(day): content for day, content in noted.get(str(self.options.host), {}).items()
        }

    def replace(self, rows: Rows, contents: Mapping[date, str]) -> None:
        from daylake.databricks.pipes import Workspace
        from daylake.engines.spark_orders import describe_rows

        workspace, views = Workspace(self.options, self.root), self.table.views
        order: dict[str, Any] = {"table": self.name, "rows": describe_rows(rows, workspace.locate)}
        order["views"] = views and [views[0], self.prefix + views[1]]
        with workspace.run("register", order, [rows]):
            held = {str(day): content for day, content in {**self.read_contents(), **contents}.items()}
            write_atomically(self._notes, json.dumps({str(self.options.host): held}).encode())

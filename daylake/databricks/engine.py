"""Databricks as an engine."""

from pathlib import Path

from daylake.databricks.pipes import Workspace
from daylake.engines import Answers, Files, Order
from daylake.engines.spark_orders import describe_order, read_result


class Databricks:
    writes_to_storage = False

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def stage(self, order: Order, folder: str) -> tuple[Files, Answers]:
        described = describe_order(order, self.workspace.locate)
        with self.workspace.run("stage", described, list(order.inputs.values())) as (result, remote):
            self.workspace.download(f"{remote}/staged", list(result["files"]), Path(folder))
        return read_result(result, folder)

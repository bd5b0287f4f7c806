"""Databricks as an engine."""

from pathlib import Path

from daylake.engines.spark_requests import describe_request, read_result
from daylake.services.databricks.workspace import Workspace
from daylake.storage.snapshots import PeriodFiles
from daylake.storage.staging import StageRequest
from daylake.tables.audits import Results


class DatabricksEngine:
    writes_to_storage = False

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def stage(self, request: StageRequest, folder: str) -> tuple[PeriodFiles, Results]:
        described = describe_request(request, self.workspace.locate)
        with self.workspace.run("stage", described, list(request.inputs.values())) as (result, remote):
            self.workspace.download(f"{remote}/staged", list(result["files"]), Path(folder))
        return read_result(result, folder)

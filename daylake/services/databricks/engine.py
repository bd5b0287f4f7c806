"""Databricks as an engine."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from daylake.engines.spark_requests import describe_request, read_result
from daylake.errors import DaylakeError
from daylake.services.databricks.catalog import note_view_values
from daylake.services.databricks.inputs import split_published
from daylake.services.databricks.workspace import Workspace
from daylake.storage.snapshots import PeriodFiles
from daylake.storage.staging import StageRequest
from daylake.tables.audits import Results


class DatabricksEngine:
    """An engine that stages tables by running daylake's job on Databricks."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.writes_to_storage = workspace.uses_storage

    def stage(self, request: StageRequest, folder: str) -> tuple[PeriodFiles, Results]:
        """Compute the request on Databricks into `folder`, and return the files and the queries' results."""
        if self.writes_to_storage:
            return self._stage_in_storage(request, folder)
        described = describe_request(request, self.workspace.locate)
        with self.workspace.run("stage", described, list(request.inputs.values())) as (result, remote):
            self.workspace.download(f"{remote}/staged", list(result["files"]), Path(folder))
        return read_result(result, folder)

    def _stage_in_storage(self, request: StageRequest, folder: str) -> tuple[PeriodFiles, Results]:
        workspace, table = self.workspace, request.table
        split = {name: split_published(workspace.store, files) for name, files in request.inputs.items()}
        others = {name: files for name, (_, files) in split.items()}
        described = describe_request(replace(request, inputs=others), workspace.locate)
        for rows, (published, _) in zip(described["inputs"].values(), split.values(), strict=True):
            rows["published"] = published
        described["view_column"] = table.views[0] if table.views and request.query else None
        result: Mapping[str, Any]
        with workspace.run("stage", described, list(others.values()), folder) as (result, _):
            if "staged" not in result:
                raise DaylakeError(
                    f"The Databricks job {workspace.options.job_id} runs an older daylake, which cannot use "
                    "`storage`. Run `databricks bundle deploy` again."
                )
        note_view_values(workspace.store, table, result["view_values"])
        # A run from before a crash has written to the folder that it was given then.
        return read_result(result, result["staged"])

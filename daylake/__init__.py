"""daylake's public names. Each is imported on first use, so that importing daylake costs nothing."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.errors import AuditError, BadFileError, DaylakeError, TransientError
    from daylake.ingest.declarations import file_source, source, sql_source
    from daylake.ingest.formats.contract import Batch, Reject
    from daylake.ingest.sources import Source
    from daylake.orchestration.component import LakeComponent
    from daylake.orchestration.definitions import load_definitions
    from daylake.orchestration.lake import Lake
    from daylake.project.flows import Flow
    from daylake.project.models.decorator import table
    from daylake.project.pipelines import Pipeline, Plugin, Setup
    from daylake.project.reading import read
    from daylake.tables.declarations import Audit, Column, Input, Table
    from daylake.transform.checks import Check, Verdict
    from daylake.transform.exports import Export
    from daylake.transform.graph import Days
else:
    __getattr__ = export_lazily(__name__)

"""daylake's public names. Each is imported on first use, so that importing daylake costs nothing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from daylake.build.checks import Check, Verdict
    from daylake.build.exports import Export
    from daylake.build.graph import Days
    from daylake.errors import DaylakeError
    from daylake.ingest.declarations import file_source, sql_source
    from daylake.ingest.sources import Source
    from daylake.orchestration.component import LakeComponent
    from daylake.orchestration.definitions import load_definitions
    from daylake.orchestration.lake import Lake
    from daylake.project.models.decorator import table
    from daylake.project.pipelines import Flow, Pipeline, Plugin, Setup, Step
    from daylake.project.reading import read
    from daylake.tables.declarations import Audit, Column, Input, Table

_MODULES = {
    "build.checks": ["Check", "Verdict"],
    "build.exports": ["Export"],
    "build.graph": ["Days"],
    "errors": ["DaylakeError"],
    "ingest.declarations": ["file_source", "sql_source"],
    "ingest.sources": ["Source"],
    "orchestration.component": ["LakeComponent"],
    "orchestration.definitions": ["load_definitions"],
    "orchestration.lake": ["Lake"],
    "project.models.decorator": ["table"],
    "project.pipelines": ["Flow", "Pipeline", "Plugin", "Setup", "Step"],
    "project.reading": ["read"],
    "tables.declarations": ["Audit", "Column", "Input", "Table"],
}

__all__ = [
    "Audit", "Check", "Column", "DaylakeError", "Days", "Export", "Flow", "Input", "Lake", "LakeComponent",
    "Pipeline", "Plugin", "Setup", "Source", "Step", "Table", "Verdict", "file_source", "load_definitions",
    "read", "sql_source", "table",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"daylake.{module}"), name)
    raise AttributeError(f"module 'daylake' has no attribute {name!r}")

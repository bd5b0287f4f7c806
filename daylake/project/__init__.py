"""Finds the settings, pipelines and models, joins them into one graph, and runs what is due."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.project.databases import export_to_bigquery, export_to_database
else:
    __getattr__ = export_lazily(__name__)

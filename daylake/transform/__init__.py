"""Planning, building, checking and exporting the tables of one graph."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.transform.checks import judge_findings
    from daylake.transform.due import assess
    from daylake.transform.engines import find_cluster
    from daylake.transform.exports import run_export
    from daylake.transform.graph import Graph, LakeState, read_clock
else:
    __getattr__ = export_lazily(__name__)

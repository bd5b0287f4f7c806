"""Planning, building, checking and exporting the tables of one graph."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.transform.graph import LakeState
else:
    __getattr__ = export_lazily(__name__)

"""Plain Python steps for each id of a list that differs every day, with a status for each id and step."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.fanout.declaration import FanOut, Item
else:
    __getattr__ = export_lazily(__name__)

"""Declarations of tables, days and windows, and SQL text. Nothing here reads or writes anything."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.tables.days import Window
    from daylake.tables.declarations import TableFiles
    from daylake.tables.sql import identifier, literal
else:
    __getattr__ = export_lazily(__name__)

"""Declarations of tables, days and windows, and SQL text. Nothing here reads or writes anything."""

from typing import TYPE_CHECKING

from daylake.lazy import export_lazily

if TYPE_CHECKING:
    from daylake.tables.audits import read_findings
    from daylake.tables.days import ALL_DAYS, DAY, NO_DAYS, Window
    from daylake.tables.declarations import Parameters, TableFiles, declare_rejected
    from daylake.tables.sql import identifier, literal, render, select_nothing, within
else:
    __getattr__ = export_lazily(__name__)

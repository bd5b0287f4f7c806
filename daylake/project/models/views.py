"""Putting the SQL of views into a query that reads them."""

from collections.abc import Callable, Mapping

from daylake.project.models.analyses import Analyses
from daylake.tables.declarations import Table
from daylake.tables.views import require_zone

Read = Callable[[list[str]], Mapping[str, Table]]
"""Gives tables and views by name."""


def see_through(
    sql: str, named: Mapping[str, Table], timezone: str | None, analyses: Analyses, read: Read
) -> tuple[str, Mapping[str, Table]]:
    """Return the query with no view left in it, and the stored tables that stand for the `named` ones."""
    if not (views := {name: table for name, table in named.items() if table.is_view}):
        return sql, named
    require_zone(views.values(), timezone)
    stored = (named.keys() - views).union(source.table for view in views.values() for source in view.inputs)
    texts = {name: view.sql or "" for name, view in views.items()}
    return analyses.inline_views(sql, texts), read(sorted(stored))

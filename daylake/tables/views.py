"""What a reader of a view needs of the tables behind it."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from daylake.errors import DaylakeError
from daylake.tables.declarations import Input, Table


def require_zone(tables: Iterable[Table], timezone: str | None) -> None:
    """Raise if the SQL of a view among these tables could give other rows in this time zone."""
    for view in tables:
        if view.uses_zone and (own := view.timezone or "UTC") != (timezone or "UTC"):
            raise DaylakeError(
                f"the view {view.name} works with times in {own}, and would run in {timezone or 'UTC'} here; "
                f"make it a table by removing `-- kind: view` from {view.model_file}"
            )


def list_stored_inputs(windows: Iterable[Input], tables: Mapping[str, Table]) -> tuple[Input, ...]:
    """Return the inputs with each view replaced by the stored tables that the view reads.

    A table that the view reads for the same day takes the reader's window on the view. Any other is read
    whole, as is a table that is reached with two different windows.
    """
    found: dict[str, Input] = {}
    for window in windows:
        table = tables[window.table]
        for source in table.inputs if table.is_view else [Input(table.name)]:
            is_same_day = (source.before, source.after, source.month) == (0, 0, False)
            passed = replace(window, table=source.table)
            if not is_same_day or found.setdefault(source.table, passed) != passed:
                found[source.table] = Input.whole(source.table)
    return tuple(found.values())

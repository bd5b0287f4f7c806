"""The columns of a user's table, whether SQL or Python gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from daylake.errors import DaylakeError
from daylake.tables.declarations import Column, Origin, Personal, Table

DAY_NAMES = ("day", "date")
_BY_SENSITIVITY: Sequence[Personal] = ("sensitive", "hashed", "coarsened")


def find_column(columns: Sequence[Column], name: str, role: str) -> Column:
    """Return the column of this name, in any case. `role` tells the error's reader what named it."""
    for column in columns:
        if column.name.lower() == name.lower():
            return column
    raise DaylakeError(f"its {role} names {name}, but its columns are {', '.join(c.name for c in columns)}")


def inherit(
    column: Column, origins: Sequence[Origin], exposed: Sequence[Origin], inputs: Mapping[str, Table]
) -> Column:
    """Return the column with the description and personal mark that it inherits from its inputs.

    It is personal if it can show the value of a column that is. A column that is passed on under its own name
    keeps its description.
    """
    found = {origin: inputs[origin[0]].pick(origin[1])[0] for origin in origins}
    kinds = {found[origin].personal for origin in exposed}
    passed = [one.description for one in found.values() if one.name == column.name and len(found) == 1]
    personal = next((kind for kind in _BY_SENSITIVITY if kind in kinds), None)
    return replace(column, description="".join(passed), personal=personal)

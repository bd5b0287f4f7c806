"""SQL that compares two sets of a table's rows, day by day."""

from collections.abc import Sequence

from daylake.tables.days import Window
from daylake.tables.declarations import Table
from daylake.tables.sql import identifier, within
from daylake.tables.types import is_nested

RELATIVE_ERROR, ABSOLUTE_ERROR = 1e-7, 1e-9
"""A sum of floats depends on their order, and so on where a window starts."""
MANY_ROWS = 100_000


def select_equal_days(table: Table, one: str, other: str, rows: int) -> str:
    """Return a query for the days on which both have exactly the same rows, each as often.

    It compares the values themselves, since different values can have the same `hash()`. But different hashes
    do show different rows, so with many `rows` only the days whose hashes agree are compared.
    """
    values = [table.day_sql]
    for column in table.columns:
        name = identifier(column.name)
        if column.type == "double":
            # SQL takes 0.0 and -0.0 for equal, and their text does not.
            values.append(f"case when {name} = 0 then cast({name} as varchar) end")
        has_floats = is_nested(column.type) and "double" in column.type
        values.append(f"cast({name} as varchar)" if has_floats else name)
    named = ", ".join(f"{value} as c{at}" for at, value in enumerate(values))
    paired = f"(select {named}, 1 as side from {one} union all select {named}, -1 from {other}) as paired"
    names = ", ".join(f"c{at}" for at in range(len(values)))
    if rows > MANY_ROWS and not any(is_nested(column.type) for column in table.columns):
        total = f"sum(side * cast(hash({names}) % 1000000007 as bigint))"
        paired += f" where c0 in (select c0 from {paired} group by c0 having {total} = 0)"
    return f"""
        select c0 from (
            select c0, sum(side) as surplus from {paired} group by {names}
        ) as counted
        group by c0 having max(abs(surplus)) = 0
    """


def select_first_difference(table: Table, query: str, other: str, ignored: Sequence[Window]) -> str:
    """Return a query for the first day on which `query` and `other` differ by more than rounding.

    Rows that are not identical are paired in order.
    """
    day, counts = table.day_sql, f"not {within(table.day_sql, ignored)}"
    floats = [identifier(column.name) for column in table.columns if column.type == "double"]
    exact = [identifier(column.name) for column in table.columns if column.type != "double"]
    order = ", ".join([*(f"try_cast({name} as float)" for name in floats), *floats] or [day])
    place = f"row_number() over (partition by {', '.join(exact)} order by {order}) as daylake_place"
    same = [f"a.{name} is not distinct from b.{name}" for name in [*exact, "daylake_place"]]
    # The bound is finite, so infinity and NaN are near nothing else.
    apart = [
        f"(a.{name} is distinct from b.{name} and not coalesce(abs(a.{name} - b.{name}) <= "
        f"least({ABSOLUTE_ERROR} + {RELATIVE_ERROR} * abs(a.{name}), 1e305), false))"
        for name in floats
    ]
    columns = ", ".join(map(identifier, table.column_names))
    return f"""
        with recomputed as materialized (select * from ({query}) as given where {counts}),
        offered as (select {columns} from {other} where {counts}),
        a as (select *, {day} as daylake_day, {place} from (from recomputed except all from offered) as gone),
        b as (select *, {day} as daylake_day, {place} from (from offered except all from recomputed) as added)
        select coalesce(a.daylake_day, b.daylake_day) from a full join b on {" and ".join(same)}
        where {" or ".join(["a.daylake_place is null", "b.daylake_place is null", *apart])}
        order by 1 limit 1
    """

"""Comparing two versions of a table: its columns, rows and totals. No personal value is in the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Any, NamedTuple

import duckdb

from daylake.engines.duckdb import DuckDBEngine
from daylake.storage.ledger import EMPTY
from daylake.storage.snapshots import Snapshot
from daylake.tables.days import UNDATED, to_ranges
from daylake.tables.declarations import Column, Table
from daylake.tables.sql import identifier
from daylake.tables.types import is_nested

EXAMPLES = 3
_NUMBERS = ("long", "double", "decimal")


class Pair(NamedTuple):
    """One figure before and after. It is None on the side that lacks it."""

    before: Any
    after: Any


class Example(NamedTuple):
    """One row that was `added`, `removed` or `changed`, as it was and as it would be."""

    change: str
    before: Mapping[str, Any] | None
    after: Mapping[str, Any] | None


@dataclass(frozen=True)
class Difference:
    """How a table would change. With no key, a changed row counts as one removed and one added."""

    rows: Pair
    columns: Mapping[str, Pair] = field(default_factory=dict)
    """The types of the columns that are added, removed or retyped."""
    key: Sequence[str] = ()
    added: int = 0
    removed: int = 0
    changed: int = 0
    changed_values: Mapping[str, int] = field(default_factory=dict)
    """By column, in how many of the changed rows it differs."""
    days: Sequence[date] = ()
    is_dated: bool = False
    totals: Mapping[str, Pair] = field(default_factory=dict)
    examples: Sequence[Example] = ()


def compare(before: Snapshot, after: Snapshot, memory_mb: int) -> Difference:
    """Return how two versions of a table differ. Rows are compared by the columns that both have."""
    old, new = (one.stored if one.ledger_name else replace(one.stored, columns=()) for one in (before, after))
    kinds = [{column.name: column.type for column in table.columns} for table in (old, new)]
    types = {name: Pair(kinds[0].get(name), kinds[1].get(name)) for name in kinds[0] | kinds[1]}
    columns = {name: pair for name, pair in types.items() if pair.before != pair.after}
    found = Difference(Pair(before.ledger.rows, after.ledger.rows), columns, is_dated=bool(new.day))
    was, now = before.ledger.days, after.ledger.days
    days = sorted(day for day in {*was, *now} if was.get(day, EMPTY)[:2] != now.get(day, EMPTY)[:2])
    if not days:
        return found
    windows = to_ranges(days) if old.shape == new.shape else None
    files = {"old": before.files(windows), "new": after.files(windows)}
    if not old.columns:
        old, files["old"] = new, replace(files["new"], paths=())
    hidden = {one.name for table in (old, new, after.table) for one in table.columns if one.personal}
    with DuckDBEngine.connect(
        files | {"all_old": before.files(), "all_new": after.files()}, memory_mb, new.timezone
    ) as rows:
        shown = [name for name in types if name not in hidden]
        sums = [
            _add_up(rows, "all_old", old.columns if was else (), shown),
            _add_up(rows, "all_new", new.columns, shown),
        ]
        found = replace(
            found, totals={name: Pair(sums[0].get(name), sums[1].get(name)) for name in sums[0] | sums[1]}
        )
        found = _compare_rows(rows, old, new, hidden, found)
    return replace(found, days=sorted({*found.days, *after.ledger.filled})) if columns else found


def _add_up(
    rows: duckdb.DuckDBPyConnection, name: str, columns: Sequence[Column], shown: Sequence[str]
) -> dict[str, Any]:
    if not (summed := [one for one in columns if one.type.startswith(_NUMBERS) and one.name in shown]):
        return {}
    # A plain sum of floats depends on their order, and one of wide decimals can overflow.
    inexact = [one for one in summed if one.type.startswith(("double", "decimal(38"))]
    sums = ", ".join(f"{'fsum' if one in inexact else 'sum'}({identifier(one.name)})" for one in summed)
    (totals,) = rows.execute(f"select {sums} from {name}").fetchall()
    values = (float(f"{total:.14g}") if isinstance(total, float) else total or 0 for total in totals)
    return dict(zip((one.name for one in summed), values, strict=True))


def _compare_rows(
    rows: duckdb.DuckDBPyConnection, old: Table, new: Table, hidden: set[str], found: Difference
) -> Difference:
    """Return `found` with the counts, days and examples of the rows that differ.

    It creates the temporary table `differing`, which has each such row as `a` before and `b` after.
    """
    common = [name for name in new.column_names if name in old.column_names]
    key = new.key if set(new.key) <= set(common) else ()
    values = [_make_comparable(old.pick(name)[0], new.pick(name)[0]) for name in common]
    compared = "".join(f", {value} as c{at}" for at, value in enumerate(values))
    whole = f"struct_pack(*columns(*)) as whole{compared}"
    sides = [
        f"select {table.day_sql if table.day and new.day else 'null::date'} as day, {whole} from {name}"
        for name, table in (("old", old), ("new", new))
    ]
    places = [f"c{common.index(name)}" for name in key] or [f"c{at}" for at in range(len(common))]
    partition = f"partition by {', '.join(places)}" if places else ""
    # Numbering pairs the rows that repeat, which the old version may have even by the new key.
    numbered = [f"select *, row_number() over ({partition}) as place from ({side})" for side in sides]
    paired = " and ".join(f"a.{name} is not distinct from b.{name}" for name in [*places, "place"])
    unequal = [f"(a.c{at} is distinct from b.c{at})" for at in range(len(common))]
    rows.execute(f"""
        create temp table differing as
        select
            if(a.place is null, 'added', if(b.place is null, 'removed', 'changed')) as change,
            a.day as old_day, b.day as new_day, a.whole as a, b.whole as b,
            [{", ".join(unequal)}]::int[] as unequal
        from ({numbered[0]}) as a full join ({numbered[1]}) as b on {paired}
        where {" or ".join(["a.place is null", "b.place is null", *unequal])}
    """)
    counts = dict(rows.execute("select change, count(*) from differing group by 1").fetchall())
    sums = "".join(f", sum(unequal[{at + 1}])" for at in range(len(common)))
    ((_, *by_column),) = rows.execute(
        f"select count(*){sums} from differing where change = 'changed'"
    ).fetchall()
    touched = "select distinct unnest([old_day, new_day]) as day from differing"
    days = [day for (day,) in rows.execute(f"from ({touched}) where day is not null order by 1").fetchall()]
    return replace(
        found,
        key=key,
        **{change: counts.get(change, 0) for change in ("added", "removed", "changed")},
        changed_values={name: count for name, count in zip(common, by_column, strict=True) if count},
        days=days or ([UNDATED] if counts else []),
        examples=[one for change in sorted(counts) for one in _pick_examples(rows, change, old, new, hidden)],
    )


def _make_comparable(old: Column, new: Column) -> str:
    name = identifier(new.name)
    if old.type == new.type:
        return f"cast({name} as varchar)" if is_nested(new.type) else name
    are_numbers = old.type.startswith(_NUMBERS) and new.type.startswith(_NUMBERS)
    return name if are_numbers else f"cast({name} as varchar)"


def _pick_examples(
    rows: duckdb.DuckDBPyConnection, change: str, old: Table, new: Table, hidden: set[str]
) -> list[Example]:
    sides = [[name for name in table.column_names if name not in hidden] for table in (old, new)]
    values = [f"{side}.{identifier(name)}" for side, names in zip("ab", sides, strict=True) for name in names]
    query = (
        f"select {', '.join(values or ['1'])} from differing where change = ? order by all limit {EXAMPLES}"
    )
    examples = []
    for row in rows.execute(query, [change]).fetchall() if values else ():
        before, after = (
            dict(zip(sides[0], row, strict=False)),
            dict(zip(sides[1], row[len(sides[0]) :], strict=True)),
        )
        examples.append(
            Example(change, None if change == "added" else before, None if change == "removed" else after)
        )
    return examples

"""Query results as a terminal table, CSV or JSON."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import chain, islice

from daylake.errors import DaylakeError
from daylake.tables.values import FORMULA, to_text

Records = Iterable[Sequence[object]]

MEASURED_ROWS = 2_000
"""The first rows set the widths of a table's columns, and the rest are printed as they come."""
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Return the text with its control characters escaped.

    Text from a user's file must not move the cursor or recolour the terminal.
    """
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def print_table(names: Sequence[str], records: Records) -> None:
    """Print the rows as a table with aligned columns, and numbers to the right."""
    from rich.cells import cell_len

    def show(row: Sequence[object]) -> list[str]:
        return [printable(to_text(value)) for value in row]

    rest = iter(records)
    rows = list(islice(rest, MEASURED_ROWS))
    numeric = [any(isinstance(row[at], int | float | Decimal) for row in rows) for at in range(len(names))]
    lines = [*map(show, [names, *rows])]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    for line in chain(lines, map(show, rest)):
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)]
        cells = zip(line, gaps, numeric, strict=True)
        print("  ".join(gap + cell if right else cell + gap for cell, gap, right in cells).rstrip())


def print_csv(names: Sequence[str], records: Records) -> None:
    """Print the rows as CSV. Text that a spreadsheet would take for a formula gets a leading apostrophe."""

    def to_cell(value: object) -> str:
        return "'" + value if isinstance(value, str) and FORMULA.match(value) else to_text(value)

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(to_cell, names))
    writer.writerows(map(to_cell, record) for record in records)


def print_json(names: Sequence[str], records: Records) -> None:
    """Print the rows as a JSON array of objects. Raise if two columns share a name."""
    if len(set(names)) < len(names):
        raise DaylakeError("Two columns have the same name, which JSON cannot hold. Rename one with AS.")
    keys = [to_json(name) + ": " for name in names]
    separator = ""
    sys.stdout.write("[")
    for record in records:
        pairs = ", ".join(key + to_json(value) for key, value in zip(keys, record, strict=True))
        sys.stdout.write(f"{separator}{{{pairs}}}")
        separator = ",\n "
    sys.stdout.write("]\n")


_encode = json.JSONEncoder(ensure_ascii=False, default=to_text).encode


def to_json(value: object) -> str:
    """Return JSON in which decimals are exact numbers, and floats that JSON lacks are null."""
    if isinstance(value, dict):
        return f"{{{', '.join(f'{_encode(to_text(key))}: {to_json(item)}' for key, item in value.items())}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(to_json, value))}]"
    if isinstance(value, Decimal):
        return f"{value:f}"
    return "null" if isinstance(value, float) and not math.isfinite(value) else _encode(value)


PRINTERS = {"table": print_table, "csv": print_csv, "json": print_json}

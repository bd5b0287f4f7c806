"""Telling a table's values from what people and spreadsheets put around them."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest.formats.cells import Cells, join_cells
from daylake.ingest.formats.first_rows import HEAD_ROWS, is_value
from daylake.ingest.formats.layout import Layout
from daylake.ingest.formats.numbers import ABSENT

FOOTER_ROWS, COMPARED_ROWS = 20, 1000


def tidy(batches: Iterator[Cells], layout: Layout, ends_table: bool = True) -> Iterator[Cells]:
    """Yield the cells with a row of units and a footer set aside as misfits."""
    # Spaces belong to a value, unless the header shows that one follows each delimiter.
    spaced = len(layout.header) > 1 and all(name.startswith(" ") for name in layout.header[1:])
    for number, given in enumerate(_set_footer_aside(batches) if ends_table else batches):
        # A piece from further down the file has no rows below the header.
        has_units = not number and layout.below and _starts_with_units(given)
        cells = given.without([0], "is a row of units") if has_units else given
        yield replace(cells, columns=[pc.utf8_ltrim(c, " ") for c in cells.columns]) if spaced else cells


def is_blank(column: pa.ChunkedArray) -> bool:
    """Tell whether this is a text column with nothing in it."""
    return pa.types.is_string(column.type) and not pc.any(pc.not_equal(column, "")).as_py()


def _starts_with_units(cells: Cells) -> bool:
    """Return whether the first row gives the columns' units.

    Such a row has only words above columns of values, and perhaps words in brackets elsewhere.
    """
    if len(cells.columns) < 2 or len(cells.lines) < 3:
        return False
    found = False
    for column in cells.columns:
        unit, *below = map(str.strip, column[:HEAD_ROWS].to_pylist())
        values = [text for text in below if text.lower() not in ABSENT]
        if values and all(map(is_value, values)) and re.match(r"\D*$|[^\d\s]*[a-z/^][23]$", unit):
            found |= unit.lower() not in ABSENT
        elif not re.fullmatch(r"-*|[(\[]\D*[)\]]", unit):
            return False
    return found


def _set_footer_aside(batches: Iterator[Cells]) -> Iterator[Cells]:
    if (last := next(batches, None)) is None:
        return
    held = None
    for cells in batches:
        if held:
            yield last
            last = held
        held = cells
    # The file's last batch may begin anywhere, in its footer too.
    last = join_cells([last, held]) if held else last
    last = last.without(range(_find_notes(last), len(last.lines)), "is a note below the table")
    end = len(last.lines) - 1
    yield last.without([end], "is a total of the rows above") if end > 0 and _is_total(last, end) else last


def _find_notes(cells: Cells) -> int:
    """Return the row at which the notes below the table start, or the number of rows if there are none.

    A spreadsheet pads such a note to a whole row. It follows a blank row, and has only its first cell filled.
    """
    lines, misfits = cells.lines.to_numpy(), {misfit.line for misfit in cells.misfits}
    start = len(lines)
    for at in range(len(lines) - 1, max(0, len(lines) - FOOTER_ROWS - 1), -1):
        if not cells.columns[1:] or any(column[at].as_py() for column in cells.columns[1:]):
            break
        next_line = lines[at - 1] + 1 + sum(column[at - 1].as_py().count("\n") for column in cells.columns)
        if not misfits.issuperset(range(next_line, lines[at])):
            start = at
    return start


def _is_total(cells: Cells, at: int) -> bool:
    """Return whether this row is a total of those above it.

    It must start with a word such as "total", go on with numbers only, and have a gap in a column that the
    rows above all fill.
    """
    label, *others = (column[at].as_py().strip() for column in cells.columns)
    return (
        label.lower().removesuffix(":") in ("total", "totals", "grand total", "sum", "合計")
        and all(re.fullmatch(r"[-+\d.,]*", text) for text in others)
        and any(
            not text and "" not in column[max(0, at - COMPARED_ROWS) : at].to_pylist()
            for text, column in zip(others, cells.columns[1:], strict=True)
        )
    )

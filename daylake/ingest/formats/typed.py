"""Any table in a file, as batches of rows with the declared types and the rows that do not fit them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from daylake.ingest.contract import Batch
from daylake.ingest.formats.cells import Cells, read_cells
from daylake.ingest.formats.headers import to_snake_case
from daylake.ingest.formats.layout import Layout
from daylake.ingest.formats.numbers import Clues
from daylake.ingest.formats.tidying import tidy
from daylake.ingest.formats.values import Spelling, arrow_type, convert_columns, explain_bad_cells
from daylake.ingest.rejects import Reject

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def name_columns(header: Sequence[str], width: int) -> list[str]:
    """A blank or repeated heading gets its position, so that no column is lost."""
    names: dict[str, str] = {}
    for position, heading in enumerate([*header, *[""] * width][:width], 1):
        name = " ".join(heading.split()) or f"column_{position}"
        while name.lower() in names:
            name += f"_{position}"
        names[name.lower()] = name
    return list(names.values())


def read_folders(name: str) -> dict[str, str]:
    """The columns that a file's Hive-style folders, such as `country=JP/`, give its rows."""
    pairs = (part.partition("=") for part in name.split("/")[:-1])
    return {
        unquote(key): "" if value == NO_VALUE else unquote(value)
        for key, mark, value in pairs
        if key and mark
    }


def name_folders(folders: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Return the folders' values under snake-case names, without those that the file has as columns."""
    found = {to_snake_case(key): value for key, value in folders.items()}
    return {key: value for key, value in found.items() if key not in map(to_snake_case, names)}


def read_typed(
    path: Path,
    layout: Layout,
    names: Sequence[str],
    types: Mapping[str, str],
    more: Mapping[str, str],
    ends_table: bool = True,
) -> Iterator[Batch]:
    """`types` is by the names given. `more` has further columns, each with one value.

    Only a file that `ends_table` can have a footer: a piece from the middle of one cannot.
    """
    for cells in tidy(read_cells(path, layout), layout, ends_table):
        columns = [*cells.columns, *(pa.repeat(value, len(cells.lines)) for value in more.values())]
        yield type_cells(
            replace(cells, columns=columns), [*names, *more], types, layout.spelling, Clues(layout.delimiter)
        )


def type_cells(
    cells: Cells, names: Sequence[str], types: Mapping[str, str], spelling: Spelling, clues: Clues
) -> Batch:
    texts = dict(zip(names, cells.columns, strict=True))
    converted = convert_columns(texts, types, spelling, clues)
    reasons = explain_bad_cells(texts, converted, types, spelling.personal)
    rejects = [Reject(misfit.line, misfit.reason) for misfit in cells.misfits]
    rejects += [Reject(cells.lines[at].as_py(), reason) for at, reason in reasons.items()]
    rows = pa.record_batch([found.values for found in converted.values()], names=list(names))
    if not reasons:
        return Batch(rows, cells.lines, rejects, cells.last_line)
    valid = np.ones(len(rows), bool)
    valid[list(reasons)] = False
    return Batch(rows.filter(pa.array(valid)), cells.lines.filter(pa.array(valid)), rejects, cells.last_line)


def type_table(rows: pa.Table, declared: Mapping[str, str], spelling: Spelling, first_line: int = 1) -> Batch:
    """Rows that came with types of their own. Declared types are applied by way of text, as in any file."""
    names = name_columns([*map(to_snake_case, rows.column_names)], rows.num_columns)
    columns, types = [column.combine_chunks() for column in rows.columns], {}
    for at, name in enumerate(names):
        if name in declared and columns[at].type != arrow_type(declared[name]):
            columns[at], types[name] = columns[at].cast(pa.string()), declared[name]
    cells = Cells(columns, pa.array(np.arange(first_line, first_line + len(rows))), [])
    return type_cells(cells, names, types, spelling, Clues(","))

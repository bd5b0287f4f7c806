"""Any table in a file, as batches of rows with the declared types and the rows that do not fit them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from daylake.ingest.formats.casts import drop_blanks
from daylake.ingest.formats.cells import Cells
from daylake.ingest.formats.contract import Batch, Reject
from daylake.ingest.formats.headers import list_shortened, name_headings, to_snake_case
from daylake.ingest.formats.layout import Layout
from daylake.ingest.formats.sheets import Sheet
from daylake.ingest.formats.tidying import is_blank, tidy
from daylake.ingest.formats.values import Columns, Converter, explain_bad_cells
from daylake.tables.types import is_nested

NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def read_folders(name: str) -> dict[str, str]:
    """Return the columns that a file's Hive-style folders, such as `country=JP/`, give its rows."""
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


def read_delimited(
    path: Path, layout: Layout, types: Mapping[str, str], folders: Mapping[str, str], ends_table: bool = True
) -> Iterator[Batch]:
    """Yield the file's rows under snake-case names, with a column for each of its Hive-style `folders`."""
    wanted = name_headings(layout.header, {*types, *layout.spelling.personal})
    names = layout.name_columns(wanted)
    # A separator at the end of each line is no column.
    named = len(layout.header) if layout.header[-1].strip() else len(layout.header) - 1
    shortened = list_shortened(layout.header, names)
    for batch in read_typed(path, layout, names, types, name_folders(folders, names), ends_table):
        spare = [name for name in names[named:] if is_blank(batch.rows[name])]
        yield replace(batch, rows=batch.rows.drop_columns(spare), shortened=shortened)


def read_typed(
    path: Path,
    layout: Layout,
    names: Sequence[str],
    types: Mapping[str, str],
    more: Mapping[str, str],
    ends_table: bool = True,
) -> Iterator[Batch]:
    """Yield the file's rows under these `names`, with null for each empty cell.

    `more` has further columns, each with one value.
    Only a file that `ends_table` can have a footer: a piece from the middle of one cannot.
    """

    def name_cells(columns: Sequence[pa.Array]) -> Columns:
        given = {name: pa.repeat(value, len(columns[0])) for name, value in more.items()}
        return dict(zip(names, columns, strict=True)) | given

    sheet = Sheet(path, layout, lambda blocks: tidy(blocks, layout, ends_table))
    converter = sheet.make_converter(name_cells, types)
    for cells in sheet:
        texts = {name: drop_blanks(column) for name, column in name_cells(cells.columns).items()}
        yield convert_cells(cells, texts, converter)


def convert_cells(cells: Cells, texts: Columns, converter: Converter) -> Batch:
    """Return one batch of a file with its declared types, and reject the rows that do not fit them."""
    converted = converter.convert(texts)
    for name, kind in converter.types.items():
        if name in texts and is_nested(kind):
            # The Glue job has no nested types, and no DuckDB.
            from daylake.ingest.formats.json_values import convert_nested

            converted[name] = convert_nested(texts[name], kind, converter.spelling)
    reasons = explain_bad_cells(texts, converted, converter.types, converter.spelling.personal)
    rejects = [Reject(misfit.line, misfit.reason) for misfit in cells.misfits]
    rejects += [Reject(cells.lines[at].as_py(), reason) for at, reason in reasons.items()]
    rows, lines = pa.record_batch({name: found.values for name, found in converted.items()}), cells.lines
    if reasons:
        valid = np.ones(len(rows), bool)
        valid[list(reasons)] = False
        rows, lines = rows.filter(pa.array(valid)), lines.filter(pa.array(valid))
    return Batch(rows, lines, rejects, cells.last_line, dict(converter.readings))

"""A delimited file or a workbook of a user's own source, as batches of typed rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from daylake.ingest.formats.contract import Batch
from daylake.ingest.formats.headers import list_shortened, name_headings
from daylake.ingest.formats.layout import Layout
from daylake.ingest.formats.tidying import is_blank
from daylake.ingest.formats.typed import name_folders, read_typed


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

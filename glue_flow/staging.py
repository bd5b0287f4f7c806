"""Converting one input file, or one piece of it, into the output's staging folder."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pyarrow.parquet

from daylake.ingest import (
    UNREADABLE,
    Parsed,
    Piece,
    SourceFile,
    Spelling,
    copy_piece,
    find_layout,
    join_pieces,
    read_folders,
    tabulate_rejects,
)
from daylake.storage import is_remote
from glue_flow.columns import Declaration
from glue_flow.csv_file import Converted, convert
from glue_flow.output import Entry, Output
from glue_flow.partitions import MAX_PARTITIONS, Part
from glue_flow.request import Request

Outcome = Entry | str
"""An entry whose files are staged, or why the file was refused."""


@dataclass(frozen=True)
class CsvStager:
    request: Request
    declaration: Declaration

    @property
    def spelling(self) -> Spelling:
        return self.request.spelling

    def read(self, file: SourceFile) -> Outcome:
        request, folders = self.request, read_folders(file.name)
        with file.borrow() as path, _open_scratch(request) as scratch:
            try:
                layout = find_layout(path, request.spelling)
                converted = (
                    convert(path, layout, folders, self.declaration, scratch) if layout else Converted()
                )
            except UNREADABLE as error:
                return str(error)
            _stage(request, [part.path for part in converted.parts])
        return _make_entry(request, file.name, converted, converted.declared)

    def read_piece(self, file: SourceFile, piece: Piece) -> Converted | None:
        with _open_scratch(self.request) as scratch:
            path, folders = scratch / "piece", read_folders(file.name)
            try:
                with file.open() as stream:
                    layout = copy_piece(stream, piece, path)
                converted = convert(path, layout, folders, self.declaration, scratch, piece.is_last)
            except UNREADABLE:
                return None
            _stage(self.request, [part.path for part in converted.parts])
        return converted

    def join(self, file: SourceFile, pieces: Sequence[Converted | None]) -> Entry | None:
        """None also if the whole file might have other columns, or too many partitions."""
        if (whole := join_pieces(pieces, lambda part, _: part)) is None or pieces[0] is None:
            return None
        widths, folders = {part.width for part in whole.parts}, {part.folder for part in whole.parts}
        if len(widths) != 1 or len(folders) > MAX_PARTITIONS:
            return None
        return _make_entry(self.request, file.name, whole, pieces[0].declared)


def _make_entry(request: Request, name: str, converted: Parsed[Part], declared: list[str]) -> Entry:
    """Stage the rejected rows of a file whose parts are staged, and describe both."""
    rejects_file = None
    if converted.rejects:
        rejects_file = f"{uuid4().hex}.parquet"
        with _open_scratch(request) as scratch:
            pyarrow.parquet.write_table(tabulate_rejects(name, converted.rejects), scratch / rejects_file)
            _stage(request, [scratch / rejects_file])
    files = [part.folder + part.path.name for part in converted.parts]
    return Entry("", "", files, converted.rows, len(converted.rejects), rejects_file, columns=declared)


@contextmanager
def _open_scratch(request: Request) -> Iterator[Path]:
    """On the output's disk, if it has one, so that staging a file only renames it."""
    output = Output(request.output)
    near = None if is_remote(request.output) else Path(output.folder.url, output.staging)
    if near:
        near.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=near) as scratch:
        yield Path(scratch)


def _stage(request: Request, files: Iterable[Path]) -> None:
    output = Output(request.output)
    for file in files:
        output.folder.take(file, f"{output.staging}/{file.name}")

"""Parsing one of a user's own files, or one piece of it, here or on an executor."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from daylake.engines.frames import to_arrow
from daylake.engines.tasks import OpenTask, Task
from daylake.errors import BadFileError
from daylake.ingest.contract import Batch
from daylake.ingest.declarations import FileSource
from daylake.ingest.formats.delimited import read_delimited
from daylake.ingest.formats.json_files import is_json, read_json
from daylake.ingest.formats.layout import find_layout
from daylake.ingest.formats.parquet_files import read_parquet_file
from daylake.ingest.formats.pieces import Piece, copy_piece
from daylake.ingest.formats.records import type_table
from daylake.ingest.formats.streams import PARQUET, read_start
from daylake.ingest.formats.typed import read_folders
from daylake.ingest.formats.values import Spelling
from daylake.ingest.listing import SourceFile
from daylake.ingest.own_rows import Part, add_batch
from daylake.ingest.rejects import require_mostly_valid
from daylake.ingest.splitting import UNREADABLE, Parsed, join_pieces

Outcome = Parsed[Part] | str
"""A file's rows, or why it was refused."""


@dataclass(frozen=True)
class FileParser:
    source: FileSource
    spelling: Spelling
    open_task: OpenTask

    def read(self, file: SourceFile) -> Outcome:
        try:
            with self.open_task() as task:
                return self._write(task, file, self._parse(file), Parsed[Part]())
        except (BadFileError, OSError) as error:
            return str(error)

    def read_piece(self, file: SourceFile, piece: Piece) -> Parsed[Part] | None:
        with suppress(*UNREADABLE), self.open_task() as task, file.open() as stream:
            layout = copy_piece(stream, piece, path := task.scratch / "piece")
            batches = read_delimited(path, layout, self.source.types, read_folders(file.name), piece.is_last)
            return self._write(task, file, batches, Parsed[Part](layout.header_end, layout.header_end))
        return None

    def join(self, file: SourceFile, pieces: Sequence[Parsed[Part] | None]) -> Outcome | None:
        return join_pieces(pieces, lambda part, shift: part._replace(shift=shift))

    def _write(
        self, task: Task, file: SourceFile, batches: Iterable[Batch], parsed: Parsed[Part]
    ) -> Parsed[Part]:
        for batch in batches:
            add_batch(parsed, task, self.source, file.name, batch)
            parsed.give_up_if_bad()
        require_mostly_valid(parsed.rejects, parsed.rows)
        return parsed

    def _parse(self, file: SourceFile) -> Iterator[Batch]:
        source, path = self.source, file.path
        if source.parse:
            try:
                table = to_arrow(source.parse(path), ())
            except Exception as error:
                text = "its text may quote a personal value, and is left out" if source.personal else error
                raise BadFileError(f"parse failed on it: {type(error).__name__}: {text}") from None
            if len(table):
                yield type_table(table, source.types, self.spelling)
        elif read_start(path).startswith(PARQUET):
            yield from read_parquet_file(path, source.types, self.spelling, read_folders(file.name))
        elif is_json(path, self.spelling):
            yield from read_json(path, source.types, self.spelling, read_folders(file.name))
        elif layout := find_layout(path, self.spelling):
            yield from read_delimited(path, layout, source.types, read_folders(file.name))

"""Parsing one of a user's own files, or one piece of it, here or on an executor."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa

from daylake.engines.frames import to_arrow
from daylake.engines.tasks import OpenTask, Task
from daylake.errors import BadFileError
from daylake.ingest.contract import Batch
from daylake.ingest.declarations import FileSource
from daylake.ingest.formats.headers import to_snake_case
from daylake.ingest.formats.layout import Layout, find_layout
from daylake.ingest.formats.pieces import Piece, copy_piece
from daylake.ingest.formats.streams import PARQUET, read_parquet, read_start
from daylake.ingest.formats.tidying import is_blank
from daylake.ingest.formats.typed import name_columns, read_folders, read_typed
from daylake.ingest.formats.values import Spelling
from daylake.ingest.listing import SourceFile
from daylake.ingest.own_rows import Part, add_batch, type_table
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
            batches = self._parse_text(file, path, layout, piece.is_last)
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
                yield type_table(table, source, self.spelling)
        elif read_start(path).startswith(PARQUET):
            table = read_parquet(path)
            for name, value in _read_folders(file, table.column_names).items():
                table = table.append_column(name, pa.repeat(value, len(table)))
            yield type_table(table, source, self.spelling)
        elif layout := find_layout(path, self.spelling):
            yield from self._parse_text(file, path, layout, ends_table=True)

    def _parse_text(self, file: SourceFile, path: Path, layout: Layout, ends_table: bool) -> Iterator[Batch]:
        names = name_columns([*map(to_snake_case, layout.header)], layout.width)
        # A separator at the end of each line is no column.
        named = len(layout.header) if layout.header[-1].strip() else len(layout.header) - 1
        spare = names[named:]
        for typed in read_typed(
            path, layout, names, self.source.types, _read_folders(file, names), ends_table
        ):
            yield replace(typed, rows=typed.rows.drop_columns([n for n in spare if is_blank(typed.rows[n])]))


def _read_folders(file: SourceFile, names: list[str]) -> dict[str, str]:
    found = {to_snake_case(key): value for key, value in read_folders(file.name).items()}
    return {key: value for key, value in found.items() if key not in map(to_snake_case, names)}

"""The parser of a user's own files, and the checks that every row of a user's source goes through."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.ingest.declarations import FileSource, OwnSource
from daylake.ingest.formats.contract import Batch, Input, Reject
from daylake.ingest.formats.json_files import is_json, read_json
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.records import gather_records, read_parquet_file, type_table
from daylake.ingest.formats.streams import PARQUET, read_start
from daylake.ingest.formats.typed import read_delimited, read_folders
from daylake.ingest.redaction import describe_failure


@dataclass(frozen=True)
class FileParser:
    """Reads a file in whichever format it has."""

    source: FileSource
    spelling: Spelling
    prefix: str
    """The start of each file's name that lies outside the source, and so gives no columns."""

    def __call__(self, given: Input) -> Iterator[Batch]:
        for batch in self._read(given):
            yield judge_rows(batch, self.source, self.spelling)

    def _read(self, given: Input) -> Iterator[Batch]:
        path, types, spelling = given.path, self.source.types, self.spelling
        folders = read_folders(given.name.removeprefix(self.prefix))
        if self.source.parse:
            yield from self._call_parse(given)
        elif given.layout:
            yield from read_delimited(path, given.layout, types, folders, given.ends_table)
        elif read_start(path).startswith(PARQUET):
            yield from read_parquet_file(path, types, spelling, folders)
        elif is_json(path, spelling):
            yield from read_json(path, types, spelling, folders)
        elif layout := spelling.find_layout(path):
            yield from read_delimited(path, layout, types, folders)

    def _call_parse(self, given: Input) -> Iterator[Batch]:
        parse, line = self.source.parse, 1
        assert parse
        try:
            for rows in gather_records([parse(given.path)]):
                yield type_table(rows, self.source.types, self.spelling, line)
                line += len(rows)
        except BadFileError:
            raise
        except Exception as error:
            cause = describe_failure(error, parse, bool(self.source.personal))
            raise BadFileError(f"parse failed on it: {cause}") from None


def judge_rows(batch: Batch, source: OwnSource, spelling: Spelling) -> Batch:
    """Reject the rows that lack a day or a key, and give the column that orders versions a type."""
    names = batch.rows.column_names
    if absent := [name for name in (source.day, *source.key, *source.orders) if name and name not in names]:
        # In a file with no header, the names are the values of its first row.
        among = f" among {', '.join(names[:12])}" if set(source.personal) <= set(names) else ""
        raise BadFileError(f"it has no column {absent[0]}{among}")
    for name in source.orders:
        if name not in source.types and pa.types.is_string((texts := batch.rows[name]).type):
            # As text, 9 would come after 10.
            is_whole = pc.match_substring_regex(texts, r"^\s*-?\d+\s*$")
            if len(texts) == texts.null_count:
                rows = batch.rows.set_column(names.index(name), name, pa.nulls(len(texts)))
                batch = replace(batch, rows=rows)
            else:
                kind = "bigint" if is_whole.true_count > is_whole.false_count else "day"
                batch = apply_types(batch, {name: kind}, spelling)
    for name in filter(None, [source.day, *source.key]):
        values = batch.rows[name]
        empty = pc.equal(values, "").fill_null(True) if pa.types.is_string(values.type) else values.is_null()
        if empty.true_count:
            rejects = [Reject(line, f"has no {name}") for line in batch.lines.filter(empty).to_pylist()]
            rows, lines = batch.rows.filter(kept := pc.invert(empty)), batch.lines.filter(kept)
            batch = replace(batch, rows=rows, lines=lines, rejects=[*batch.rejects, *rejects])
    return batch


def apply_types(batch: Batch, types: dict[str, str], spelling: Spelling) -> Batch:
    """Give columns of a parsed batch these types, and reject the rows that do not fit them."""
    # A tab says nothing of the decimal mark, so what is ambiguous is refused.
    typed = type_table(pa.Table.from_batches([batch.rows]), types, spelling, first_line=0, delimiter="\t")
    rejects = [Reject(batch.lines[at].as_py(), reason) for at, reason in typed.rejects]
    rows = typed.rows.rename_columns(batch.rows.column_names)
    return replace(batch, rows=rows, lines=batch.lines.take(typed.lines), rejects=[*batch.rejects, *rejects])

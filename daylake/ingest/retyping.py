"""Applying a later declaration to landed rows, whose file or reply may be gone."""

from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from daylake.engines.duckdb import DuckDBEngine
from daylake.engines.tasks import Task
from daylake.errors import BadFileError
from daylake.ingest.declarations import FILE, LINE, FileSource, OwnSource
from daylake.ingest.formats.casts import drop_blanks
from daylake.ingest.formats.contract import Batch
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.parsers import apply_types, judge_rows
from daylake.ingest.parts import Parsed, write_parts


def retype_files(
    task: Task, engine: DuckDBEngine, rows: str, source: OwnSource, spelling: Spelling, has_blanks: bool
) -> dict[str, Parsed]:
    """Parse the query's rows again, each file's together, so that it has one reading of its numbers.

    `has_blanks` is for rows of format 2, which stored an empty cell as empty text.
    """
    batches = engine.connection.sql(f"from ({rows}) order by {FILE}").to_arrow_reader()
    runs = (batch.filter(pc.equal(batch[FILE], name)) for batch in batches for name in batch[FILE].unique())
    found = {}
    for name, same in groupby(runs, lambda run: run[FILE][0].as_py()):
        stored = pa.concat_batches(list(same))
        is_text = isinstance(source, FileSource) and not source.parse and not name.endswith(".parquet")
        values = stored.drop_columns([FILE, LINE])
        batch = Batch(_drop_blanks(values) if has_blanks and is_text else values, stored[LINE])
        found[name] = parsed = Parsed()
        try:
            parsed.add(
                batch := judge_rows(apply_types(batch, dict(source.types), spelling), source, spelling)
            )
            parsed.require_mostly_valid()
        except BadFileError as error:
            raise BadFileError(f"as for {name}, {error}") from None
        parsed.parts += write_parts(task, [(name, batch)])
    return found


def _drop_blanks(rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = [drop_blanks(one) if pa.types.is_string(one.type) else one for one in rows.columns]
    return pa.record_batch(columns, names=rows.column_names)

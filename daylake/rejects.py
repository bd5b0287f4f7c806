"""Keeping a pipeline's table of rejected rows in step with its source files."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from daylake.draft import open_draft
from daylake.engines.embedded import Embedded
from daylake.store import Store
from daylake.tables import Table

SCHEMA = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string()})


def make_rejects(file: str, lines: Sequence[int], reasons: Sequence[str]) -> pa.Table:
    return pa.table([pa.repeat(file, len(lines)), lines, reasons], schema=SCHEMA)


def replace_rejects(store: Store, engine: Embedded, table: Table, files: Collection[str], query: str) -> None:
    """Put the query's rows in place of those of `files`.

    Call it before committing the landed rows: after a crash between the two, both are done again.
    """
    with open_draft(store, table) as draft:
        engine.bind("earlier_rejects", draft.base.rows())
        engine.connection.register("replaced", pa.table({"file": pa.array(files, pa.string())}))
        kept = "select * from earlier_rejects anti join replaced using (file)"
        draft.stage(engine, f"{kept} union all by name ({query})", None)
        draft.publish()

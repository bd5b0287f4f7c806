"""Keeping a pipeline's table of rejected rows in step with its source files."""

from collections.abc import Sequence

import pyarrow as pa

from daylake.draft import open_draft
from daylake.engines.embedded import Embedded
from daylake.store import Store
from daylake.tables import Table

SCHEMA = pa.schema({"file": pa.string(), "line": pa.int64(), "reason": pa.string()})


def make_rejects(file: str, lines: Sequence[int], reasons: Sequence[str]) -> pa.Table:
    return pa.table([pa.repeat(file, len(lines)), lines, reasons], schema=SCHEMA)


def replace_rejects(store: Store, engine: Embedded, table: Table, keep: str, added: str) -> None:
    """Keep the rows that meet the condition `keep`, and add the rows of the query `added`.

    Call it before committing the landed rows: after a crash between the two, both are done again.
    """
    with open_draft(store, table) as draft:
        engine.bind("old", draft.base.rows())
        draft.stage(engine, f"select * from old where {keep} union all by name ({added})", None)
        draft.publish()

"""Rows of one file that give a ticker's day different prices: a live quote, a slip, or intraday bars."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake import BadFileError
from daylake.ingest import Reject
from stock_pipeline.columns import NUMBERS

KEY = ["ticker", "date"]


def settle_repeats(rows: pa.Table) -> tuple[pa.Table, list[Reject]]:
    """Return the rows that stay, and the rejects. Exact repeats stay, to be counted as duplicates."""
    if not has_repeats(rows):
        return rows, []
    versions = rows.group_by([*KEY, *NUMBERS], use_threads=False).aggregate([])
    counts = versions.group_by(KEY, use_threads=False).aggregate([([], "count_all")])
    torn = counts.filter(pc.greater(counts["count_all"], 1)).select(KEY)
    if not len(torn):
        return rows, []
    repeats = rows.join(torn, KEY, join_type="left semi", use_threads=False).sort_by("line")
    if len(repeats) * 2 > len(rows) and (len(repeats) > 2 or pc.all(repeats["timed"]).as_py()):
        ticker, day = (repeats[name][0].as_py() for name in KEY)
        raise BadFileError(
            f"it has several rows for {ticker} on {day}: these look like intraday bars, not daily prices"
        )
    groups: dict[object, list[dict[str, Any]]] = {}
    for row in repeats.to_pylist():
        groups.setdefault((row["ticker"], row["date"]), []).append(row)
    edges, latest = pc.min_max(rows["line"]).as_py().values(), pc.max(rows["date"]).as_py()
    kept, rejects = [], []
    for group in groups.values():
        if stray := _find_live_quote(group, [*edges] if group[0]["date"] == latest and len(rows) > 2 else []):
            kept += [row for row in group if row is not stray]
            rejects.append(Reject(stray["line"], f"is a live quote beside the daily row of {stray['date']}"))
        else:
            rejects += [
                Reject(row["line"], f"the file gives {row['ticker']} different prices on {row['date']}")
                for row in group
            ]
    others = rows.join(torn, KEY, join_type="left anti", use_threads=False)
    return pa.concat_tables([others, pa.Table.from_pylist(kept, others.schema)]), rejects


def has_repeats(rows: pa.Table) -> bool:
    """Tell whether any ticker has two rows for one day."""
    tickers = rows["ticker"].dictionary_encode().combine_chunks().indices.to_numpy().astype(np.int64)
    keys = np.sort(tickers * 2**32 + rows["date"].cast(pa.int32()).to_numpy())
    return bool((keys[1:] == keys[:-1]).any())


def _find_live_quote(group: Sequence[dict[str, Any]], edges: Sequence[int]) -> dict[str, Any] | None:
    """Return the live quote among a day's two rows, if one can be told.

    It is the row with a time of day, or else the one that was added at the newest end of the file.
    """
    if len(group) != 2:
        return None
    for found in ([row for row in group if row["timed"]], [row for row in group if row["line"] in edges]):
        if len(found) == 1:
            return found[0]
    return None

"""Parsing new lines on the pool, into Parquet files by day. The host gets counts, and no accepted line."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake.engines import Pool, Task
from ikyu_etl.erasure_list import read_erased
from ikyu_etl.landed import LANDED_EVENTS
from ikyu_etl.logs import briefs, events
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.inspection import Found, record_scans
from ikyu_etl.logs.ranges import LineRange, Noticed, parse_ranges

log = logging.getLogger("daylake.ikyu")


class Tally(NamedTuple):
    """One log's events of one day, within one batch."""

    log: str
    day: str
    rows: int
    ids: int
    """How many of them have an event id."""
    span: tuple[int, int]
    """Their first and last time, in microseconds."""
    clocks: set[str]


@dataclass
class Loaded:
    """What parsing some ranges of lines has given."""

    files: list[tuple[date, str, int]] = field(default_factory=list)
    """Each file's day, path and number of rows."""
    tallies: list[Tally] = field(default_factory=list)
    rejects: list[pa.Table] = field(default_factory=list)
    exposed: list[str] = field(default_factory=list)
    scanned: list[Found] = field(default_factory=list)
    """The files that had not been scanned before."""
    refused: list[tuple[str, str]] = field(default_factory=list)


def load(pool: Pool, brief: briefs.Brief, ranges: Sequence[tuple[Found, LineRange]]) -> Loaded:
    """Parse the ranges, each of which comes with its file."""
    pieces = [(one, piece) for one, whole in ranges for piece in whole.cut(one.positions, briefs.TASK_BYTES)]
    groups = briefs.share_out(pieces, lambda pair: pair[1].end - pair[1].position.offset)
    loaded = Loaded()
    for part in pool.map(partial(_load, brief), groups):
        for name, items in vars(part).items():
            vars(loaded)[name] += items
    return loaded


def _load(brief: briefs.Brief, task: Task, pieces: Sequence[tuple[Found, LineRange]]) -> Loaded:
    masker, loaded, noticed = brief.open_masker(), Loaded(), Noticed()
    masker.erased = read_erased(task.store)
    for parsed in parse_ranges([piece for _, piece in pieces], events.Rules(masker, brief.options), noticed):
        loaded.rejects.append(parsed.rejects)
        loaded.exposed += parsed.exposed
        _write(task, parsed.events, loaded)
        log.info("ikyu: reading %s", pieces[0][0].name)
    scans = [(one, None, noticed.scans[one.name]) for one, _ in pieces if one.name in noticed.scans]
    loaded.scanned, loaded.refused = (
        record_scans(scans, ChecksumFiles(task.store)),
        [*noticed.refused.items()],
    )
    return loaded


def _write(task: Task, events: pa.Table, loaded: Loaded) -> None:
    # Sorting by day brings each day's rows together, and the rejected ones, which have none, to the end.
    order = pc.sort_indices(events["day"])[: len(events) - events["day"].null_count]
    events, start = events.combine_chunks().take(order), 0
    for found in events["day"].value_counts().to_pylist():
        day, rows, path = found["values"], events[start : start + found["counts"]], task.name_file()
        coded = [column.name for column in rows.schema if pa.types.is_dictionary(column.type)]
        pyarrow.parquet.write_table(
            pa.table({name: _drop_unused(rows[name].chunk(0)) for name in LANDED_EVENTS.column_names}),
            path,
            compression="zstd" if task.outbox else "snappy",
            use_dictionary=[*coded, "day", "status"],
            write_statistics=["day", "time"],
            store_schema=False,
        )
        loaded.files.append((day, task.keep(path), len(rows)))
        loaded.tallies += _tally(str(day), rows)
        start += len(rows)


def _tally(day: str, rows: pa.Table) -> list[Tally]:
    rows = rows.append_column("micros", rows["time"].cast(pa.int64()))
    figures = [("day", "count"), ("event_key", "count"), ("micros", "min_max"), ("is_zoned", "min_max")]
    return [
        Tally(
            row["log"],
            day,
            row["day_count"],
            row["event_key_count"],
            (row["micros_min_max"]["min"], row["micros_min_max"]["max"]),
            {"zoned" if is_zoned else "local" for is_zoned in row["is_zoned_min_max"].values()},
        )
        for row in rows.group_by("log", use_threads=False).aggregate(figures).to_pylist()
    ]


def _drop_unused(values: pa.Array) -> pa.Array:
    """A file gets its whole dictionary. Erasing would miss a key there that none of the file's rows has."""
    if not pa.types.is_dictionary(values.type):
        return values
    used = values.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, values.dictionary.take(used.dictionary), safe=False)

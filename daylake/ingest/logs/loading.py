"""Handing new lines to the driver, and writing their events into Parquet files by day."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.ingest.driver import Driver, Outcome
from daylake.ingest.formats.contract import Batch
from daylake.ingest.logs import briefs
from daylake.ingest.logs.checksums import ChecksumFiles
from daylake.ingest.logs.inspection import record_scans
from daylake.ingest.logs.ranges import LineRange, LogParser
from daylake.ingest.logs.rules import LogRules
from daylake.ingest.parts import Part

T = TypeVar("T")
log = logging.getLogger("daylake.logs")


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


def load(pool: Pool, brief: briefs.Brief, ranges: Iterable[LineRange]) -> list[tuple[LineRange, Outcome]]:
    """Parse the ranges, and return what each piece gave. A part's folder is the day of its events."""
    parser, write = LogParser(brief), partial(_write, brief.rules)
    driver = Driver(parser, None, briefs.TASK_BYTES, parser.parse_together, write, held_bytes=0)
    stretches = [(one.found.change.file, piece) for one in ranges for piece in one.cut(briefs.TASK_BYTES)]
    outcomes = driver.append(pool, stretches)
    return [(stretch.context, outcome) for (_, stretch), outcome in zip(stretches, outcomes, strict=True)]


def list_facts(parts: Iterable[Part], kind: type[T]) -> list[T]:
    """Return the writer's facts of one kind."""
    return [fact for part in parts for fact in part.facts if isinstance(fact, kind)]


def _write(rules: LogRules, task: Task, batches: Sequence[tuple[str, Batch]]) -> list[Part]:
    """Write the events into a file for each day. A first part, with no file, has the other facts."""
    facts = [fact for _, batch in batches for fact in batch.facts]
    scans = [(fact[0], None, fact[1]) for fact in facts if not isinstance(fact, str)]
    exposed = [fact for fact in facts if isinstance(fact, str)]
    parts = [Part("", pa.schema([]), 0, facts=[*exposed, *record_scans(scans, ChecksumFiles(task.store))])]
    if found := [pa.table(batch.rows) for _, batch in batches if len(batch.rows)]:
        log.info("%s: reading %s", rules.table.schema, batches[0][0])
        events, start = pa.concat_tables(found).combine_chunks(), 0
        days = pc.value_counts(events["day"]).to_pylist()
        events = events.take(pc.sort_indices(events["day"])) if len(days) > 1 else events
        for day, rows in sorted((one["values"], one["counts"]) for one in days):
            parts.append(_write_day(rules, task, str(day), events[start : start + rows]))
            start += rows
    return parts


def _write_day(rules: LogRules, task: Task, day: str, rows: pa.Table) -> Part:
    coded = [column.name for column in rows.schema if pa.types.is_dictionary(column.type)]
    pyarrow.parquet.write_table(
        pa.table({name: _drop_unused(rows[name].chunk(0)) for name in rules.table.column_names}),
        path := task.name_file(),
        compression="zstd" if task.outbox else "snappy",
        use_dictionary=[*coded, "day"],
        write_statistics=["day", "time"],
        store_schema=False,
    )
    tallies = _tally(day, rows, rules.event_id)
    return Part(task.keep(path), pa.schema([]), len(rows), folder=day, facts=tallies)


def _tally(day: str, rows: pa.Table, event_id: str) -> list[Tally]:
    rows = rows.append_column("micros", rows["time"].cast(pa.int64()))
    figures = [("day", "count"), (event_id, "count"), ("micros", "min_max"), ("is_zoned", "min_max")]
    return [
        Tally(
            row["log"],
            day,
            row["day_count"],
            row[f"{event_id}_count"],
            (row["micros_min_max"]["min"], row["micros_min_max"]["max"]),
            {"zoned" if is_zoned else "local" for is_zoned in row["is_zoned_min_max"].values()},
        )
        for row in rows.group_by("log", use_threads=False).aggregate(figures).to_pylist()
    ]


def _drop_unused(values: pa.Array) -> pa.Array:
    """Return the column without the entries of its dictionary that no row uses.

    A file is written with the whole dictionary. Erasing would miss a key there that none of the file's rows
    has.
    """
    if not pa.types.is_dictionary(values.type):
        return values
    used = values.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, values.dictionary.take(used.dictionary), safe=False)

"""Handing new lines to the driver, and writing their events into Parquet files by day."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake.engines import Pool, Task
from daylake.ingest import Batch, Driver, Part
from ikyu_etl.landed import LANDED_EVENTS
from ikyu_etl.logs import briefs
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.events import Exposed
from ikyu_etl.logs.inspection import record_scans
from ikyu_etl.logs.ranges import LineRange, LogParser

T = TypeVar("T")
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

    parts: list[Part] = field(default_factory=list)
    """Each has the events of one day, which is its folder."""
    rejects: list[pa.Table] = field(default_factory=list)
    again_at: dict[str, float] = field(default_factory=dict)
    """By file, the time of its first line from the future."""
    refused: dict[str, str] = field(default_factory=dict)

    @property
    def files(self) -> list[tuple[date, str, int]]:
        """Each file of events, as its day, path and number of rows."""
        return [(date.fromisoformat(part.folder), part.path, part.rows) for part in self.parts if part.rows]

    def list_facts(self, kind: type[T]) -> list[T]:
        """Return the writer's facts of one kind."""
        return [fact for part in self.parts for fact in part.facts if isinstance(fact, kind)]


def load(pool: Pool, brief: briefs.Brief, ranges: Iterable[LineRange]) -> Loaded:
    """Run the logs' parser and writer over the ranges."""
    parser, loaded = LogParser(brief), Loaded()
    driver = Driver(parser, None, briefs.TASK_BYTES, parser.parse_together, _write, held_bytes=0)
    stretches = [(one.found.change.file, piece) for one in ranges for piece in one.cut(briefs.TASK_BYTES)]
    for (file, stretch), outcome in zip(stretches, driver.append(pool, stretches), strict=True):
        if isinstance(outcome, str):
            loaded.refused[file.name] = outcome
            continue
        loaded.parts += outcome.parts
        if outcome.rejects:
            rejects = outcome.tabulate_rejects(file.name)
            loaded.rejects.append(rejects.append_column("log", pa.repeat(stretch.context.log, len(rejects))))
        if outcome.again_at:
            loaded.again_at[file.name] = min(outcome.again_at, loaded.again_at.get(file.name, math.inf))
    return loaded


def _write(task: Task, batches: Sequence[tuple[str, Batch]]) -> list[Part]:
    """Write the events into a file for each day. A first part, with no file, has all other facts."""
    facts = [fact for _, batch in batches for fact in batch.facts]
    scans = [(fact[0], None, fact[1]) for fact in facts if not isinstance(fact, Exposed)]
    exposed = [fact for fact in facts if isinstance(fact, Exposed)]
    parts = [Part("", pa.schema([]), 0, facts=[*exposed, *record_scans(scans, ChecksumFiles(task.store))])]
    if found := [pa.table(batch.rows) for _, batch in batches if len(batch.rows)]:
        log.info("ikyu: reading %s", batches[0][0])
        events, start = pa.concat_tables(found).combine_chunks(), 0
        days = pc.value_counts(events["day"]).to_pylist()
        events = events.take(pc.sort_indices(events["day"])) if len(days) > 1 else events
        for day, rows in sorted((one["values"], one["counts"]) for one in days):
            parts.append(_write_day(task, str(day), events[start : start + rows]))
            start += rows
    return parts


def _write_day(task: Task, day: str, rows: pa.Table) -> Part:
    coded = [column.name for column in rows.schema if pa.types.is_dictionary(column.type)]
    pyarrow.parquet.write_table(
        pa.table({name: _drop_unused(rows[name].chunk(0)) for name in LANDED_EVENTS.column_names}),
        path := task.name_file(),
        compression="zstd" if task.outbox else "snappy",
        use_dictionary=[*coded, "day", "status"],
        write_statistics=["day", "time"],
        store_schema=False,
    )
    return Part(task.keep(path), pa.schema([]), len(rows), folder=day, facts=_tally(day, rows))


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

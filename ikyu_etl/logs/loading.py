"""Parsing the new lines of many files on every core, into Parquet files by day."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from uuid import uuid4

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from daylake import BadFileError
from daylake.engines import open_duckdb
from daylake.ingest import SourceFile
from ikyu_etl.logs.events import Parsed
from ikyu_etl.logs.formats import Format, Shape
from ikyu_etl.logs.lines import BLOCK_BYTES, START, Position, Scan, read_blocks

WORKERS = min(8, os.cpu_count() or 1)
PARSER_MB = 1000
PARSE_BYTES = 32_000_000
CHANGED = "it changed while it was being read; the next run reads it again"

Parse = Callable[[duckdb.DuckDBPyConnection, pa.Table, Format], Parsed]

log = logging.getLogger("daylake.ikyu")


@dataclass(frozen=True)
class LineRange:
    """The lines of one file that are to be read into one log."""

    file: SourceFile
    shape: Shape
    log: str
    start: int
    position: Position = START
    """At or before `start`."""
    stop: int | None = None
    """None for a file that has not been scanned, which is read to its end."""
    known: tuple[int, int] | None = None
    """A line's index and checksum, which show that the file is still what was scanned."""
    end: int | None = None
    """For a piece of a file, the offset of the line at `stop`."""


@dataclass
class Loaded:
    files: dict[str, dict[str, int]] = field(default_factory=dict)
    """By day, the files written and their row counts."""
    refused: dict[str, str] = field(default_factory=dict)
    rejects: list[pa.Table] = field(default_factory=list)
    accepted: Counter[str] = field(default_factory=Counter)
    days: dict[str, list[date]] = field(default_factory=dict)
    """For each log, days among which are its first and last new one."""
    times: dict[str, list[int]] = field(default_factory=dict)
    """Likewise, in microseconds."""
    clocks: set[tuple[str, str]] = field(default_factory=set)
    exposed: set[str] = field(default_factory=set)
    scans: dict[str, Scan] = field(default_factory=dict)
    """By name, those of the files that had none."""

    def add(self, other: "Loaded") -> None:
        for day, files in other.files.items():
            self.files.setdefault(day, {}).update(files)
        for name, days in other.days.items():
            self.days.setdefault(name, []).extend(days)
            self.times.setdefault(name, []).extend(other.times[name])
        self.refused |= other.refused
        self.clocks |= other.clocks
        self.exposed |= other.exposed
        self.rejects += other.rejects
        self.accepted.update(other.accepted)


def load(
    ranges: Sequence[LineRange],
    parse: Parse,
    folder: Path,
    workers: int = WORKERS,
    compression: str = "snappy",
) -> Loaded:
    loaded = Loaded()
    running: deque[Future[Loaded]] = deque()

    def work(lines: pa.Table, form: Format) -> Loaded:
        with parser.connection.cursor() as connection:
            return _write(parse(connection, lines, form), folder, compression)

    # This engine sees raw lines, so it has nowhere to spill.
    with open_duckdb(PARSER_MB, None, threads=1) as parser, ThreadPoolExecutor(workers) as pool:
        for form, lines in _gather(ranges, loaded):
            running.append(pool.submit(work, lines, form))
            if len(running) > workers:
                loaded.add(running.popleft().result())
                log.info("ikyu: read %s log lines", f"{loaded.accepted.total():,}")
        for future in running:
            loaded.add(future.result())
    return loaded


def _write(parsed: Parsed, folder: Path, compression: str) -> Loaded:
    events, loaded = parsed.events, Loaded(rejects=[parsed.rejects], exposed=set(parsed.exposed))
    # Sorting by day brings each day's rows together, and the rejected ones, which have none, to the end.
    events = events.combine_chunks().take(
        pc.sort_indices(events["day"])[: len(events) - events["day"].null_count]
    )
    start = 0
    for found in events["day"].value_counts().to_pylist():
        path, rows = folder / f"{uuid4().hex}.parquet", events[start : start + found["counts"]]
        coded = [column.name for column in rows.schema if pa.types.is_dictionary(column.type)]
        pyarrow.parquet.write_table(
            pa.table({name: _drop_unused(rows[name].chunk(0)) for name in rows.column_names[:-1]}),
            path,
            compression=compression,
            use_dictionary=[*coded, "day"],
            write_statistics=["day", "time"],
            store_schema=False,
        )
        loaded.files[str(found["values"])] = {str(path): len(rows)}
        start += len(rows)
    events = events.append_column("micros", events["time"].cast(pa.int64()))
    ends = [(name, end) for name in ("day", "micros", "is_zoned") for end in ("min", "max")]
    for row in events.group_by("log", use_threads=False).aggregate([("day", "count"), *ends]).to_pylist():
        name = row["log"]
        loaded.accepted[name] = row["day_count"]
        loaded.days[name], loaded.times[name] = (
            [row["day_min"], row["day_max"]],
            [row["micros_min"], row["micros_max"]],
        )
        loaded.clocks |= {(name, "zoned" if row[f"is_zoned_{end}"] else "local") for end in ("min", "max")}
    return loaded


def _drop_unused(values: pa.Array) -> pa.Array:
    """A file gets its whole dictionary. Erasing would miss a key there that none of the file's rows has."""
    if not pa.types.is_dictionary(values.type):
        return values
    used = np.zeros(len(values.dictionary) + 1, bool)
    used[values.indices.fill_null(len(used) - 1).to_numpy()] = True
    if used[:-1].all():
        return values
    places = pa.array(np.cumsum(used, dtype=np.int32) - 1).take(values.indices)
    return pa.DictionaryArray.from_arrays(places, values.dictionary.filter(used[:-1]), safe=False)


def _gather(ranges: Sequence[LineRange], loaded: Loaded) -> Iterator[tuple[Format, pa.Table]]:
    """Lines of one format at a time, from however many files, so that small files cost little."""
    by_format: dict[Format, list[LineRange]] = {}
    for line_range in ranges:
        by_format.setdefault(line_range.shape.format, []).append(line_range)
    for form, group in by_format.items():
        parts, size = list[pa.Table](), 0
        for line_range in group:
            try:
                for part in _number(line_range, loaded.scans):
                    parts.append(part)
                    size += part["text"].nbytes + 100 * len(part)
                    if size >= PARSE_BYTES:
                        yield form, _join(parts)
                        parts, size = [], 0
            except (BadFileError, OSError) as error:
                loaded.refused[line_range.file.name] = str(error)
        if parts:
            yield form, _join(parts)


def _join(parts: Sequence[pa.Table]) -> pa.Table:
    """Copying small parts into one costs less than handing each to the engine."""
    lines = pa.concat_tables(parts)
    return lines.combine_chunks() if len(parts) > 2 * PARSE_BYTES / BLOCK_BYTES else lines


def _repeat(text: str, times: int) -> pa.Array:
    return pa.DictionaryArray.from_arrays(
        np.zeros(times, np.int32), pa.array([text], pa.string()), safe=False
    )


def _number(line_range: LineRange, scans: dict[str, Scan]) -> Iterator[pa.Table]:
    file, shape, stop, known = line_range.file, line_range.shape, line_range.stop, line_range.known
    start, seen, end = max(line_range.start, shape.header_lines), Scan(), 0
    path = file.fetch_part(line_range.position.offset, line_range.end)
    for block in read_blocks(path, shape, line_range.position):
        index, end = block.index, block.index + len(block.ends)
        if known and index <= known[0] < end and block.checksums[known[0] - index] == known[1]:
            known = None
        if stop is None:
            seen.add(block)
        if end > start:
            lines = pa.table(
                {
                    "text": block.decode(shape.encoding),
                    "file": _repeat(file.name, end - index),
                    "log": _repeat(line_range.log, end - index),
                    "line": np.arange(index + 1, end + 1),
                    "checksum": block.checksums,
                }
            )
            lines = lines[max(0, start - index) : (stop or end) - index]
            yield from _drop_blank(lines, shape) if block.may_have_blanks or not len(lines) else [lines]
        if stop and end >= stop:
            break
    if known or end < (stop or 0):
        raise BadFileError(CHANGED)
    if stop is None:
        scans[file.name] = seen


def _drop_blank(lines: pa.Table, shape: Shape) -> Iterator[pa.Table]:
    pattern = r"^[\s,;\x1a]*$" + ("|^#" if shape.has_comments else "")
    blank = pc.match_substring_regex(lines["text"], pattern).combine_chunks()
    if blank.false_count:
        yield lines.filter(pc.invert(blank)) if blank.true_count else lines

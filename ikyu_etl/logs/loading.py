"""Parsing the new lines of many files on every core, into a draft of the landed events."""

import logging
import os
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.draft import Draft
from daylake.engines.embedded import Embedded
from daylake.errors import BadFileError
from daylake.files.listing import SourceFile
from ikyu_etl.logs.events import Parsed
from ikyu_etl.logs.formats import Format, Shape
from ikyu_etl.logs.lines import Checksums, read_lines

WORKERS = min(8, os.cpu_count() or 1)
PARSE_BYTES = 24_000_000
WRITE_ROWS = 600_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Portion:
    """The lines of one file that are to be read into one log."""

    file: SourceFile
    shape: Shape
    log: str
    start: int
    checksums: Checksums


@dataclass
class Loaded:
    refused: dict[str, str] = field(default_factory=dict)
    rejects: list[pa.Table] = field(default_factory=list)
    accepted: Counter[str] = field(default_factory=Counter)
    days: dict[str, list[date]] = field(default_factory=dict)
    """For each log, days among which are its first and last new one."""


def load(
    portions: Sequence[Portion], parse: Callable[[pa.Table, Format], Parsed], draft: Draft, engine: Embedded
) -> Loaded:
    loaded, waiting = Loaded(), list[pa.Table]()
    running: deque[Future[Parsed]] = deque()

    def write() -> None:
        engine.connection.register("parsed", pa.concat_tables(waiting))
        draft.append(engine, "select * from parsed where sound")
        counts = "select log, count(*), min(day), max(day) from parsed where sound group by log"
        for name, count, *days in engine.fetch(counts):
            loaded.accepted[name] += count
            loaded.days.setdefault(name, []).extend(days)
        engine.connection.unregister("parsed")
        waiting.clear()
        log.info("ikyu: read %s log lines", f"{loaded.accepted.total():,}")

    def collect() -> None:
        parsed = running.popleft().result()
        loaded.rejects.append(parsed.rejects)
        waiting.append(parsed.events)
        if sum(map(len, waiting)) >= WRITE_ROWS:
            write()

    with ThreadPoolExecutor(WORKERS) as pool:
        for form, lines in _gather(portions, loaded.refused):
            running.append(pool.submit(parse, lines, form))
            if len(running) > WORKERS:
                collect()
        while running:
            collect()
    if waiting:
        write()
    return loaded


def _gather(portions: Sequence[Portion], refused: dict[str, str]) -> Iterator[tuple[Format, pa.Table]]:
    """Lines of one format at a time, from however many files, so that small files cost little."""
    by_format: dict[Format, list[Portion]] = {}
    for portion in portions:
        by_format.setdefault(portion.shape.format, []).append(portion)
    for form, group in by_format.items():
        parts, size = list[pa.Table](), 0
        for portion in group:
            try:
                for part in _number(portion):
                    parts.append(part)
                    size += part.nbytes
                    if size >= PARSE_BYTES:
                        yield form, pa.concat_tables(parts)
                        parts, size = [], 0
            except (BadFileError, OSError) as error:
                refused[portion.file.name] = str(error)
        if parts:
            yield form, pa.concat_tables(parts)


def _number(portion: Portion) -> Iterator[pa.Table]:
    start = max(portion.start, portion.shape.header_lines)
    for index, text in read_lines(portion.file.path, portion.shape, start, portion.checksums):
        zeros = pa.array(np.zeros(len(text), np.int32))
        lines = pa.table(
            {
                "text": text,
                "file": pa.DictionaryArray.from_arrays(zeros, [portion.file.name]),
                "log": pa.repeat(portion.log, len(text)),
                "line": np.arange(index + 1, index + 1 + len(text)),
            }
        )
        blank = pc.match_substring_regex(text, r"^[\s,;\x1a]*$")
        if blank.false_count:
            yield lines.filter(pc.invert(blank)) if blank.true_count else lines

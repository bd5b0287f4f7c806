"""Turning lines into batches of events and rejects. Raw text lives only in memory."""

import math
import sys
from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest.formats.contract import Batch
from daylake.ingest.logs.formats import Delimited, Format, JsonLines
from daylake.ingest.logs.lines import OVERLONG, UNDECODABLE
from daylake.ingest.logs.rules import Fields, LogRules, MakeEvents
from daylake.ingest.rejects import Reject
from daylake.ingest.texts import EARLIEST_TIME, Texts

FUTURE = "its time is in the future"
FIRST_WEB_YEAR = 1990


class Exposed(NamedTuple):
    """A batch's fact: the keys of the visitors who have shown themselves to be someone who was erased."""

    keys: Collection[str]


def find_earliest_time(rules: LogRules) -> datetime:
    """Return the time before which a line is taken to be wrong. A `start` before 2000 admits older logs."""
    if rules.start and rules.start < EARLIEST_TIME.date():
        return datetime(max(2, min(FIRST_WEB_YEAR, rules.start.year - 1)), 1, 1, tzinfo=UTC)
    return EARLIEST_TIME


def parse(rules: LogRules, make_events: MakeEvents, lines: pa.Table, form: Format) -> dict[str, Batch]:
    """Return each file's events and rejects. The lines have `text`, `file`, `log`, `line` and `checksum`.

    Among the events' columns, `is_zoned` marks the times that had an offset.
    """
    if isinstance(form, Delimited):
        lines = form.join(lines)
    split = {name: _join(texts) for name, texts in form.split(lines["text"]).items()}
    times = Texts(_join_time(split, len(lines))).read_times(rules.timezone)
    has_escapes, earliest = not isinstance(form, Delimited | JsonLines), find_earliest_time(rules)
    events, own_faults, exposed = make_events(split | {"checksum": lines["checksum"]}, has_escapes)
    faults = {
        f"is not text; set {rules.spelling.name('encoding')}": _join(pc.equal(lines["text"], UNDECODABLE)),
        "is longer than the limit of 1 MB": _join(pc.equal(lines["text"], OVERLONG)),
        "is not a whole line of the log's format": pc.invert(split["valid"]),
        "has no time that can be read": pc.is_null(times.instants),
        f"its time is before {earliest.year}": times.find_early(earliest),
        FUTURE: times.find_future(),
        **own_faults,
    }
    reasons = pc.case_when(pc.make_struct(*faults.values()), *faults)
    events |= {"day": times.days, "time": times.instants, "is_zoned": times.is_zoned}
    events |= {"log": lines["log"], "line": lines["line"]}
    rows = pa.record_batch({name: _join(values) for name, values in events.items()})
    return _sort_out(rows, _join(lines["file"]), reasons, [Exposed(exposed)] if exposed else [])


def _sort_out(
    rows: pa.RecordBatch, files: pa.Array, reasons: pa.Array, facts: list[Exposed]
) -> dict[str, Batch]:
    """Return each file's batch. A file's rows stand together, and those with a reason are rejected."""
    rejects, again = defaultdict[str, list[Reject]](list), dict[str, float]()
    is_bad, names = pc.is_valid(reasons), files.dictionary.take(pc.unique(files.indices)).to_pylist()
    if is_bad.true_count:
        bad = (one.filter(is_bad).to_pylist() for one in (files, rows["line"], reasons))
        micros = rows["time"].cast(pa.int64()).filter(is_bad).to_pylist()
        for file, line, reason, at in zip(*bad, micros, strict=True):
            rejects[file].append(Reject(line, sys.intern(reason)))
            if reason == FUTURE:
                again[file] = min(at / 1e6, again.get(file, math.inf))
        rows, files = rows.filter(pc.invert(is_bad)), files.filter(pc.invert(is_bad))
    found = pc.value_counts(files.indices)
    counts = dict(
        zip(files.dictionary.take(found.field(0)).to_pylist(), found.field(1).to_pylist(), strict=True)
    )
    batches, start = {}, 0
    for name in names:
        own, start = rows.slice(start, counts.get(name, 0)), start + counts.get(name, 0)
        batches[name] = Batch(own, own["line"], rejects[name], again_at=again.get(name), facts=facts)
    return batches


def _join(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _join_time(split: Fields, count: int) -> pa.Array:
    """Some logs give the date apart from the time of day."""
    day, clock = split.get("date"), split.get("time")
    if day is None or clock is None:
        return next((found for found in (clock, day) if found is not None), pa.nulls(count, pa.string()))
    is_clock = pc.match_substring_regex(clock, r"^\d\d?:")
    return pc.coalesce(pc.if_else(is_clock, pc.binary_join_element_wise(day, clock, " "), clock), day)

"""Turning lines into batches of events and rejects. Raw text lives only in memory."""

import sys
from collections.abc import Collection
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest.formats.contract import Batch, Reject
from daylake.ingest.logs.formats import Delimited, Format, JsonLines
from daylake.ingest.logs.lines import OVERLONG, UNDECODABLE
from daylake.ingest.logs.rules import Fields, LogRules, MakeEvents
from daylake.ingest.texts import EARLIEST_TIME, Texts

FUTURE = "its time is in the future"
FIRST_WEB_YEAR = 1990


def find_earliest_time(rules: LogRules) -> datetime:
    """Return the time before which a line is taken to be wrong. A `start` before 2000 admits older logs."""
    if rules.start and rules.start < EARLIEST_TIME.date():
        return datetime(max(2, min(FIRST_WEB_YEAR, rules.start.year - 1)), 1, 1, tzinfo=UTC)
    return EARLIEST_TIME


def parse(rules: LogRules, make_events: MakeEvents, lines: pa.Table, form: Format) -> dict[str, Batch]:
    """Return each file's events and rejects. The lines have `text`, `file`, `log`, `line` and `checksum`.

    Among the events' columns, `is_zoned` marks the times that had an offset. The batches' facts are the
    keys of the visitors who have shown themselves to be someone who was erased.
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
    # A file's lines stand together.
    batches, start = {}, 0
    for name, count in (one.values() for one in pc.value_counts(_join(lines["file"])).to_pylist()):
        batches[name] = _sort_out(rows.slice(start, count), reasons.slice(start, count), exposed)
        start += count
    return batches


def _sort_out(rows: pa.RecordBatch, reasons: pa.Array, exposed: Collection[str]) -> Batch:
    """Return one file's batch, in which the rows that have a reason are rejected."""
    rejects, early = list[Reject](), None
    if (is_bad := reasons.is_valid()).true_count:
        causes = map(sys.intern, reasons.drop_null().to_pylist())
        rejects = [*map(Reject, rows["line"].filter(is_bad).to_pylist(), causes)]
        early = pc.min(rows["time"].filter(pc.equal(reasons, FUTURE))).as_py()
        rows = rows.filter(pc.invert(is_bad))
    return Batch(rows, rows["line"], rejects, again_at=early and early.timestamp(), facts=[*exposed])


def _join(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _join_time(split: Fields, count: int) -> pa.Array:
    """Return each line's time as text, joined with its date in logs that give the two apart."""
    day, clock = split.get("date"), split.get("time")
    if day is None or clock is None:
        return next((found for found in (clock, day) if found is not None), pa.nulls(count, pa.string()))
    is_clock = pc.match_substring_regex(clock, r"^\d\d?:")
    return pc.coalesce(pc.if_else(is_clock, pc.binary_join_element_wise(day, clock, " "), clock), day)

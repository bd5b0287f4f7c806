"""Turning log lines into masked events and rejections. Raw text lives only in memory."""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest import EARLIEST_TIME, Batch, Reject, clean_ids, find_latest_time, local_days, read_times
from ikyu_etl.landed import LANDED_EVENTS
from ikyu_etl.logs import kinds, texts
from ikyu_etl.logs.fields import HEADINGS, find_client, keep_addresses
from ikyu_etl.logs.formats import Delimited, Fields, Format, JsonLines, unescape
from ikyu_etl.logs.lines import OVERLONG, UNDECODABLE
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

FUTURE = "its time is in the future"
READING = 2
"""Raise it when lines give more than they did, so that the logs that are still there are read again."""
FIRST_WEB_YEAR = 1990
PERSONAL = [column.name for column in LANDED_EVENTS.columns if column.personal]


class Exposed(NamedTuple):
    """A batch's fact: the keys of the visitors who have shown themselves to be someone who was erased."""

    keys: Collection[str]


@dataclass(frozen=True)
class Rules:
    """All that decides what a line becomes."""

    masker: Masker
    options: IkyuSettings


def find_earliest_time(options: IkyuSettings) -> datetime:
    """Return the time before which a line is taken to be wrong. A `start` before 2000 admits older logs."""
    if options.start and options.start < EARLIEST_TIME.date():
        return datetime(max(2, min(FIRST_WEB_YEAR, options.start.year - 1)), 1, 1, tzinfo=UTC)
    return EARLIEST_TIME


def describe_rules(options: IkyuSettings) -> str:
    """Return text that changes when the same lines would give other events."""
    names = {"timezone", "kept_query_keys", "private_paths", "hotel_page", "log_format", "fields", "encoding"}
    own = {"reading": READING, "earliest": find_earliest_time(options).year}
    return json.dumps(options.model_dump(mode="json", include=names) | own)


def convert(values: pa.DictionaryArray, change: Callable[[pa.Array], pa.Array]) -> pa.DictionaryArray:
    """Each distinct value is changed once, and stays one entry of a dictionary until it is written."""
    changed = change(values.dictionary)
    return values if changed.equals(values.dictionary) else changed.dictionary_encode().take(values.indices)


def parse(
    connection: duckdb.DuckDBPyConnection, lines: pa.Table, form: Format, rules: Rules
) -> dict[str, Batch]:
    """Return each file's events and rejects. The lines have `text`, `file`, `log`, `line` and `checksum`.

    Among the events' columns, `is_zoned` marks the times that had an offset.
    """
    if isinstance(form, Delimited):
        lines = form.join(connection, lines)
    zone, earliest = rules.options.timezone, find_earliest_time(rules.options)
    cleaner = texts.TextMasker(rules.options)
    split = form.split(connection, lines["text"])
    instants, is_zoned = read_times(connection, _join_time(split, len(lines)), zone)
    fields, masker = _complete(split, len(lines)), rules.masker
    if not isinstance(form, Delimited | JsonLines):
        fields |= {name: convert(fields[name], unescape) for name in ("path", "user_agent")}
    users, erased = masker.hash_users(fields["user_id"].dictionary)
    events = {
        "day": local_days(instants, zone),
        "time": instants,
        "visitor_key": convert(fields["visitor_id"], partial(masker.hash, "visitor")),
        "user_key": users.dictionary_encode().take(fields["user_id"].indices),
        "address_key": convert(fields["ip"], partial(masker.hash, "address")),
        "page": convert(fields["path"], cleaner.clean_pages),
        "query": convert(fields["path"], cleaner.clean_queries),
        "referrer_host": convert(fields["referrer"], texts.clean_referrers),
        "user_agent": convert(fields["user_agent"], texts.clean_agents),
        "status": _read_statuses(fields["status"].dictionary).take(fields["status"].indices),
        "log": lines["log"],
        "line": lines["line"],
        "tiebreak": pc.bit_wise_and(lines["checksum"], 2**12 - 1).cast(pa.int64()),
        "method": convert(fields["method"], _read_methods),
        "host": fields["host"],
        "event_key": masker.hash("event", clean_ids(fields["event_id"].dictionary)).take(
            fields["event_id"].indices
        ),
    }
    faults = {
        "is not text; set ikyu.encoding": pc.equal(lines["text"], UNDECODABLE).combine_chunks(),
        "is longer than the limit of 1 MB": pc.equal(lines["text"], OVERLONG).combine_chunks(),
        "is not a whole line of the log's format": pc.invert(_join(split["valid"])),
        "has no time that can be read": pc.is_null(instants),
        f"its time is before {earliest.year}": pc.less(instants, earliest),
        FUTURE: pc.greater(instants, find_latest_time()),
        "has no visitor_id": pc.is_null(events["visitor_key"]),
        "has no path": pc.is_null(events["page"]),
    }
    reasons = pc.case_when(pc.make_struct(*faults.values()), *faults)
    theirs = events["visitor_key"].filter(erased.take(fields["user_id"].indices)).drop_null()
    events = judge(events, masker.find_erased(events["visitor_key"].dictionary)) | {"is_zoned": is_zoned}
    rows = pa.record_batch({name: _join(values) for name, values in events.items()})
    exposed = set(theirs.dictionary_decode().to_pylist())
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


def judge(events: Fields, erased_visitors: pa.Array) -> Fields:
    """Add `kind` and `is_bot`, and blank the requests of the visitors who were erased."""
    erased = erased_visitors.take(events["visitor_key"].indices).fill_null(True)
    if erased.true_count:
        kept = pc.if_else(erased, None, np.arange(len(erased)))
        events = events | {name: events[name].take(kept) for name in PERSONAL}
    kind = kinds.classify(events["page"], events["method"], events["status"], erased)
    return events | {"kind": kind} | kinds.find_devices(events["user_agent"])


def _join(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _join_time(split: Fields, count: int) -> pa.Array:
    """Some logs give the date apart from the time of day."""
    day, clock = (_join(split[name]) if name in split else None for name in ("date", "time"))
    if day is None or clock is None:
        return next((found for found in (clock, day) if found is not None), pa.nulls(count, pa.string()))
    is_clock = pc.match_substring_regex(clock, r"^\d\d?:")
    return pc.coalesce(pc.if_else(is_clock, pc.binary_join_element_wise(day, clock, " "), clock), day)


def _complete(split: Fields, count: int) -> Fields:
    """Every field as a dictionary. What a log lacks is made from what it has."""
    nothing = pa.nulls(count, pa.string()).dictionary_encode()
    fields = {
        name: convert(_join(split[name].dictionary_encode()), _present) if name in split else nothing
        for name in HEADINGS.keys() - {"time", "date"}
    }

    def fill(name: str, other: pa.DictionaryArray) -> None:
        if fields[name].null_count == count:
            fields[name] = other
        elif fields[name].null_count and other.null_count < count:
            fields[name] = pc.coalesce(
                fields[name].dictionary_decode(), other.dictionary_decode()
            ).dictionary_encode()

    def join(*parts: pa.DictionaryArray | pa.Array, mark: str) -> pa.DictionaryArray:
        return pc.binary_join_element_wise(
            *(part.cast(pa.string()) for part in parts), mark
        ).dictionary_encode()

    if "request" in split:
        for name, pattern in {"method": r"^(?P<it>[A-Z]+) ", "path": r"^[A-Z]+ (?P<it>\S+)"}.items():
            fill(name, convert(fields["request"], partial(_extract, pattern)))
        fill("path", convert(fields["request"], partial(_extract, r"^(?P<it>/\S*)$")))
    if "event" in split:
        fill("method", convert(fields["event"], _name_event_methods))
    if "query" in split:
        fields["path"] = join(fields["path"], fields["query"].cast(pa.string()).fill_null(""), mark="?")
    fields["ip"], direct = convert(fields["forwarded"], keep_addresses), fields["ip"]
    fill("ip", direct)
    fields["ip"], fields["visitor_id"] = (
        convert(fields["ip"], find_client),
        convert(fields["visitor_id"], clean_ids),
    )
    if pc.and_(fields["visitor_id"].is_null(), fields["ip"].is_valid()).true_count:
        fill(
            "visitor_id", join(fields["ip"], fields["user_agent"].cast(pa.string()).fill_null("-"), mark=" ")
        )
    fields["host"] = convert(fields["host"], texts.clean_hosts)
    fill("host", convert(fields["path"], texts.clean_referrers))
    return fields


def _extract(pattern: str, values: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(values, pattern), "it")


def _present(values: pa.Array) -> pa.Array:
    # PostgreSQL cannot store a NUL, and one such page would stop every later load of its day.
    values = pc.utf8_trim_whitespace(pc.replace_substring(values, "\0", ""))
    return pc.if_else(pc.is_in(values, pa.array(["", "-"])), pa.scalar(None, pa.string()), values)


def _read_statuses(values: pa.Array) -> pa.Array:
    return _extract(r"^(?P<it>\d{3})(?:\.0*)?$", pc.utf8_normalize(values, "NFKC")).cast(pa.int64())


def _read_methods(values: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(pc.ascii_upper(values), r"(?s)^(.*[^A-Z].*|.{12,})$", "OTHER")


def _name_event_methods(names: pa.Array) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(names, kinds.VIEW_EVENTS), "GET", "EVENT")

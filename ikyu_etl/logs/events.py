"""Turning log lines into masked events and rejections. Raw text lives only in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest.formats import times
from ikyu_etl.logs.formats import FIELDS, Delimited, Format
from ikyu_etl.masking import Masker

_NULL = pa.scalar(None, pa.string())


@dataclass(frozen=True)
class Parsed:
    events: pa.Table
    """A row for every line, with no day on the rejected ones."""
    rejects: pa.Table
    """With `file`, `log`, `line` and a reason that quotes nothing."""


def parse(
    connection: duckdb.DuckDBPyConnection, lines: pa.Table, form: Format, masker: Masker, zone: str
) -> Parsed:
    """`lines` has `text`, `file`, `log`, `line` and `checksum`."""
    if isinstance(form, Delimited):
        lines = form.join(lines)
    fields = form.split(connection, lines["text"])

    distinct = {name: fields[name].dictionary_encode().combine_chunks() for name in FIELDS if name != "time"}

    def convert(name: str, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
        """Each distinct value is changed once, and stays one entry of a dictionary until it is written."""
        changed = change(_present(distinct[name].dictionary)).dictionary_encode()
        return changed.take(distinct[name].indices)

    instants = times.parse_times(connection, fields["time"].combine_chunks(), zone)
    events = {
        "day": times.local_days(instants, zone),
        "time": instants,
        "visitor_key": convert("visitor_id", partial(masker.hash, "visitor")),
        "user_key": convert("user_id", masker.hash_users),
        "address_key": convert("ip", partial(masker.hash, "address")),
        "page": convert("path", masker.clean_pages),
        "query": convert("path", masker.clean_queries),
        "referrer_host": convert("referrer", masker.clean_referrers),
        "user_agent": convert("user_agent", masker.clean_agents),
        "status": convert("status", _read_statuses),
        "log": lines["log"],
        "line": lines["line"],
        "tiebreak": pc.add(
            pc.shift_left(pc.bit_wise_and(lines["line"], 2**15 - 1), 12),
            pc.bit_wise_and(lines["checksum"], 2**12 - 1),
        ),
    }
    faults = {
        "is not a whole line of the log's format": pc.invert(fields["valid"].combine_chunks()),
        "has no time that can be read": pc.is_null(instants),
        "its time is before 2000": pc.less(instants, times.EARLIEST),
        "its time is in the future": pc.greater(instants, times.latest()),
        "has no visitor_id": pc.is_null(events["visitor_key"]),
        "has no path": pc.is_null(events["page"]),
    }
    reasons = pc.case_when(pc.make_struct(*faults.values()), *faults)
    rejects = (
        lines.select(["file", "log", "line"]).append_column("reason", reasons).filter(pc.is_valid(reasons))
    )
    return Parsed(
        pa.table(
            events | {"day": pc.if_else(pc.is_null(reasons), events["day"], pa.scalar(None, pa.date32()))}
        ),
        rejects,
    )


def _present(values: pa.Array) -> pa.Array:
    # PostgreSQL cannot store a NUL, and one such page would stop every later load of its day.
    values = pc.utf8_trim_whitespace(pc.replace_substring(values, "\0", ""))
    return pc.if_else(pc.is_in(values, pa.array(["", "-"])), _NULL, values)


def _read_statuses(values: pa.Array) -> pa.Array:
    return pc.struct_field(pc.extract_regex(values, r"^(?P<status>\d{3})(?:\.0*)?$"), "status").cast(
        pa.int64()
    )

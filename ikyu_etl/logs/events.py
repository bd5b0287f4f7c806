"""Turning log lines into masked events and rejections. Raw text lives only in memory."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from daylake.engines.embedded import open_embedded
from ikyu_etl import times
from ikyu_etl.logs.formats import FIELDS, Format
from ikyu_etl.masking import Masker

MEMORY_MB = 1000

_PRESENT = ", ".join(
    f"case when {name} in ('', '-') then null when {name}[1] = ' ' or ends_with({name}, ' ') "
    f"then nullif(nullif(trim({name}), ''), '-') else {name} end as {name}"
    for name in FIELDS
)


@dataclass(frozen=True)
class Parsed:
    events: pa.Table
    rejects: pa.Table
    """With `file`, `log`, `line` and a reason that quotes nothing."""


def parse(lines: pa.Table, form: Format, masker: Masker, zone: str) -> Parsed:
    """`lines` has `text`, `file`, `log` and `line`."""
    with open_embedded(MEMORY_MB, None, threads=1) as engine:
        connection = engine.connection
        connection.execute(times.MACROS)
        fields = form.select(connection, lines["text"].combine_chunks())
        typed = f"""
            select
                * replace (read_time(time) as time, try_cast(status as bigint) as status),
                has_zone(time) as zoned
            from (select {_PRESENT}, sound from ({fields}))
        """
        (read,) = connection.sql(typed).to_arrow_table(len(lines)).combine_chunks().to_batches()
    instants = times.localize(read["time"], read["zoned"], zone)
    faults = {
        "is not a whole line of the log's format": pc.invert(read["sound"]),
        "has no time that can be read": pc.is_null(instants),
        "its time is before 2000": pc.less(instants, times.EARLIEST),
        "its time is in the future": pc.greater(instants, times.latest()),
        "has no visitor_id": pc.is_null(read["visitor_id"]),
        "has no path": pc.is_null(read["path"]),
    }
    reasons = pc.case_when(pc.make_struct(*faults.values()), *faults)
    sound = pc.is_null(reasons)
    events = {
        "day": times.local_days(instants, zone),
        "time": instants,
        "visitor_key": masker.hash("visitor", read["visitor_id"]),
        "user_key": masker.hash("user", read["user_id"]),
        "address_key": masker.hash("address", read["ip"]),
        "path": masker.clean_paths(read["path"]),
        "referrer_host": masker.clean_referrers(read["referrer"]),
        "user_agent": masker.clean_agents(read["user_agent"]),
        "status": read["status"],
        "log": lines["log"],
        "line": lines["line"],
        "sound": sound,
    }
    rejects = lines.drop_columns("text").append_column("reason", reasons).filter(pc.invert(sound))
    return Parsed(pa.table(events), rejects)

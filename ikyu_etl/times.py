"""Source times as instants, and the local day that each falls on."""

from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
CLOCK_SKEW = timedelta(minutes=10)
INSTANT = pa.timestamp("us", "UTC")

# For a DuckDB connection set to UTC. A time that carries no zone is read as if it were UTC, and
# `has_zone` tells `localize` to move it.
MACROS = r"""
    create macro read_time(text) as case
        when text[5] in ('-', '/') then try_cast(text as timestamptz)
        when regexp_full_match(text, '\d{9,10}(\.\d+)?')
            then make_timestamptz((try_cast(text as decimal(18, 6)) * 1000000)::bigint)
        when regexp_full_match(text, '\d{12,13}(\.0*)?') then make_timestamptz(text::double::bigint * 1000)
        when regexp_full_match(text, '\d{15,16}') then make_timestamptz(text::bigint)
        else try_strptime(trim(text, '[]'), ['%d/%b/%Y:%H:%M:%S %z', '%Y%m%dT%H%M%S%z'])
    end;
    create macro has_zone(text) as
        text[5] not in ('-', '/') or regexp_matches(text, ':\d\d[\d:.]* ?(Z|[+-]\d\d|[A-Z][A-Za-z/_]{2,}$)');
"""


def localize(times: pa.Array, zoned: pa.Array, zone: str) -> pa.Array:
    """A clock time that occurs twice is taken at its first occurrence."""
    times = times.cast(INSTANT)
    if not zoned.false_count:
        return times
    local = pc.assume_timezone(
        times.cast(pa.timestamp("us")), zone, ambiguous="earliest", nonexistent="latest"
    )
    return pc.if_else(zoned, times, local.cast(INSTANT))


def local_days(times: pa.Array, zone: str) -> pa.Array:
    return pc.local_timestamp(times.cast(pa.timestamp("us", zone))).cast(pa.date32())


def latest() -> datetime:
    return datetime.now(UTC) + CLOCK_SKEW

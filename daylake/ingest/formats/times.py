"""Source times as instants."""

import re
from contextlib import suppress
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc

from daylake.engines.duckdb import query_arrow
from daylake.ingest.formats.casts import cast_all

_RANGE = (datetime(2, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC))
INSTANT = pa.timestamp("us", "UTC")

# For a connection set to UTC, which reads a time that carries no zone as if it were UTC.
_QUERY = r"""
    select
        case
            when text[5] in ('-', '/')
                then try_cast(regexp_replace(text, ' ([+-]\d\d(:?\d\d)?)( [A-Z]+)?$', '\1') as timestamptz)
            -- SQLite's Julian days.
            when regexp_full_match(text, '24\d{5}(\.\d+)?')
                then make_timestamptz(round((text::double - 2440587.5) * 86400000)::bigint * 1000)
            when regexp_full_match(text, '\d{9,10}(\.\d+)?')
                then make_timestamptz((try_cast(text as decimal(24, 6)) * 1000000)::bigint)
            when regexp_full_match(text, '\d{12,13}(\.0*)?')
                then make_timestamptz(text::double::bigint * 1000)
            when regexp_full_match(text, '\d{15,16}') then make_timestamptz(text::bigint)
            when regexp_full_match(text, '1\d{18}') then make_timestamptz(text::bigint // 1000)
            -- With dots, the day comes first.
            when text[3] = '.' then try_strptime(text, ['%d.%m.%Y %H:%M:%S', '%d.%m.%Y %H:%M'])::timestamptz
            else try_strptime(trim(text, '[]'), ['%d/%b/%Y:%H:%M:%S %z', '%Y%m%dT%H%M%S%z'])
        end,
        (text[5] not in ('-', '/') and text[3] <> '.')
        or regexp_matches(text, ':\d\d[\d:.]* ?(Z|[+-]\d\d|[A-Z][A-Za-z/_]{2,}$)')
    from (select replace(trim(text), ',', '.') as text from given)
"""


def read_times(texts: pa.Array, zone: str) -> tuple[pa.Array, pa.Array]:
    """Return the instants, and which of them were written with their zone. The others are in `zone`."""
    # Arrow is several times faster, but takes only ISO times, all with a zone or all without.
    with suppress(pa.ArrowInvalid):
        if re.search(r"(Z|[+-]\d\d:?\d\d)$", pc.first(texts).as_py() or ""):
            return _keep_sane(cast_all(texts, INSTANT)), pa.repeat(True, len(texts))
        clocks = _keep_sane(cast_all(texts, pa.timestamp("us")).cast(INSTANT))
        return _localize(clocks, zone), pa.repeat(False, len(texts))
    # Servers write the same second many times.
    encoded = texts.dictionary_encode()
    instants, zoned = (
        column.combine_chunks() for column in query_arrow(_QUERY, text=encoded.dictionary).columns
    )
    instants = _keep_sane(instants.cast(INSTANT))
    instants = pc.if_else(zoned, instants, _localize(instants, zone)) if zoned.false_count else instants
    return instants.take(encoded.indices), zoned.take(encoded.indices)


def _keep_sane(instants: pa.Array) -> pa.Array:
    """Return the instants with null for infinity, and for years that a change of zone could overflow."""
    sane = pc.and_(pc.greater(instants, _RANGE[0]), pc.less(instants, _RANGE[1]))
    return pc.if_else(sane, instants, pa.scalar(None, INSTANT)) if sane.false_count else instants


def _localize(clocks: pa.Array, zone: str) -> pa.Array:
    """Return the instants of these clock times in `zone`. One that occurs twice is taken as the first."""
    clocks = clocks.cast(pa.timestamp("us"))
    return pc.assume_timezone(clocks, zone, ambiguous="earliest", nonexistent="latest").cast(INSTANT)

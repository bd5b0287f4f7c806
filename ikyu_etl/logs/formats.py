"""The formats of access logs. Each turns lines into the same text fields."""

import io
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pydantic_core import from_json

from daylake.errors import BadFileError
from daylake.ingest.formats.headers import Synonyms
from daylake.ingest.formats.layout import find_layout
from daylake.ingest.formats.text import read_head
from daylake.ingest.formats.values import Spelling
from daylake.tables.sql import literal
from ikyu_etl.masking import change_matching

HEADINGS = {
    "time": ["time", "timestamp", "ts", "datetime", "event_time", "time_iso8601", "time_local", "日時"],
    "visitor_id": ["visitor_id", "visitor", "anonymous_id", "cookie_id", "client_id"],
    "path": ["path", "url", "request_uri", "uri", "page"],
    "user_id": ["user_id", "user", "member_id"],
    "referrer": ["referrer", "referer", "http_referer"],
    "user_agent": ["user_agent", "http_user_agent", "ua", "agent"],
    "ip": ["ip", "remote_addr", "ip_address", "client_ip"],
    "status": ["status", "status_code"],
}
FIELDS = tuple(HEADINGS)
MAX_COLUMNS, MAX_ROW_LINES = 300, 20
REQUIRED = FIELDS[:3]

_SYNONYMS = Synonyms(HEADINGS)
_QUOTED = r'((?:[^"\\]|\\.)*)'
# An optional virtual host, address, identity, user, time, request, status, size, referrer and agent.
_COMBINED = (
    rf'^(?:\S+ )??(\S+) \S+ (\S+) \[([^\]]+)\] "{_QUOTED}" (\d{{3}}|-) \S+'
    rf'(?: "{_QUOTED}" "{_QUOTED}"|$| [^"])'
)


class Format(Protocol):
    def split(self, connection: duckdb.DuckDBPyConnection, lines: pa.ChunkedArray) -> pa.Table:
        """One row for each line, in order: `FIELDS` as text, and `valid`."""


@dataclass(frozen=True)
class Shape:
    format: Format
    encoding: str
    header_lines: int = 0


@dataclass(frozen=True)
class JsonLines:
    keys: tuple[str, ...]

    def split(self, connection: duckdb.DuckDBPyConnection, lines: pa.ChunkedArray) -> pa.Table:
        connection.register("lines", pa.table({"line": lines}))
        structure = literal(json.dumps(dict.fromkeys(self.keys, "varchar")))
        fields = ", ".join(f"object[{literal(key)}] as {f}" for key, f in zip(self.keys, FIELDS, strict=True))
        # `try` is slow where it catches something, and most broken lines are simply cut off.
        parsed = f"case when ends_with(line, '}}') then try(from_json(line, {structure})) end"
        query = f"select {fields}, object is not null as valid from (select {parsed} as object from lines)"
        return connection.sql(query).to_arrow_table()


@dataclass(frozen=True)
class Combined:
    def split(self, connection: duckdb.DuckDBPyConnection, lines: pa.ChunkedArray) -> pa.Table:
        connection.register("lines", pa.table({"line": lines}))
        names = "['ip', 'user_id', 'time', 'request', 'status', 'referrer', 'agent']"
        query = rf"""
            select
                part.time,
                nullif(part.ip, '-') || ' ' || coalesce(nullif(part.agent, ''), '-') as visitor_id,
                case when regexp_matches(part.request, '^[A-Z]+ ')
                    then split_part(part.request, ' ', 2) end as path,
                part.user_id,
                part.referrer,
                part.agent as user_agent,
                part.ip,
                part.status,
                part.time <> '' as valid
            from (select regexp_extract(line, {literal(_COMBINED)}, {names}) as part from lines)
        """
        fields = connection.sql(query).to_arrow_table()
        for name in ("path", "user_agent"):
            unescaped = change_matching(fields[name].combine_chunks(), r"\\", _unescape)
            fields = fields.set_column(fields.column_names.index(name), name, unescaped)
        return fields


def _unescape(text: str) -> str:
    """Servers write a quote as \\" and other bytes as \\xhh."""

    def replace(found: re.Match[bytes]) -> bytes:
        return bytes.fromhex(found[1].decode()) if found[1] else found[2]

    return re.sub(rb'\\(?:x([0-9A-Fa-f]{2})|(["\\]))', replace, text.encode()).decode(errors="replace")


@dataclass(frozen=True)
class Delimited:
    """Rows are found line by line, so that a quote left open by a broken write swallows no valid line."""

    delimiter: str
    width: int
    columns: tuple[int | None, ...]

    @property
    def _pattern(self) -> str:
        mark = re.escape(self.delimiter)
        cell = rf'(?:"(?:[^"]|"")*"|[^"\n{mark}][^\n{mark}]*|)'
        return f"^{cell}{(mark + cell) * (self.width - 1)}$"

    def join(self, lines: pa.Table) -> pa.Table:
        """Make one row of the lines that a quoted line break has parted. No whole line is taken in."""
        text = lines["text"].combine_chunks()
        open_quote = pc.equal(pc.bit_wise_and(pc.count_substring(text, '"'), 1), 1)
        invalid = pc.invert(pc.match_substring_regex(text, self._pattern))
        places = pc.indices_nonzero(pc.or_(invalid, open_quote)).to_pylist()
        broken = dict(zip(places, text.take(pa.array(places, pa.int64())).to_pylist(), strict=True))
        starts, keep, joined = np.zeros(len(text), bool), np.ones(len(text), bool), []
        for first, row in broken.items():
            last = first
            while keep[first] and row.count('"') % 2 and last + 1 in broken and last - first < MAX_ROW_LINES:
                last += 1
                row += "\n" + broken[last]
            if last > first and pc.match_substring_regex(row, self._pattern).as_py():
                starts[first], keep[first + 1 : last + 1] = True, False
                joined.append(row)
        if not joined:
            return lines
        text = pc.replace_with_mask(text, pa.array(starts), pa.array(joined))
        return lines.set_column(lines.column_names.index("text"), "text", text).filter(pa.array(keep))

    def split(self, connection: duckdb.DuckDBPyConnection, lines: pa.ChunkedArray) -> pa.Table:
        valid = pc.match_substring_regex(lines, self._pattern)
        rows = pc.binary_join_element_wise(
            pc.if_else(valid, lines, self.delimiter * (self.width - 1)), "", "\n"
        )
        rows = rows.combine_chunks()
        names = [str(at) for at in range(self.width)]
        used = sorted({names[at] for at in self.columns if at is not None})
        size = pc.sum(pc.binary_length(rows)).as_py()
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(b"\n" + rows.buffers()[2][:size].to_pybytes()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=size + 2),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(used, pa.string()), include_columns=used),
        )
        absent = pa.nulls(len(lines), pa.string())
        fields = {
            f: absent if at is None else cells[names[at]] for f, at in zip(FIELDS, self.columns, strict=True)
        }
        return pa.table(fields | {"valid": valid})


def find_shape(path: Path) -> Shape | None:
    """None for a file with no lines yet."""
    text, encoding = read_head(path, Spelling("ikyu.{}"), 200_000, False)
    lines = [line.strip() for line in islice(io.StringIO(text, newline=None), 100) if line.strip()]
    if not lines:
        return None
    # Servers write UTF-8, and one damaged line should not make a whole log look like something else.
    served = encoding if encoding.startswith("utf_16") else "utf_8"
    if any(line.startswith("{") for line in lines[:5]):
        return Shape(JsonLines(_find_keys(lines)), served)
    if any(re.match(_COMBINED, line[:10_000]) for line in lines) or re.match(r"\S+ \S+ \S+ \[", lines[0]):
        return Shape(Combined(), served)
    try:
        layout = find_layout(
            path,
            Spelling("ikyu.{}"),
            lambda cells: len(found) if len(found := _SYNONYMS.match(cells)) > 1 else 0,
        )
    except BadFileError as error:
        if "limit" in str(error):
            raise
        raise BadFileError(
            "it is not JSON Lines, common or combined format, or a table with time, visitor_id and path"
        ) from None
    if layout is None:
        return None
    found = _SYNONYMS.match(layout.header[: layout.width])
    _require(found)
    if layout.width > MAX_COLUMNS:
        raise BadFileError(f"it has more than a log's limit of {MAX_COLUMNS} columns")
    columns = tuple(found[field][0] if field in found else None for field in FIELDS)
    return Shape(Delimited(layout.delimiter, layout.width, columns), layout.encoding, layout.header_end)


def _find_keys(lines: Sequence[str]) -> tuple[str, ...]:
    keys: dict[str, object] = {}
    for line in lines:
        with suppress(ValueError, TypeError):
            keys |= from_json(line) if line.startswith("{") else {}
    names = list(keys)
    found = _SYNONYMS.match(names)
    return tuple(names[found[field][0]] if field in found else field for field in FIELDS)


def _require(found: Mapping[str, Sequence[int]]) -> None:
    if missing := [field for field in REQUIRED if field not in found]:
        raise BadFileError(f"its header has no {' or '.join(missing)} column")
    if twice := [field for field in FIELDS if len(found.get(field, ())) > 1]:
        raise BadFileError(f"its header has two {twice[0]} columns")

"""The formats of access logs. Each turns lines into the same text fields."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress, pairwise
from typing import Any, Protocol

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from pydantic_core import from_json

from daylake.engines.duckdb import query_arrow
from daylake.ingest.formats.headers import Synonyms
from daylake.ingest.logs.rules import Fields
from daylake.tables.sql import literal

_REQUEST_KEYS = ("request", "req", "http", "httprequest", "context")
MAX_ROW_LINES = 20
_LINE_BREAK = "\x1f"
"""What stands for a quoted line break while a table's row is parsed."""
_GA4_FIELDS = {
    name: f"list_filter(try(texts[1]::json[]), lambda one: (one ->> 'key') = '{key}')[1]"
    " ->> '/value/string_value'"
    for name, key in [("path", "page_location"), ("referrer", "page_referrer")]
}

KeyPath = tuple[str, ...]
"""The way into a JSON object. "0" stands for a list's first item."""


class Format(Protocol):
    """A way of writing requests as lines."""

    def split(self, lines: pa.ChunkedArray) -> Fields:
        """Return the fields of the lines as text, and as `valid` which lines are whole."""


@dataclass(frozen=True)
class Shape:
    """How one file is written."""

    format: Format
    encoding: str
    header_lines: int = 0
    has_comments: bool = False


def list_paths(value: object, path: KeyPath = ()) -> Iterator[KeyPath]:
    """Yield the paths of the values in a JSON object, down to a depth of four."""
    if isinstance(value, dict):
        for key, item in value.items() if len(path) < 4 else ():
            yield from list_paths(item, (*path, key)) if key else ()
    elif path:
        yield (*path, "0") if isinstance(value, list) else path


def parse_objects(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects among the lines."""
    for line in lines:
        with suppress(ValueError):
            if line.startswith("{"):
                yield from_json(line)


def _pick_one_of_each(lines: pa.ChunkedArray, kinds: pa.ChunkedArray) -> list[str]:
    return [lines[at].as_py() for at in pc.index_in(pc.unique(kinds), kinds).to_pylist()]


@dataclass(frozen=True)
class JsonLines:
    """One JSON object on each line."""

    synonyms: Synonyms = field(compare=False)
    keys: frozenset[str]
    """Those of the first object. Logs that differ in them are not parsed together."""

    def _find_paths(self, lines: pa.ChunkedArray) -> dict[str, list[KeyPath]]:
        """Return the paths of each field, found in a sample of the lines.

        A key may first appear late, so the sample has a line of each length, and if need be of each number of
        keys.
        """
        sizes = pc.binary_length(lines)
        found = self._match(_pick_one_of_each(lines, sizes))
        if not found.keys() >= {"visitor_id", "user_id", "referrer", "user_agent", "ip", "status"}:
            sizes = pc.add(pc.multiply(sizes, 64), pc.count_substring(lines, '":'))
            found = self._match(_pick_one_of_each(lines, sizes))
        return found

    def _match(self, sample: Iterable[str]) -> dict[str, list[KeyPath]]:
        """Return each field's paths, the most trusted first."""
        ranked, found = [], dict[str, list[KeyPath]]()
        for path in {one for item in parse_objects(sample) for one in list_paths(item)}:
            keys = path[:-1] if path[1:] and path[-1] == "0" else path
            names = [".".join(keys), keys[-1]] if keys[0].lower() in _REQUEST_KEYS else [".".join(keys)]
            if meaning := next(filter(None, map(self.synonyms.find, names)), None):
                ranked.append((*meaning, len(keys), -len(path), path))
        for name, *_, path in sorted(ranked):
            found.setdefault(name, []).append(path)
        return found

    def split(self, lines: pa.ChunkedArray) -> Fields:
        """Return the fields, each from the first of its paths that a line has."""
        pointers, columns = ["'/event_params'"], dict(_GA4_FIELDS) if "event_params" in self.keys else {}
        for name, paths in self._find_paths(lines).items():
            places = range(len(pointers) + 1, len(pointers) + len(paths) + 1)
            columns[name] = f"coalesce({', '.join(f'texts[{at}]' for at in places)})"
            pointers += map(_write_pointer, paths)
        named = "".join(f"{sql} as {name}, " for name, sql in columns.items())
        start = f"select {named} texts is not null as valid from (select"
        texts = f"json_extract_string(if(ends_with(line, '}}'), line, null), [{', '.join(pointers)}])"
        # `try` is slow, and most broken lines are simply cut off.
        try:
            return _select(lines, f"{start} {texts} as texts from given)")
        except (duckdb.Error, UnicodeDecodeError):  # The error may quote half a character.
            return _select(lines, f"{start} try({texts}) as texts from given)")


def _write_pointer(path: KeyPath) -> str:
    return literal("".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path))


def _select(lines: pa.ChunkedArray, query: str) -> Fields:
    """Run a query over the lines. The engine never spills, so raw lines do not reach the disk."""
    found = query_arrow(query, line=lines)
    return dict(zip(found.column_names, found.columns, strict=True))


@dataclass(frozen=True)
class Docker:
    """Docker's own JSON, with a server's line in each `log`."""

    inner: Format

    def split(self, lines: pa.ChunkedArray) -> Fields:
        """Return the fields of the inner lines."""
        query = "select coalesce(trim(try(line ->> 'log'), chr(10) || chr(13)), '') as line from given"
        return self.inner.split(_select(lines, query)["line"])


@dataclass(frozen=True)
class Pattern:
    """A server's line. The regular expression has a group for each name."""

    pattern: str
    names: tuple[str, ...]
    is_w3c: bool = False

    def split(self, lines: pa.ChunkedArray) -> Fields:
        """Return the groups. A line that does not match has them all empty."""
        query = f"select unnest(regexp_extract(line, {literal(self.pattern)}, {list(self.names)})) from given"
        found = {name: texts.combine_chunks() for name, texts in _select(lines, query).items()}
        found["valid"] = pc.not_equal(found["time" if "time" in found else "date"], "")
        if self.is_w3c:
            for name in self.names:
                if pc.starts_with(found[name], '"').true_count:
                    found[name] = pc.replace_substring_regex(found[name], '^"(.*)"$', r"\1")
            found["time"] = pc.binary_join_element_wise(found["time"], "Z", "")
            if "user_agent" in found:
                found["user_agent"] = pc.replace_substring_regex(found["user_agent"], r"\+|%(25)?20", " ")
        return found


@dataclass(frozen=True)
class Delimited:
    """A table. It is parsed line by line, so that a quote left open by a broken write swallows no other."""

    delimiter: str
    escape: str | None
    width: int
    columns: tuple[tuple[str, int], ...]

    def join(self, lines: pa.Table) -> pa.Table:
        """Make one row of the lines that a quoted line break has parted. No whole line is taken in."""
        quotes = pc.count_substring(lines["text"], '"').to_numpy()
        if self.escape:
            quotes = pc.count_substring(pc.replace_substring_regex(lines["text"], r"\\.", ""), '"').to_numpy()
        if len(odd := np.flatnonzero(quotes % 2).tolist()) < 2:
            return lines
        text, keep = lines["text"].to_pylist(), np.ones(len(lines), bool)
        is_whole = self.split(lines["text"])["valid"].to_pylist()
        pairs = [(a, b) for a, b in pairwise(odd) if b - a <= MAX_ROW_LINES and not any(is_whole[a:b])]
        rows = [_LINE_BREAK.join(text[first : last + 1]) for first, last in pairs]
        fits = self.split(pa.chunked_array([rows], pa.string()))["valid"].to_pylist() if rows else []
        for (first, last), row in compress(zip(pairs, rows, strict=True), fits):
            if keep[first]:
                text[first], keep[first + 1 : last + 1] = row, False
        return lines.drop_columns("text").append_column("text", pa.array(text)).filter(pa.array(keep))

    def split(self, lines: pa.ChunkedArray) -> Fields:
        """Return the fields. Each line gets a last cell that closes any open quote, and so shows it."""
        misfits, names = list[int](), [str(at) for at in range(self.width + 1)]

        def skip(row: Any) -> str:
            misfits.append(row.number - 1)
            return "skip"

        rows = pc.binary_join_element_wise(lines, 'end"\n', self.delimiter).combine_chunks()
        text, used = (
            rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()],
            {at for _, at in self.columns},
        )
        types = {names[at]: pa.string() for at in [*used, self.width]}
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(text) + 1),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, escape_char=self.escape or False, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=[*types]),
        )
        if misfits:
            is_misfit = np.isin(np.arange(len(lines)), misfits)
            cells = cells.take(pa.array(np.cumsum(~is_misfit) - 1, mask=is_misfit))
        found = {name: cells[names[at]] for name, at in self.columns}
        if _LINE_BREAK.encode() in text.to_pybytes():
            found = {name: pc.replace_substring(texts, _LINE_BREAK, "\n") for name, texts in found.items()}
        return found | {"valid": pc.equal(cells[names[-1]], 'end"').fill_null(False)}

"""Columns of JSON texts as typed columns, and nested columns as JSON texts."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.engines.duckdb import query_arrow
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.numbers import Clues
from daylake.ingest.formats.values import Converter, Values, is_number
from daylake.tables.sql import literal
from daylake.tables.types import is_nested, split_type

_COLON = ord(":")
_NULL = pa.scalar(None, pa.string())
_NUMBER_STARTS = set("-0123456789NI")


def write_json(values: pa.Array) -> pa.Array:
    """Return each value as JSON text."""
    return _select(values, "to_json(v)")


def extract_keys(objects: pa.Array, keys: Sequence[str]) -> list[pa.Array]:
    """Return each key's values as JSON texts, which are null where the key is missing."""
    if not keys:
        return []
    paths = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys)
    picks = ", ".join(f"found[{at + 1}]::varchar" for at in range(len(keys)))
    query = f"select {picks} from (select json_extract(v, [{paths}]) as found from given)"
    return [column.combine_chunks() for column in query_arrow(query, v=objects).columns]


def holds_all(objects: pa.Array, members: Mapping[str, pa.Array]) -> bool:
    """Say whether each text is an object with some of these members, each once, and with no other.

    Each member has one colon beside those in its key and value, and counting them costs less than parsing.
    """
    text = _view_bytes(objects)
    if not members or _list_starts(objects) != {"{"} or _has_escaped_colon(text):
        return False
    colons, is_filled = np.count_nonzero(text == _COLON), np.zeros(len(objects), bool)
    for key, values in members.items():
        colons -= (len(values) - values.null_count) * (1 + key.count(":"))
        colons -= np.count_nonzero(_view_bytes(values) == _COLON)
        is_filled |= np.array(values.is_valid())
    return bool(not colons and is_filled.all())


def _has_escaped_colon(text: np.ndarray) -> bool:
    return bool((text == ord("\\")).any() and re.search(rb"\\u003[aA]", text.data))


def drop_nulls(texts: pa.Array) -> pa.Array:
    """Return the JSON texts with SQL's null in the place of JSON's."""
    is_null = pc.equal(texts, "null")
    return pc.if_else(is_null, _NULL, texts) if is_null.true_count else texts


def infer_values(texts: pa.Array) -> pa.Array:
    """Return JSON values with the one type that holds them all exactly, or else as text."""
    if not (starts := _list_starts(texts)):
        return pa.nulls(len(texts))
    if starts <= set("tf"):
        return pc.equal(texts, "true")
    if starts <= _NUMBER_STARTS:
        if set(b".eENI").isdisjoint(np.flatnonzero(np.bincount(_view_bytes(texts)))):
            with suppress(pa.ArrowInvalid):
                return texts.cast(pa.int64())
            # Arrow lets a longer decimal wrap around.
            return texts if pc.max(pc.binary_length(texts)).as_py() > 38 else texts.cast(pa.decimal128(38, 0))
        numbers = texts.cast(pa.float64())
        large = texts.filter(pc.greater_equal(pc.abs(numbers), 2.0**53))
        return texts if pc.match_substring_regex(large, r"^-?\d+$").true_count else numbers
    return _unquote(texts, starts)


def read_cells(texts: pa.Array, kind: str, spelling: Spelling) -> pa.Array:
    """Return JSON values as the cells that a delimited file would have for a column of this type."""
    if spelling.decimal_mark == "," and is_number(kind):
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.", r"\1,")
    return _unquote(texts, _list_starts(texts))


def convert_nested(texts: pa.Array, kind: str, spelling: Spelling) -> Values:
    """Return JSON texts as values of a declared nested type. An empty text is null."""
    valid = _select(texts, """if(json_valid(v), json(v)::varchar, if(v != '', '"?"', null))""")
    return _convert(valid, kind, replace(spelling, decimal_mark=spelling.decimal_mark or "."))


def _convert(texts: pa.Array, kind: str, spelling: Spelling) -> Values:
    """Convert JSON texts to this type. A value is bad if it has another shape, or holds anything bad."""
    texts = drop_nulls(texts)
    if not is_nested(kind):
        cells = {"": read_cells(texts, kind, spelling)}
        return Converter({"": kind}, spelling, Clues(","), lambda: [cells]).convert(cells)[""]
    shape, parts = split_type(kind)
    fits = pc.starts_with(texts, "[" if shape == "array" else "{")
    bad, absent = np.array(pc.invert(fits).fill_null(False)), pc.invert(fits.fill_null(False))
    texts, owners = pc.if_else(fits, texts, _NULL), np.arange(len(texts))
    if shape == "struct":
        members = extract_keys(texts, [name for name, _ in parts])
    else:
        items = _select(texts, "json_extract(v, '$[*]')" if shape == "array" else "json_extract(v, '$.*')")
        owners, members = pc.list_parent_indices(items).to_numpy(), [items.flatten()]
        if shape == "map":
            members.insert(0, write_json(_select(texts, "json_keys(v)").flatten()))
    found = [_convert(member, part, spelling) for member, (_, part) in zip(members, parts, strict=True)]
    for one in found:
        if one.bad is not None:
            bad[owners[np.array(one.bad)]] = True
    inner = [one.values for one in found]
    if shape == "struct":
        values = pa.StructArray.from_arrays(inner, [name for name, _ in parts], mask=absent)
    elif shape == "array":
        values = pa.ListArray.from_arrays(_count_up(owners, len(texts)), inner[0], mask=absent)
    else:
        keys, entries = inner
        counted = (
            pa.table({"owner": owners, "key": keys}).group_by(["owner", "key"]).aggregate([("key", "count")])
        )
        bad[counted["owner"].filter(pc.not_equal(counted["key_count"], 1)).to_numpy()] = True
        kept = keys.is_valid()
        offsets = _count_up(owners[np.array(kept)], len(texts))
        values = pa.MapArray.from_arrays(offsets, keys.filter(kept), entries.filter(kept), mask=absent)
    return Values(values, pa.array(bad) if bad.any() else None)


def _count_up(owners: np.ndarray, rows: int) -> pa.Array:
    """Return where each row's items start, given the row of each item."""
    return pa.array(np.searchsorted(owners, np.arange(rows + 1)), pa.int32())


def _select(values: pa.Array, expression: str) -> pa.Array:
    return query_arrow(f"select {expression} from given", v=values).column(0).combine_chunks()


def _view_bytes(texts: pa.Array) -> np.ndarray:
    offsets = _view_offsets(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def _view_offsets(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def _list_starts(texts: pa.Array) -> set[str]:
    """Return the values' first characters, which tell their kinds."""
    if not len(texts := texts.drop_null()):
        return set()
    offsets = _view_offsets(texts)
    return set(map(chr, np.flatnonzero(np.bincount(_view_bytes(texts)[offsets[:-1] - offsets[0]]))))


def _unquote(texts: pa.Array, starts: set[str]) -> pa.Array:
    """Return strings without their quotes and escapes, and other values as they are."""
    if '"' not in starts:
        return texts
    if (_view_bytes(texts) == ord("\\")).any():
        return _select(texts, """if(starts_with(v, '"'), v ->> '$', v)""")
    return pc.ascii_trim(texts, '"')

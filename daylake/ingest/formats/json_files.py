"""JSON Lines, or one JSON array, as batches of rows. Blocks of the file are parsed side by side."""

import codecs
import os
import re
from collections import deque
from collections.abc import Collection, Generator, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daylake.engines.duckdb import query_arrow
from daylake.errors import BadFileError
from daylake.ingest.formats.cells import Cells, Misfit
from daylake.ingest.formats.contract import Batch
from daylake.ingest.formats.json_values import drop_nulls, extract_keys, holds_all, infer_values, read_cells
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.numbers import Clues
from daylake.ingest.formats.records import name_keys
from daylake.ingest.formats.streams import PARQUET, open_bytes, read_start
from daylake.ingest.formats.text import refuse_encoding
from daylake.ingest.formats.typed import convert_cells, name_folders
from daylake.ingest.formats.values import Columns, Converter

BLOCK_BYTES, MAX_RECORD_BYTES, MAX_KEYS = 8_000_000, 100_000_000, 2_000
SAMPLE_ROWS = 2_000
THREADS = min(os.cpu_count() or 1, 4)

_HEAD_BYTES = 65_536
_STRING = r'"(?:[^"\\]|\\.)*"'
_START = re.compile(
    rf"""(\s*(//|\#|```).*\n){{0,60}} \s*  # Comments make it broken JSON, and no delimited file.
    ( [\[\s]* \{{ \s* (\}} | {_STRING}\s*:)
    | \[ \s* \] \s* $
    | \[ [\[\s]* ({_STRING}|-?[\d.]+|null) \s* )""",
    re.VERBOSE,
)
_WHOLE_LINE = re.compile(r'^\{\s*"[^"\n]*"\s*:.*\}[ \t\r]*$', re.MULTILINE)
_LONG_FRACTION = "|".join(rf"\d{{{whole}}}\.\d{{{16 - whole}}}" for whole in range(1, 17))
_IS_MARK = bytes(code in b'"[]{},' for code in range(256))
_TOKEN = re.compile(rf"({_STRING})|-?\d+\.[\d.eE+-]+")
_BROKEN = "is not valid JSON"
_FAULTS = f"""
    select case
        when regexp_full_match(v, '\\s*') then ''
        when not json_valid(v) then '{_BROKEN}'
        when json_type(v) != 'OBJECT' then 'is not a JSON object'
        when len(json_keys(v)) = 0 then 'has no keys'
        when len(json_keys(v)) > list_unique(json_keys(v)) then 'has the same key twice'
    end
    from given
"""


def is_json(path: Path, spelling: Spelling) -> bool:
    """Say whether a file starts as JSON Lines or an array of objects does, whatever its name."""
    if read_start(path).startswith((PARQUET, b"PK")):
        return False
    try:
        head = spelling.read_head(path, _HEAD_BYTES, strict=False)[0]
    except BadFileError:
        return False
    # A first line that is broken, or was cut, is one bad row.
    return bool(_START.match(head) or _WHOLE_LINE.match(head.lstrip().partition("\n")[2].lstrip()))


def read_json(
    path: Path, types: Mapping[str, str], spelling: Spelling, folders: Mapping[str, str] | None = None
) -> Iterator[Batch]:
    """Yield the file's objects as rows, with a column for each of its Hive-style `folders`.

    In an array, and among objects that span several lines, each item counts as one line.
    """
    spelling = replace(spelling, decimal_mark=spelling.decimal_mark or ".")

    def read() -> Iterator[tuple[Cells, Columns]]:
        keys: dict[str, None] = {}
        for cells, found in _parse_blocks(path, types, spelling):
            _require_few(keys := keys | dict.fromkeys(found))
            # A block in which no row has some key is still a part of a file that has it.
            names, count = name_keys(list(keys)), len(cells.lines)
            columns = {name: pa.nulls(count, pa.string() if name in types else None) for name in names}
            columns |= zip(name_keys(found), cells.columns, strict=True)
            for name, value in name_folders(folders or {}, names).items():
                columns[name] = pa.repeat(pa.scalar(value or None, pa.string()), count)
            if found or cells.misfits:
                yield cells, columns

    def read_again() -> Iterator[Columns]:
        for cells, columns in read():
            yield {**dict.fromkeys(types, pa.nulls(len(cells.lines), pa.string())), **columns}

    converter = Converter(types, spelling, Clues(","), read_again)
    for cells, columns in read():
        yield convert_cells(cells, columns, converter)


def _parse_blocks(
    path: Path, types: Mapping[str, str], spelling: Spelling
) -> Iterator[tuple[Cells, list[str]]]:
    head, encoding = spelling.read_head(path, strict=False)
    first, newline, others = (head := head.lstrip().replace("\r", "\n")).partition("\n")
    is_array = head.startswith("[") and not ("]" in first and _WHOLE_LINE.match(others.lstrip()))
    is_spread = bool(newline) and not first.rstrip().endswith("}") and not _WHOLE_LINE.search(head)
    has_lines, line = not is_array and not is_spread, 1
    pending: deque[Future[tuple[Cells, list[str]]]] = deque()
    with closing(_read_blocks(path, encoding, spelling)) as blocks, ThreadPoolExecutor(THREADS) as threads:
        for texts in _cut_lines(blocks) if has_lines else _cut_items(blocks, is_array):
            pending.append(threads.submit(_parse, types, spelling, has_lines, texts, line))
            line += len(texts)
            if len(pending) > THREADS:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _read_blocks(path: Path, encoding: str, spelling: Spelling) -> Generator[bytes, None, None]:
    """Yield the file's text as UTF-8, without a BOM. A last line stays in the block of those before it."""
    decoder, bom = codecs.getincrementaldecoder(encoding)(), codecs.BOM_UTF8
    with open_bytes(path) as stream:
        try:
            while block := stream.read(BLOCK_BYTES):
                text = (block if encoding == "utf_8" else decoder.decode(block).encode()).removeprefix(bom)
                text = text if b"\n" in text or text.count(b"\r") < 2 else text.replace(b"\r", b"\n")
                yield text + b"\n" if len(block) < BLOCK_BYTES and not text.endswith(b"\n") else text
                bom = b""
            decoder.decode(b"", final=True)
        except UnicodeError:
            raise refuse_encoding(path, encoding, spelling.name("encoding")) from None


def _cut_lines(blocks: Iterator[bytes]) -> Iterator[pa.Array]:
    rest = b""
    for block in blocks:
        data = _extend(rest, block)
        if len(ends := np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1):
            yield _slice(data, ends)
        rest = data[ends[-1] if len(ends) else 0 :]
    if rest:
        yield _slice(rest, np.array([len(rest)]))


def _cut_items(blocks: Iterator[bytes], is_array: bool) -> Iterator[pa.Array]:
    """Cut after each item, by the brackets and commas outside strings. An array's own marks become spaces."""
    outside = -1 if is_array else 0
    rest, level = b"", outside
    for block in blocks:
        data = _extend(rest, block)
        plain = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ") if b"\\" in data else data
        places = np.flatnonzero(np.frombuffer(plain.translate(_IS_MARK), np.bool_))
        marks = np.frombuffer(plain, np.uint8)[places]
        is_quote = marks == ord('"')
        counts = ~(is_quote | np.logical_xor.accumulate(is_quote))
        places, marks = places[counts], marks[counts]
        steps = np.isin(marks, list(b"[{")).astype(np.int8) - np.isin(marks, list(b"]}"))
        levels = level + np.cumsum(steps)
        is_own = (levels < 0) | ((levels == 0) & (steps >= 0))
        if len(ends := places[levels <= 0] + 1):
            spaced = np.frombuffer(data, np.uint8).copy()
            spaced[places[is_own]] = ord(" ")
            texts = _slice(spaced, ends)
            yield texts.filter(pc.match_substring_regex(texts, r"\S"))
            data, level = data[ends[-1] :], int(levels[levels <= 0][-1])
        rest = data
    if rest.strip() or level != outside:
        raise BadFileError("its JSON is cut off, or has a bracket or a quote with no partner")


def _extend(rest: bytes, block: bytes) -> bytes:
    if len(rest) > MAX_RECORD_BYTES:
        raise BadFileError(
            f"one of its objects is over {MAX_RECORD_BYTES // 10**6} MB, or is never closed; "
            "write one object for each row, as JSON Lines or in one array"
        )
    return rest + block


def _slice(data: bytes | np.ndarray, ends: np.ndarray) -> pa.Array:
    offsets = pa.py_buffer(np.r_[0, ends].astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(ends), [None, offsets, pa.py_buffer(data)])


def _require_few(keys: Collection[str]) -> None:
    if len(keys) > MAX_KEYS:
        raise BadFileError(f"its objects have over {MAX_KEYS:,} different keys; nest those that are data")


def _parse(
    types: Mapping[str, str], spelling: Spelling, has_lines: bool, raw: pa.Array, first_line: int
) -> tuple[Cells, list[str]]:
    """Return the rows of one block, and their keys. A column that has a declared type is still text."""
    lines = pa.array(np.arange(first_line, first_line + len(raw)))
    texts, misfits = _decode(raw, first_line, spelling), []
    if (members := _take_apart(texts)) is None:
        faults = query_arrow(_FAULTS, v=texts).column(0).combine_chunks()
        is_bad, is_good = pc.not_equal(faults, ""), faults.is_null()
        bad = zip(lines.filter(is_bad).to_pylist(), faults.filter(is_bad).to_pylist(), strict=True)
        misfits = [Misfit(line, "", reason) for line, reason in bad]
        texts, lines = texts.filter(is_good), lines.filter(is_good)
        members = _take_apart(texts) or {}
    if not has_lines and (broken := [misfit.line for misfit in misfits if misfit.reason == _BROKEN]):
        raise BadFileError(f"its item {broken[0]:,} {_BROKEN}")
    columns = []
    for name, (key, values) in zip(name_keys(list(members)), members.items(), strict=True):
        if "decimal" in types.get(name, ""):
            values = _restore_digits(texts, key, values, spelling.decimal_mark or ".")
        values = drop_nulls(values)
        columns.append(read_cells(values, types[name], spelling) if name in types else infer_values(values))
    return Cells(columns, lines, misfits, first_line + len(raw) - 1), list(members)


def _decode(raw: pa.Array, first_line: int, spelling: Spelling) -> pa.Array:
    """Return the lines as text, and refuse the file if a whole line is not UTF-8.

    A line that was cut within a character counts only as broken JSON.
    """
    with suppress(pa.ArrowInvalid):
        return raw.cast(pa.string())
    texts = []
    for line, text in enumerate(raw.to_pylist(), first_line):
        try:
            texts.append(text.decode())
        except UnicodeError:
            if text.rstrip().endswith(b"}"):
                advice = f"save the file as UTF-8, or set {spelling.name('encoding')}"
                raise BadFileError(f"line {line} is not UTF-8 text; {advice}") from None
            texts.append("?")
    return pa.array(texts, pa.string())


def _take_apart(texts: pa.Array) -> dict[str, pa.Array] | None:
    """Return each key's values, or None unless each text is a sound object.

    The first rows mostly show all the keys, which spares a pass over the others.
    """
    for sample in (texts[:SAMPLE_ROWS], texts):
        try:
            if (keys := _list_keys(sample)) is None:
                break
            _require_few(keys)
            members = dict(zip(keys, extract_keys(texts, keys), strict=True))
        except duckdb.InvalidInputException:
            break
        if len(sample) == len(texts) or holds_all(texts, members):
            return members
    return None


def _list_keys(texts: pa.Array) -> list[str] | None:
    """Return the keys in the order in which they first appear, or None if a text has none or repeats one."""
    is_whole = "len(found) > 0 and len(found) = list_unique(found)"
    shapes = query_arrow(f"select json_keys(v) as found, {is_whole} as is_sound from given", v=texts)
    is_sound = not shapes["is_sound"].combine_chunks().false_count
    return list(pc.list_flatten(shapes["found"]).unique().to_pylist()) if is_sound else None


def _restore_digits(texts: pa.Array, key: str, values: pa.Array, mark: str) -> pa.Array:
    """Return a key's values with all the digits that the file gives them.

    DuckDB reads a fraction as a float, so a decimal of over fifteen digits is read again in quotes.
    """
    if not (is_long := pc.match_substring_regex(texts, _LONG_FRACTION)).true_count:
        return values

    def quote(token: re.Match[str]) -> str:
        return token[1] or f'"{token[0].replace(".", mark)}"'

    quoted = [_TOKEN.sub(quote, text) for text in texts.filter(is_long).to_pylist()]
    (exact,) = extract_keys(pa.array(quoted, pa.string()), [key])
    return pc.replace_with_mask(values, is_long, exact)

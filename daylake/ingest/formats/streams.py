"""A file's bytes as delimited text, whether it is plain, packed, a workbook or Parquet, within the limits."""

import bz2
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.ingest.formats.limits import require_little_text

MAX_LINE_BYTES = 1_000_000
MAX_COLUMNS = 10_000
PARQUET_ROWS, PARQUET_BYTES = 250_000, 64_000_000
MAX_EXPANSION, FREE_BYTES = 200, 100_000_000
"""Packed data may expand this many times, once it is past this size."""

PARQUET, _ZIP, _OLD_EXCEL = b"PAR1\x15", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_TEXTS = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
_UNPACKERS: dict[bytes, Callable[[BinaryIO], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda packed: pa.CompressedInputStream(packed, "zstd"),
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
}


class _Expanding(io.RawIOBase):
    def __init__(self, packed: BinaryIO, stream: Any) -> None:
        self.packed, self.stream, self.count = packed, stream, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self.stream.readinto(buffer)
        except (EOFError, zlib.error, lzma.LZMAError, OSError):
            raise BadFileError("its packed data is cut off or damaged") from None
        self.count += count
        if self.count > max(FREE_BYTES, MAX_EXPANSION * self.packed.tell()):
            raise BadFileError(
                f"it expands to more than the limit of {MAX_EXPANSION} times its size; unpack it first"
            )
        return count


def read_start(path: Path) -> bytes:
    """Return the file's first eight bytes, which tell its format."""
    with path.open("rb") as raw:
        return raw.read(8)


def is_packed(path: Path) -> bool:
    """Return whether the file is compressed with gzip, xz, zstd or bzip2."""
    return read_start(path).startswith(tuple(_UNPACKERS))


def is_plain(path: Path) -> bool:
    """Return whether the file's bytes are its text as they stand, so that a reader can seek in it."""
    return not read_start(path).startswith((*_UNPACKERS, PARQUET, _ZIP, b"\0"))


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    """Open the file as a stream of text bytes.

    A compressed file is unpacked, and a workbook or a Parquet file is given as CSV.
    """
    with path.open("rb") as raw:
        start = raw.peek(8)
        if start.startswith(_OLD_EXCEL):
            raise BadFileError("it is an old .xls workbook, or has a password; save it as .xlsx or CSV")
        if start.startswith(_ZIP):
            from daylake.ingest.formats.workbooks import read_workbook

            yield io.BytesIO(read_workbook(path, path.stat().st_ctime_ns))
        elif start.startswith(PARQUET):
            yield _write_as_text(path)
        elif unpack := next((found for mark, found in _UNPACKERS.items() if start.startswith(mark)), None):
            yield cast(BinaryIO, io.BufferedReader(_Expanding(raw, unpack(raw))))
        else:
            # Truncating a log that is being written leaves zero bytes where its old lines were.
            while (start := raw.peek(1)).startswith(b"\0"):
                raw.read(len(start) - len(start.lstrip(b"\0")))
            yield raw


def read_parquet(path: Path) -> Iterator[pa.Table]:
    """Yield a Parquet file's rows in batches. A file with no rows gives one, which has its columns."""
    import pyarrow.parquet

    try:
        with path.open("rb") as raw:
            file = pyarrow.parquet.ParquetFile(raw)
            schema, found = file.schema_arrow, file.metadata
            if not found.num_rows:
                yield file.read()
            size = sum(found.row_group(at).total_byte_size for at in range(found.num_row_groups))
            rows = max(1, min(PARQUET_ROWS, PARQUET_BYTES * found.num_rows // (size + 1)))
            # A text that is repeated is stored once, and is measured before it is copied to each row.
            texts = [field.name for field in schema if field.type in _TEXTS]
            for batch in pyarrow.parquet.ParquetFile(raw, read_dictionary=texts).iter_batches(rows):
                require_little_text(sum(map(_measure_repeats, batch.columns)))
                yield pa.table([*map(pa.Array.cast, batch.columns, schema.types)], names=schema.names)
    except (pa.ArrowException, OSError):
        raise BadFileError("its Parquet data is cut off or damaged") from None


def _measure_repeats(column: pa.Array) -> int:
    if not pa.types.is_dictionary(column.type) or column.type.value_type not in _TEXTS:
        return 0
    return pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0


def _write_as_text(path: Path) -> BinaryIO:
    import pyarrow.csv

    text = io.BytesIO()
    for rows in read_parquet(path):
        flat = [at for at, field in enumerate(rows.schema) if not pa.types.is_nested(field.type)]
        pyarrow.csv.write_csv(
            rows.select(flat), text, pyarrow.csv.WriteOptions(include_header=not text.tell())
        )
        if text.tell() > MAX_EXPANSION * path.stat().st_size:
            require_little_text(text.tell())
    text.seek(0)
    return text

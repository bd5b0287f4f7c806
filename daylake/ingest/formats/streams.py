"""A file's bytes as delimited text, whether it is plain, gzipped or a workbook, within the limits."""

import gzip
import io
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import charset_normalizer

from daylake.errors import BadFileError

ENCODINGS = ["utf_8", "utf_16", "cp932", "cp1252"]
HEAD_BYTES = 4_000_000
MAX_LINE_BYTES = 1_000_000
MAX_COLUMNS = 10_000
MAX_EXPANSION, FREE_BYTES = 200, 100_000_000
"""Gzip data may expand this many times, once it is past this size."""

_GZIP, _ZIP, _OLD_EXCEL = b"\x1f\x8b", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"


class _Expanding(io.RawIOBase):
    def __init__(self, packed: BinaryIO) -> None:
        self.packed, self.stream = packed, gzip.GzipFile(fileobj=packed)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self.stream.readinto(buffer)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise BadFileError("its gzip data is cut off or damaged") from None
        if self.stream.tell() > max(FREE_BYTES, MAX_EXPANSION * self.packed.tell()):
            raise BadFileError(
                f"it expands to more than the limit of {MAX_EXPANSION} times its size; unpack it first"
            )
        return count


def is_plain(path: Path) -> bool:
    with path.open("rb") as raw:
        return not raw.read(4).startswith((_GZIP, _ZIP, b"\0"))


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    with path.open("rb") as raw:
        start = raw.peek(4)
        if start.startswith(_OLD_EXCEL):
            raise BadFileError("it is an old .xls workbook, or has a password; save it as .xlsx or CSV")
        if start.startswith(_ZIP):
            from daylake.ingest.formats.workbooks import read_workbook

            yield io.BytesIO(read_workbook(path, path.stat().st_ctime_ns))
        elif start.startswith(_GZIP):
            yield cast(BinaryIO, io.BufferedReader(_Expanding(raw)))
        else:
            # Truncating a log that is being written leaves zero bytes where its old lines were.
            while (start := raw.peek(1)).startswith(b"\0"):
                raw.read(len(start) - len(start.lstrip(b"\0")))
            yield raw


def read_head(path: Path, size: int = HEAD_BYTES) -> tuple[str, str]:
    """The text that the file starts with, and its encoding."""
    with open_bytes(path) as stream:
        head = stream.read(size)
    if len(head) == size:
        # Whole lines only, and an even length for UTF-16, so that no character is cut in two.
        head = head[: (max(head.rfind(b"\n"), head.rfind(b"\r")) + 1) // 2 * 2 or size]
    # Tables do not read like prose, so no encoding is ruled out for looking messy.
    matches = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=math.inf)
    # Accented UTF-8 is often valid CP932 too, and the library may rank that higher.
    found = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    if found is None or str(found)[:1000].count("\0") > 5:
        raise BadFileError("it is not text in UTF-8, UTF-16, CP932 or CP1252")
    return str(found).removeprefix("\ufeff"), found.encoding

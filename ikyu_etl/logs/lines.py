"""A log file as lines, in blocks, and the checksums by which its lines are known again."""

import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.files.layout import open_bytes
from ikyu_etl.logs.formats import Shape

BLOCK_BYTES = 8_000_000
MAX_LINE_BYTES = 1_000_000

Checksums = npt.NDArray[np.uint32]


@dataclass(frozen=True)
class Scan:
    checksums: Checksums
    """One for each line, header included."""
    terminated: bool
    """False if the last line has no line break, and so may still be growing."""
    first: bytes
    """The first line of data."""


def read_blocks(path: Path, shape: Shape) -> Iterator[bytes]:
    """Whole lines, each ending in \\n but for the file's last. UTF-16 is turned into UTF-8."""
    with open_bytes(path) as stream:
        wide = (
            io.TextIOWrapper(stream, shape.encoding, "replace")
            if shape.encoding.startswith("utf_16")
            else None
        )
        rest, first = b"", True
        while chunk := wide.read(BLOCK_BYTES // 2).encode() if wide else stream.read(BLOCK_BYTES):
            chunk = rest + (chunk.removeprefix(b"\xef\xbb\xbf") if first else chunk)
            first, held = False, b""
            if b"\r" in chunk:
                held = b"\r" if chunk.endswith(b"\r") else b""
                chunk = chunk[: len(chunk) - len(held)].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = chunk.rfind(b"\n") + 1
            rest = chunk[end:] + held
            if len(rest) > MAX_LINE_BYTES:
                raise BadFileError(f"it has a line longer than the limit of {MAX_LINE_BYTES // 10**6} MB")
            if end:
                yield chunk[:end]
        if rest:
            yield rest.replace(b"\r", b"\n")


def scan(path: Path, shape: Shape) -> Scan:
    parts, first, block, seen = [np.empty(0, np.uint32)], b"", b"\n", 0
    for block in read_blocks(path, shape):
        lines = block.splitlines()
        parts.append(np.fromiter(map(zlib.crc32, lines), np.uint32, len(lines)))
        first = first or next(filter(bytes.strip, lines[max(0, shape.header_lines - seen) :]), b"")
        seen += len(lines)
    return Scan(np.concatenate(parts), block.endswith(b"\n"), first)


def read_lines(path: Path, shape: Shape, start: int, expected: Checksums) -> Iterator[tuple[int, pa.Array]]:
    """Trimmed lines from index `start` to the end of the scan, with the index of each block's first."""
    seen = 0
    for block in read_blocks(path, shape):
        data = np.frombuffer(block, np.uint8)
        ends = np.flatnonzero(data == ord("\n")) + 1
        offsets = np.concatenate([[0], ends, [] if block.endswith(b"\n") else [len(block)]]).astype(np.int32)
        low, high = max(0, start - seen), min(len(offsets) - 1, len(expected) - seen)
        if low < high:
            for at in (low, high - 1):
                if zlib.crc32(block[offsets[at] : offsets[at + 1]].rstrip(b"\n")) != expected[seen + at]:
                    raise BadFileError("it changed while it was being read; the next run reads it again")
            lines = pa.Array.from_buffers(
                pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(block)]
            )
            yield seen + low, pc.ascii_trim(_decode(lines[low:high], shape.encoding), " \n\0")
        seen += len(offsets) - 1
    if seen < len(expected):
        raise BadFileError("it changed while it was being read; the next run reads it again")


def _decode(lines: pa.Array, encoding: str) -> pa.Array:
    encoding = "utf_8" if encoding.startswith("utf_16") else encoding
    if encoding == "utf_8":
        try:
            return lines.cast(pa.string())
        except pa.ArrowInvalid:
            pass
    return pa.array([line.decode(encoding, "replace") for line in lines.to_pylist()], pa.string())

"""A log file as lines, in blocks, and the checksums by which its lines are known again."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest.formats.streams import MAX_LINE_BYTES, is_plain, open_bytes
from daylake.ingest.logs.formats import Shape

BLOCK_BYTES, FIRST_BYTES = 1_000_000, 8_000
UNDECODABLE, OVERLONG = "\x01", "\x02"
"""What stands for a line that cannot be kept, so that it is rejected by its number."""

Checksums = npt.NDArray[np.uint32]
_Words = npt.NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)


class Position(NamedTuple):
    """The start of a line in a plain file, from which it can be read without what comes before."""

    line: int = 0
    offset: int = 0
    size: int = 0
    """The bytes before it, once every line ends in a bare \\n."""
    total: int = 0
    """The running sum of their whole words."""
    checksum: int = 0
    """That of the line before it."""


START = Position()


@dataclass(frozen=True)
class Block:
    """Whole lines, each ending in \\n but for the file's last."""

    data: memoryview
    index: int
    """That of its first line."""
    ends: npt.NDArray[np.intp]
    """Where each line's text ends."""
    checksums: Checksums
    """For each line, a checksum of the file up to the end of its text."""
    following: Position | None

    @property
    def may_have_blanks(self) -> bool:
        """Whether any line starts as a blank one or a comment would."""
        starts = np.frombuffer(self.data, np.uint8)[np.append(0, self.ends[:-1] + 1)]
        return bool((starts <= ord(",")).any() or (starts == ord(";")).any())

    def decode(self, encoding: str) -> pa.Array:
        """Return the block's lines as trimmed text."""
        offsets = np.minimum(np.append(0, self.ends + 1), len(self.data)).astype(np.int32)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.data)]
        lines = pa.Array.from_buffers(pa.binary(), len(self.ends), buffers)
        return pc.ascii_trim(_decode(lines, self.data, encoding), " \n\0")


@dataclass
class Scan:
    """What identifies a file's lines, header included, gathered from its blocks."""

    positions: list[Position] = field(default_factory=list)
    terminated: bool = True
    """False if the last line has no line break, and so may still be growing."""
    parts: list[Checksums] = field(default_factory=lambda: [np.empty(0, np.uint32)])

    def add(self, block: Block) -> None:
        """Take in the file's next block."""
        self.parts.append(block.checksums)
        self.positions += [block.following] if block.following else []
        self.terminated = block.data[-1] == ord("\n")

    @property
    def checksums(self) -> Checksums:
        """The checksums of all the lines so far."""
        self.parts = [np.concatenate(self.parts)] if len(self.parts) > 1 else self.parts
        return self.parts[0]


def _unify_breaks(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _cut_blocks(
    stream: BinaryIO, shape: Shape, is_start: bool, size: int
) -> Iterator[tuple[memoryview, int | None]]:
    """Yield each block, with how many bytes beyond it have been read, if known. UTF-16 becomes UTF-8."""
    is_wide = shape.encoding.startswith(("utf_16", "utf_32"))
    wide = io.TextIOWrapper(stream, shape.encoding, "replace") if is_wide else None
    rest, is_skipping = b"", False
    while chunk := wide.read(size // 2).encode() if wide else stream.read(size):
        chunk = rest + (chunk.removeprefix(b"\xef\xbb\xbf") if is_start else chunk)
        is_start, held = False, b""
        if b"\r" in chunk:
            held = b"\r" if chunk.endswith(b"\r") else b""
            chunk = _unify_breaks(chunk[: len(chunk) - len(held)])
        if is_skipping:
            _, mark, chunk = chunk.partition(b"\n")
            is_skipping = not mark
        end = chunk.rfind(b"\n") + 1
        rest = chunk[end:] + held
        if end:
            yield memoryview(chunk)[:end], None if wide else len(rest)
        if len(rest) > MAX_LINE_BYTES:
            rest, is_skipping = b"", True
            yield memoryview(OVERLONG.encode() + b"\n"), None
    if rest:
        yield memoryview(_unify_breaks(rest)), None


def _find_ends(block: memoryview) -> npt.NDArray[np.intp]:
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n"))
    return ends if block[-1] == ord("\n") else np.append(ends, len(block))


def _mix(words: _Words, places: _Words) -> _Words:
    """Return a hash of each word with its place. The array `places` is overwritten."""
    mixed = places
    mixed += words
    mixed *= _ODD
    mixed ^= mixed >> np.uint64(32)
    mixed *= _ODD
    return mixed


def _sum_before(values: _Words, places: npt.NDArray[np.intp]) -> _Words:
    """Return, for each of the ascending places, the sum of the values before it."""
    starts = np.append(0, places)
    sums: _Words = np.add.reduceat(values, starts)[:-1]
    # For an empty stretch, `reduceat` gives the value there.
    sums[starts[:-1] == places] = 0
    return np.cumsum(sums)


def read_blocks(
    path: Path, shape: Shape, start: Position = START, block_bytes: int | None = None
) -> Iterator[Block]:
    """Yield the file's lines in blocks, with their checksums.

    A line's checksum is a running sum of the file's 8-byte words, each mixed with its place.
    That is a few array operations for a block, where a library hash would take a Python call for each line.
    It is part of the home's format.
    """
    line, size, total, tail = start.line, start.size, np.array([start.total], np.uint64), b""
    can_seek = is_plain(path)
    with open_bytes(path) as stream:
        if start.offset:
            stream.seek(max(0, start.offset - 16))
            tail = _unify_breaks(stream.read(min(16, start.offset)))[-8:][8 - size % 8 :]
        for data, beyond in _cut_blocks(stream, shape, not start.offset, block_bytes or BLOCK_BYTES):
            ends, length = _find_ends(data), len(tail) + len(data)
            padded = b"".join([tail, data, bytes(8 - length % 8)])
            words, (at, used) = np.frombuffer(padded, "<u8"), np.divmod(ends + len(tail), 8)
            places = np.arange(size // 8, size // 8 + len(words), dtype=np.uint64)
            places *= _ODD
            kept = (np.uint64(1) << (used * 8).astype(np.uint64)) - np.uint64(1)
            partial = _mix(words[at] & kept, places[at])
            sums = total + _sum_before(_mix(words, places), np.append(at, length // 8))
            checksums = ((sums[:-1] + partial) >> np.uint64(32)).astype(np.uint32)
            tail, size, total = padded[length // 8 * 8 : length], size + len(data), sums[-1:]
            following = None
            if can_seek and beyond is not None and len(data) >= 8:
                offset = stream.tell() - beyond
                following = Position(line + len(ends), offset, size, int(total[0]), int(checksums[-1]))
            yield Block(data, line, ends, checksums, following)
            line += len(ends)


def read_first(path: Path, shape: Shape) -> tuple[bytes, tuple[int, int]] | None:
    """Return the first line of data with its index and checksum, or None if there is none."""
    for block in read_blocks(path, shape, block_bytes=FIRST_BYTES):
        for at, line in enumerate(io.BytesIO(block.data)):
            if block.index + at >= shape.header_lines and line.strip():
                return line.removesuffix(b"\n"), (block.index + at, int(block.checksums[at]))
    return None


def _decode(lines: pa.Array, block: memoryview, encoding: str) -> pa.Array:
    if np.frombuffer(block, np.uint8).max() < 128:
        return lines.view(pa.string())
    if encoding.startswith("utf"):
        encoding = "utf_8"
        with suppress(pa.ArrowInvalid):
            return lines.cast(pa.string())
    return pa.array([_decode_line(line, encoding) for line in lines.to_pylist()], pa.string())


def _decode_line(line: bytes, encoding: str) -> str:
    try:
        return line.decode(encoding)
    except UnicodeError:
        return UNDECODABLE

"""Looking over the files that have changed: each one's format, and what identifies its lines."""

import hmac
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.errors import BadFileError
from daylake.ingest.formats.streams import is_plain
from daylake.ingest.listing import share_out
from daylake.ingest.logs import briefs
from daylake.ingest.logs.briefs import Brief
from daylake.ingest.logs.checksums import ChecksumFiles
from daylake.ingest.logs.formats import Shape
from daylake.ingest.logs.lines import START, Position, Scan, read_blocks, read_first
from daylake.ingest.logs.notes import Log, LogNotes
from daylake.ingest.logs.shapes import ShapeFinder
from daylake.ingest.tracker import Change

MAX_PIECES = 200
INSPECTED_BYTES = 30_000_000
"""The size of the files that make one task."""


@dataclass(frozen=True)
class Found:
    """What is known of a file that has changed."""

    change: Change
    refusal: str | None = None
    shape: Shape | None = None
    log: Log | None = None
    """None for a file with no line of data yet. It has no lines until the file has been scanned."""
    completes: bool = False
    """Whether its first line finishes the only line of the log that it was."""
    positions: Sequence[Position] = ()
    """Some places from which it can be read."""
    known: tuple[int, int] | None = None
    """The index and checksum of the last whole line that has been seen."""

    @property
    def name(self) -> str:
        """The file's name in the source."""
        return self.change.file.name


def inspect(pool: Pool, brief: Brief, notes: LogNotes, changes: Sequence[Change]) -> list[Found]:
    """Return what each file is. One that starts like no other is new, and is scanned as it is parsed."""

    def look(changes: Sequence[Change], starts: Collection[str]) -> dict[str, Found]:
        groups = share_out(changes, lambda change: change.record.size, INSPECTED_BYTES)
        results = pool.map(partial(_inspect, brief, notes, starts), groups)
        return {one.name: one for group in results for one in group}

    found = look(changes, {log.first for log in notes.logs.values()})
    starts = Counter(one.log.first for one in found.values() if one.log)
    twins = [
        one.change for one in found.values() if one.log and not one.log.lines and starts[one.log.first] > 1
    ]
    return list((found | look(twins, starts)).values())


def _inspect(
    brief: Brief, notes: LogNotes, starts: Collection[str], task: Task, changes: Sequence[Change]
) -> list[Found]:
    """Scan the files that have one of these first lines, and those that are large enough to be cut."""
    checksums, shapes, key = ChecksumFiles(task.store), ShapeFinder(brief.rules), brief.read_key()
    found, scans = list[Found](), list[tuple[Found, Log | None, Scan]]()
    for change in changes:
        file = notes.files.get(change.file.name)
        was = notes.logs[file.log] if file else None
        try:
            one = _open(change, was, shapes, key)
            is_large = change.record.size > 2 * briefs.TASK_BYTES and is_plain(change.file.path)
            if one.log and (one.log.first in starts or one.completes or is_large or notes.omits(change)):
                start = Position(*file.position) if file and change.is_grown else START
                scans.append((one, was, _scan(one, was, start, checksums)))
            else:
                found.append(one)
        except (BadFileError, OSError) as error:
            found.append(Found(change, str(error)))
    return sorted([*found, *record_scans(scans, checksums)], key=lambda one: one.name)


def _open(change: Change, was: Log | None, shapes: ShapeFinder, key: bytes) -> Found:
    if not (shape := shapes.find(change.file.path)) or not (start := read_first(change.file.path, shape)):
        return Found(change)
    first, known = start
    is_unfinished = was and not was.terminated and was.records == 1 and len(first) > was.first_length
    completes = bool(was and is_unfinished and _digest(key, first[: was.first_length]) == was.first)
    return Found(change, None, shape, Log(_digest(key, first), len(first), "", 0, True), completes, (), known)


def _digest(key: bytes, line: bytes) -> str:
    return hmac.digest(key, line, "sha256").hex()[:32]


def _scan(one: Found, was: Log | None, start: Position, checksums: ChecksumFiles) -> Scan:
    """Scan the file's lines. The scan goes on from `start` if the stored checksums lead up to it."""
    assert one.shape
    seen = Scan([START])
    if (
        was
        and 0 < start.line <= was.lines
        and (known := checksums.load(was))[start.line - 1] == start.checksum
    ):
        seen = Scan([start], True, [known[: start.line]])
    for block in read_blocks(one.change.file.path, one.shape, seen.positions[0]):
        seen.add(block)
    return seen


def record_scans(scans: Sequence[tuple[Found, Log | None, Scan]], checksums: ChecksumFiles) -> list[Found]:
    """Store the checksums that each file's earlier log lacks, and give its new log its lines."""
    kept = [_count_kept(was, seen, checksums) for _, was, seen in scans]
    parts = [seen.checksums[start:] for (*_, seen), start in zip(scans, kept, strict=True)]
    name, offset, found = checksums.save(parts) if scans else "", 0, []
    for (one, was, seen), start in zip(scans, kept, strict=True):
        assert one.log
        log = one.log._replace(
            checksums=name, lines=len(seen.checksums), terminated=seen.terminated, offset=offset
        )
        if was and start:
            appended = [*(piece for piece in was.appended if piece[0] < start), (start, name, offset)]
            log = log._replace(checksums=was.checksums, offset=was.offset, appended=appended)
        last = log.whole_lines - 1
        known = (last, int(seen.checksums[last])) if last >= 0 else None
        found.append(replace(one, log=log, positions=seen.positions, known=known))
        offset += log.lines - start
    return found


def _count_kept(was: Log | None, seen: Scan, checksums: ChecksumFiles) -> int:
    """Return the lines of a grown file whose checksums are stored already."""
    if not was or len(was.appended) >= MAX_PIECES or len(seen.checksums) <= was.whole_lines:
        return 0
    lines = was.whole_lines
    return lines if np.array_equal(checksums.load(was)[:lines], seen.checksums[:lines]) else 0

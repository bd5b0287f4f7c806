"""Looking over the files that have changed: each one's format, and what identifies its lines."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np

from daylake import BadFileError
from daylake.ingest import Change, group_by_size
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.formats import Shape
from ikyu_etl.logs.lines import START, Checksums, Position, Scan, read_first, scan
from ikyu_etl.logs.loading import WORKERS
from ikyu_etl.logs.notes import Log, LogNotes
from ikyu_etl.logs.shapes import ShapeFinder
from ikyu_etl.masking import Masker

GROUP_BYTES = 8_000_000
MAX_PIECES = 200


@dataclass(frozen=True)
class Found:
    change: Change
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
        return self.change.file.name


class Inspector:
    """Files that cannot be read are added to `refused`."""

    def __init__(
        self,
        notes: LogNotes,
        checksums: ChecksumFiles,
        masker: Masker,
        shapes: ShapeFinder,
        refused: dict[str, str],
    ) -> None:
        self.notes, self.checksums, self.masker = notes, checksums, masker
        self.shapes, self.refused = shapes, refused

    def inspect(self, changes: Sequence[Change], scans_all: bool = False) -> list[Found]:
        """A file that starts like no other is a new log, and is scanned only as it is parsed."""
        with ThreadPoolExecutor(WORKERS) as pool:
            found = [one for one in map(self._open, changes) if one]
            starts = Counter(
                log.first for log in [*self.notes.logs.values(), *(o.log for o in found if o.log)]
            )
            related = [
                one for one in found if one.log and (scans_all or one.completes or starts[one.log.first] > 1)
            ]
            groups = group_by_size(related, lambda one: one.change.record.size, GROUP_BYTES)
            scanned = {one.name: one for group in pool.map(self._scan, groups) for one in group}
        return [scanned.get(one.name, one) for one in found if one.name not in self.refused]

    def _find_earlier(self, name: str) -> Log | None:
        return self.notes.logs[file.log] if (file := self.notes.files.get(name)) else None

    def _open(self, change: Change) -> Found | None:
        file = change.file
        try:
            if not (shape := self.shapes.find(file.path)) or not (start := read_first(file.path, shape)):
                return Found(change)
        except (BadFileError, OSError) as error:
            self.refused[file.name] = str(error)
            return None
        first, known = start
        was, log = self._find_earlier(file.name), Log(self.masker.digest(first), len(first), "", 0, True)
        return Found(change, shape, log, bool(was and _completes(was, first, self.masker)), known=known)

    def _scan(self, group: Sequence[Found]) -> list[Found]:
        scans = []
        for one in group:
            assert one.shape
            start, known = self._find_start(one)
            try:
                seen = scan(one.change.file.path, one.shape, start)
            except (BadFileError, OSError) as error:
                self.refused[one.name] = str(error)
            else:
                scans.append((one, Scan([start, *seen.positions], seen.terminated, [known, *seen.parts])))
        return self.record(scans)

    def _find_start(self, one: Found) -> tuple[Position, Checksums]:
        """Where a file that has only grown goes on, and the checksums of its lines up to there."""
        if one.change.is_grown and (was := self._find_earlier(one.name)):
            start, known = Position(*self.notes.files[one.name].position), self.checksums.load(was)
            if 0 < start.line <= len(known) and known[start.line - 1] == start.checksum:
                return start, known[: start.line]
        return START, np.empty(0, np.uint32)

    def record(self, scans: Sequence[tuple[Found, Scan]]) -> list[Found]:
        """Store the checksums that are new, and give each file's log its lines."""
        earlier = [self._find_earlier(one.name) for one, _ in scans]
        kept = [
            _count_kept(was, seen.checksums, self.checksums)
            for was, (_, seen) in zip(earlier, scans, strict=True)
        ]
        parts = [seen.checksums[start:] for (_, seen), start in zip(scans, kept, strict=True)]
        name, offset, found = self.checksums.save(parts) if scans else "", 0, []
        for (one, seen), was, start in zip(scans, earlier, kept, strict=True):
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


def _count_kept(was: Log | None, now: Checksums, checksums: ChecksumFiles) -> int:
    """The lines of a grown file whose checksums are stored already."""
    if not was or len(was.appended) >= MAX_PIECES or len(now) <= was.whole_lines:
        return 0
    lines = was.whole_lines
    return lines if np.array_equal(checksums.load(was)[:lines], now[:lines]) else 0


def _completes(was: Log, first: bytes, masker: Masker) -> bool:
    unfinished = not was.terminated and was.records == 1 and len(first) > was.first_length
    return unfinished and masker.digest(first[: was.first_length]) == was.first

"""The one loop over a source's changed files: parse them on the pool, then accept or refuse each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.errors import BadFileError
from daylake.ingest.formats.contract import Batch, Input, Parser, Stretch
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.pieces import Piece, copy_piece, plan_pieces
from daylake.ingest.listing import LOCAL_TASK_BYTES, REMOTE_TASK_BYTES, SourceFile, share_out
from daylake.ingest.parts import HELD_BYTES, Named, Parsed, Part, Write, join_pieces, spool, write_parts
from daylake.ingest.tracker import Tracker

PIECE_BYTES, SMALL_BYTES = 128_000_000, 1_500_000
STRETCH_TASK_BYTES = 16_000_000
UNREADABLE = (BadFileError, PermissionError, FileNotFoundError)

Extent = tuple[SourceFile, Piece | Stretch | None]
"""One piece of a file, or all of it."""
Listing = Callable[[], Iterable[SourceFile]]
Outcome = Parsed | str
"""What was read, or why it was refused."""


@dataclass(frozen=True)
class Driver:
    """The loop that runs one parser over files, and writes their rows into parts."""

    parse: Parser
    spelling: Spelling | None = None
    """If it is given, a cluster reads each large delimited file in pieces."""
    piece_bytes: int = PIECE_BYTES
    parse_together: Callable[[Sequence[Input], Path], Mapping[str, Iterable[Batch]]] | None = None
    """A shortcut for many small files. It is also given a scratch folder.

    It returns, by name, what `parse` would give for as many of the files as it can.
    """
    write: Write = write_parts
    """Turns batches into parts."""
    held_bytes: int = HELD_BYTES
    """Batches are held in memory until they reach this size."""
    mixes_files: bool = True
    """Whether small files may share a part."""
    check: Callable[[Sequence[Part]], None] = lambda parts: None
    """Is given all the parts of a file, and may raise `BadFileError` to refuse it."""

    def land(
        self, pool: Pool, tracker: Tracker, list_again: Listing = list, accepts: bool = True
    ) -> dict[str, Parsed]:
        """Read the tracker's changed files and enter each in it. Return, by name, what was not refused.

        Without `accepts`, it is left to the caller to accept the files that have rows.
        """
        read, changes = {}, tracker.changes.values()
        outcomes = self.read(pool, [change.file for change in changes], list_again)
        for change, outcome in zip(changes, outcomes, strict=True):
            if isinstance(outcome, str):
                tracker.refused[change.file.name] = outcome
                continue
            if not outcome.rows:
                tracker.pass_over(change)
            elif accepts:
                tracker.accept(change, outcome.rows)
            read[change.file.name] = outcome
        return read

    def append(self, pool: Pool, stretches: Sequence[tuple[SourceFile, Stretch]]) -> list[Outcome]:
        """Parse these stretches of growing files, and return each one's outcome.

        Tasks are made smaller where there would be too few for all cores.
        """
        total = sum(map(_measure, stretches))
        return self._spread(pool, stretches, min(self.piece_bytes, max(STRETCH_TASK_BYTES, total // 8)))

    def read(self, pool: Pool, files: Sequence[SourceFile], list_again: Listing = list) -> list[Outcome]:
        """Parse the files, and return each outcome. A file whose pieces leave any doubt is read whole."""
        stamps = {file.name: file.stamp() for file in files}
        extents = [(file, piece) for file in files for piece in self._cut(pool, file)]
        found: dict[str, list[Outcome]] = {}
        for (file, _), outcome in zip(extents, self._spread(pool, extents), strict=True):
            found.setdefault(file.name, []).append(outcome)
        outcomes = {name: pieces[0] for name, pieces in found.items() if len(pieces) == 1}
        # The pieces of a file that was replaced meanwhile may be of two versions.
        for file in list_again() if len(outcomes) < len(found) else ():
            is_cut = len(found.get(file.name, ())) > 1
            if is_cut and file.stamp() == stamps[file.name] and (whole := join_pieces(found[file.name])):
                outcomes[file.name] = whole
        left = [(file, None) for file in files if file.name not in outcomes]
        outcomes |= {file.name: one for (file, _), one in zip(left, self._spread(pool, left), strict=True)}
        return [self._check(outcomes[file.name]) for file in files]

    def _check(self, outcome: Outcome) -> Outcome:
        try:
            if isinstance(outcome, Parsed):
                self.check(outcome.parts)
        except BadFileError as error:
            return str(error)
        return outcome

    def _cut(self, pool: Pool, file: SourceFile) -> Sequence[Piece | None]:
        # Reading the file whole names any fault.
        with suppress(*UNREADABLE):
            if pool.spread and self.spelling and file.size >= 2 * self.piece_bytes:
                with file.open() as stream:
                    pieces = plan_pieces(
                        stream, file.size, self.piece_bytes, self.spelling, pool.here.scratch
                    )
                return pieces or [None]
        return [None]

    def _spread(self, pool: Pool, extents: Sequence[Extent], limit: int = 0) -> list[Outcome]:
        if self.mixes_files and not limit:
            limit = REMOTE_TASK_BYTES if pool.spread else LOCAL_TASK_BYTES
        groups = share_out(extents, _measure, limit)
        size = sum(_measure(one) for one in extents if isinstance(one[1], Stretch))
        return [outcome for group in pool.map(self._read_group, groups, size) for outcome in group]

    def _read_group(self, task: Task, extents: Sequence[Extent]) -> list[Outcome]:
        outcomes, shared, sharers = list[Outcome](), list[Named](), list[Parsed]()
        ready = self._parse_together(task, extents)
        for place, (file, piece) in enumerate(extents):
            try:
                parsed, rest = self._read_one(task, file, piece, ready.get(place))
                if isinstance(piece, Piece) or not self.mixes_files:
                    parsed.parts += self.write(task, rest)
                else:
                    shared += rest
                    sharers.append(parsed)
                outcomes.append(parsed)
            except UNREADABLE as error:
                outcomes.append(str(error))
        if shared:
            max(sharers, key=lambda one: one.rows > 0).parts += self.write(task, shared)
        return outcomes

    def _read_one(
        self, task: Task, file: SourceFile, piece: Piece | Stretch | None, ready: Iterable[Batch] | None
    ) -> tuple[Parsed, list[Named]]:
        """Return what the extent gives, and its last batches, which are not written yet."""
        parsed = Parsed(may_be_bad=isinstance(piece, Stretch))
        if ready is None:
            with _open(task, file, piece) as given:
                parsed.header_end = parsed.last_line = given.layout.header_end if given.layout else 0
                rest = spool(task, file.name, self.parse(given), parsed, self.write, self.held_bytes)
        else:
            rest = [(file.name, batch) for batch in ready]
            for _, batch in rest:
                parsed.add(batch)
        if not piece:
            parsed.require_mostly_valid()
        return parsed, rest

    def _parse_together(self, task: Task, extents: Sequence[Extent]) -> dict[int, Iterable[Batch]]:
        """Return the batches of the small extents, by their places."""
        # Reading each file alone names any fault.
        with ExitStack() as stack, suppress(*UNREADABLE):
            small = {one[0].name: at for at, one in enumerate(extents) if _measure(one) < SMALL_BYTES}
            if self.parse_together and len(small) > 1:
                inputs = [stack.enter_context(_open(task, *extents[at])) for at in small.values()]
                return {
                    small[name]: found for name, found in self.parse_together(inputs, task.scratch).items()
                }
        return {}


def _measure(extent: Extent) -> int:
    """Return the extent's size in bytes. A piece of a delimited file always counts as a whole task."""
    file, piece = extent
    if isinstance(piece, Stretch):
        return piece.end - piece.start
    return PIECE_BYTES if piece else file.size


@contextmanager
def _open(task: Task, file: SourceFile, piece: Piece | Stretch | None) -> Iterator[Input]:
    if piece is None:
        with file.borrow() as path:
            yield Input(file.name, path)
    elif isinstance(piece, Stretch):
        yield Input(file.name, file.fetch_part(piece.start, piece.end), context=piece.context)
    else:
        with file.open() as stream:
            layout = copy_piece(stream, piece, path := task.scratch / uuid4().hex)
        yield Input(file.name, path, layout, piece.is_last)

"""The one loop over a source's changed files: parse them on the pool, then accept or refuse each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from uuid import uuid4

from daylake.engines.pool import Pool
from daylake.engines.tasks import Task
from daylake.errors import BadFileError
from daylake.ingest.contract import Input, Parser
from daylake.ingest.formats.pieces import Piece, copy_piece, plan_pieces
from daylake.ingest.formats.values import Spelling
from daylake.ingest.listing import SourceFile, group_by_size
from daylake.ingest.parts import Named, Parsed, Writer, join_pieces, spool
from daylake.ingest.rejects import require_mostly_valid
from daylake.ingest.tracker import Change, Tracker

PIECE_BYTES = 128_000_000
LOCAL_TASK_BYTES, REMOTE_TASK_BYTES = 3_000_000, 30_000_000
"""Small files share a task until they reach this size."""
UNREADABLE = (BadFileError, PermissionError, FileNotFoundError)

Extent = tuple[SourceFile, Piece | None]
"""One piece of a file, or all of it."""
Outcome = Parsed | str
"""What was read, or why it was refused."""


@dataclass(frozen=True)
class Driver:
    """Runs one parser over files."""

    parse: Parser
    writer: Writer = field(default_factory=Writer)
    spelling: Spelling | None = None
    """If it is given, a cluster reads each large delimited file in pieces."""
    piece_bytes: int = PIECE_BYTES

    def land(
        self,
        pool: Pool,
        tracker: Tracker,
        changes: Sequence[Change],
        list_again: Callable[[], Iterable[SourceFile]] = list,
    ) -> dict[str, Parsed]:
        """Read the changed files and enter each in the tracker. Return, by name, what was not refused."""
        read = {}
        outcomes = self.read(pool, [change.file for change in changes], list_again)
        for change, outcome in zip(changes, outcomes, strict=True):
            if isinstance(outcome, str):
                tracker.refused[change.file.name] = outcome
                continue
            if outcome.rows:
                tracker.accept(change, outcome.rows)
            else:
                tracker.pass_over(change)
            read[change.file.name] = outcome
        return read

    def read(
        self, pool: Pool, files: Sequence[SourceFile], list_again: Callable[[], Iterable[SourceFile]] = list
    ) -> list[Outcome]:
        """Return each file's outcome. A file whose pieces leave any doubt is read whole."""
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
        return [outcomes[file.name] for file in files]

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

    def _spread(self, pool: Pool, extents: Sequence[Extent]) -> list[Outcome]:
        limit = REMOTE_TASK_BYTES if pool.spread else LOCAL_TASK_BYTES
        groups = group_by_size(extents, lambda extent: limit if extent[1] else extent[0].size, limit)
        return [outcome for group in pool.map(self._read_group, list(groups)) for outcome in group]

    def _read_group(self, task: Task, extents: Sequence[Extent]) -> list[Outcome]:
        outcomes, shared = list[Outcome](), list[Named]()
        for file, piece in extents:
            try:
                with _open(task, file, piece) as given:
                    start = given.layout.header_end if given.layout else 0
                    parsed = Parsed(start, start)
                    rest = spool(task, self.writer, file.name, self.parse(given), parsed)
                if not piece:
                    require_mostly_valid(parsed.rejects, parsed.rows)
                if self.writer.mixes_files and not piece:
                    shared += rest
                else:
                    parsed.parts += self.writer.write(task, rest)
                outcomes.append(parsed)
            except UNREADABLE as error:
                outcomes.append(str(error))
        if shared:
            first = next(at for at, (file, _) in enumerate(extents) if file.name == shared[0][0])
            owner = outcomes[first]
            assert isinstance(owner, Parsed)
            owner.parts += self.writer.write(task, shared)
        return outcomes


@contextmanager
def _open(task: Task, file: SourceFile, piece: Piece | None) -> Iterator[Input]:
    if piece is None:
        with file.borrow() as path:
            yield Input(file.name, path)
    else:
        with file.open() as stream:
            layout = copy_piece(stream, piece, path := task.scratch / uuid4().hex)
        yield Input(file.name, path, layout, piece.is_last)

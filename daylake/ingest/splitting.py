"""Reading files in tasks, the large ones in pieces. A file whose pieces leave any doubt is read whole."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from daylake.errors import BadFileError
from daylake.ingest.formats.pieces import Piece, plan_pieces
from daylake.ingest.formats.values import Spelling
from daylake.ingest.listing import SourceFile
from daylake.ingest.rejects import Reject, require_mostly_valid

PIECE_BYTES = 128_000_000
SPARE_REJECTS = 10_000
"""A file is given up part way once its bad rows outnumber the others by more than this."""
UNREADABLE = (BadFileError, PermissionError, FileNotFoundError)

P = TypeVar("P")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)
Extent = tuple[SourceFile, Piece | None]
"""One piece of a file, or all of it."""


class Spread(Protocol):
    """Does the work for each task, on threads or executors, and gives the results in order."""

    def __call__(self, work: Callable[[Any], T], tasks: Sequence[Any], /) -> Iterable[T]: ...


@dataclass
class Parsed(Generic[P]):
    """What a file or a piece has given so far. `parts` are the reader's own records of what it wrote."""

    header_end: int = 0
    last_line: int = 0
    rows: int = 0
    parts: list[P] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)
    reject_lead: int = 0
    """The most by which bad rows can have outnumbered the others, at any point."""

    def count(self, rows: int, rejects: Sequence[Reject], last_line: int) -> None:
        self.rejects += rejects
        self.reject_lead = max(self.reject_lead, len(self.rejects) - self.rows)
        self.rows, self.last_line = self.rows + rows, last_line

    def give_up_if_bad(self) -> None:
        require_mostly_valid(self.rejects, self.rows + SPARE_REJECTS)


def join_pieces(pieces: Sequence[Parsed[P] | None], move: Callable[[P, int], P]) -> Parsed[P] | None:
    """What reading the file whole gives, or None if that might be a refusal.

    `move` gives a part whose lines are that much further down in the file than in their piece.
    """
    whole = Parsed[P]()
    for piece in pieces:
        if piece is None or len(whole.rejects) - whole.rows + piece.reject_lead > SPARE_REJECTS:
            return None
        shift = whole.last_line - piece.header_end if whole.last_line else 0
        whole.rejects += [Reject(line + shift, reason) for line, reason in piece.rejects]
        whole.parts += [move(part, shift) for part in piece.parts]
        whole.last_line, whole.rows = piece.last_line + shift, whole.rows + piece.rows
    return whole


class PieceReader(Protocol[R_co]):
    @property
    def spelling(self) -> Spelling: ...

    def read(self, file: SourceFile) -> R_co: ...

    def read_piece(self, file: SourceFile, piece: Piece) -> Any:
        """None if anything is wrong with it. Only the whole file shows whether that is a fault, and where."""

    def join(self, file: SourceFile, pieces: Sequence[Any]) -> R_co | None:
        """None has the file read whole."""


def read_in_pieces(
    reader: PieceReader[T],
    files: Sequence[SourceFile],
    spread: Spread,
    piece_bytes: int,
    list_again: Callable[[], Iterable[SourceFile]],
) -> list[T]:
    stamps = {file.name: file.stamp() for file in files}
    plans = {file: _plan(file, piece_bytes, reader.spelling) for file in files}
    uncut: Sequence[Piece | None] = [None]
    extents = [(file, piece) for file in files for piece in plans[file] or uncut]
    outcomes, pieces = dict[SourceFile, T](), dict[SourceFile, list[Any]]()
    for (file, piece), result in zip(extents, spread(partial(_read, reader), extents), strict=True):
        if piece:
            pieces.setdefault(file, []).append(result)
        else:
            outcomes[file] = result
    # The pieces of a file that was replaced meanwhile may be of two versions.
    now = {file.name: file.stamp() for file in list_again()} if pieces else {}
    for file, results in pieces.items():
        if now.get(file.name) == stamps[file.name] and (whole := reader.join(file, results)):
            outcomes[file] = whole
    if left := [file for file in files if file not in outcomes]:
        outcomes.update(zip(left, spread(partial(_read, reader), [(f, None) for f in left]), strict=True))
    return [outcomes[file] for file in files]


def _plan(file: SourceFile, piece_bytes: int, spelling: Spelling) -> list[Piece]:
    try:
        if file.size < 2 * piece_bytes:
            return []
        with file.open() as stream, tempfile.TemporaryDirectory() as scratch:
            return plan_pieces(stream, file.size, piece_bytes, spelling, Path(scratch))
    except UNREADABLE:
        return []


def _read(reader: PieceReader[T], extent: Extent) -> Any:
    file, piece = extent
    return reader.read_piece(file, piece) if piece else reader.read(file)

"""Inspecting and parsing logs in object storage on a cluster. The host gets counts, and no accepted line."""

import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from daylake.engines import Task, run_tasks
from daylake.ingest import Change, group_by_size
from daylake.storage import Cluster, Transaction, open_folder
from ikyu_etl.erasure_list import read_erased
from ikyu_etl.logs import events
from ikyu_etl.logs.checksums import ChecksumFiles
from ikyu_etl.logs.formats import Delimited
from ikyu_etl.logs.inspection import Found, Inspector
from ikyu_etl.logs.lines import Position
from ikyu_etl.logs.loading import LineRange, Loaded, load
from ikyu_etl.logs.notes import LogNotes
from ikyu_etl.logs.shapes import ShapeFinder
from ikyu_etl.logs.texts import TextMasker
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

TASK_BYTES = 100_000_000


def _combine(one: bytes, other: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(one, other, strict=True))


@dataclass(frozen=True)
class _Brief:
    """What every task is given. The masking key is in two random halves, and neither says anything of it."""

    folder: str
    """It holds one half until the transaction ends."""
    half: bytes
    options: IkyuSettings

    def open_masker(self) -> Masker:
        return Masker(_combine(self.half, open_folder(self.folder).read("half") or b""))


class Executors:
    def __init__(
        self, cluster: Cluster, transaction: Transaction, options: IkyuSettings, masker: Masker
    ) -> None:
        self.cluster, self.transaction = cluster, transaction
        half, folder = secrets.token_bytes(len(masker.key)), transaction.name_folder(cluster)
        hidden = dict.fromkeys(["masking_key", "database", "warehouse"])
        self.brief = _Brief(folder, half, options.model_copy(update=hidden))
        open_folder(folder).write("half", _combine(half, masker.key))

    def inspect(self, changes: Sequence[Change], notes: LogNotes, refused: dict[str, str]) -> list[Found]:
        def narrow(group: list[Change]) -> tuple[list[Change], LogNotes]:
            files = {name: notes.files[name] for one in group if (name := one.file.name) in notes.files}
            return group, LogNotes(
                {file.log: notes.logs[file.log] for file in files.values()}, {}, files, None
            )

        groups = map(narrow, group_by_size(changes, lambda one: one.record.size, 2 * TASK_BYTES))
        results = run_tasks(self.cluster, self.transaction, partial(_inspect, self.brief), list(groups))
        refused |= {name: cause for _, causes in results for name, cause in causes.items()}
        return [one for found, _ in results for one in found]

    def load(self, ranges: Sequence[LineRange], found: Sequence[Found]) -> Loaded:
        positions, loaded = {one.name: one.positions for one in found}, Loaded()
        pieces = [piece for one in ranges for piece in cut(one, positions[one.file.name])]
        groups = group_by_size(
            pieces, lambda one: (one.end or one.file.size) - one.position.offset, TASK_BYTES
        )
        for part in run_tasks(self.cluster, self.transaction, partial(_load, self.brief), list(groups)):
            loaded.add(part)
        return loaded


def cut(whole: LineRange, positions: Sequence[Position]) -> Iterator[LineRange]:
    """Pieces of a large plain file. A table's row may go on in the next line, so a table stays whole."""
    marks = [whole.position]
    for position in () if isinstance(whole.shape.format, Delimited) else positions[:-1]:
        if position.offset - marks[-1].offset >= TASK_BYTES:
            marks.append(position)
    for first, following in pairwise(marks):
        known = (following.line - 1, following.checksum)
        yield replace(whole, position=first, stop=following.line, known=known, end=following.offset)
    yield replace(whole, position=marks[-1])


def _inspect(
    brief: _Brief, task: Task, given: tuple[list[Change], LogNotes]
) -> tuple[list[Found], dict[str, str]]:
    changes, notes = given
    checksums, shapes = ChecksumFiles(task.store), ShapeFinder(brief.options)
    inspector = Inspector(notes, checksums, brief.open_masker(), shapes, {})
    return inspector.inspect(changes, scans_all=True), inspector.refused


def _load(brief: _Brief, task: Task, ranges: Sequence[LineRange]) -> Loaded:
    masker = brief.open_masker()
    masker.erased = read_erased(task.store)
    rules = events.Rules(masker, TextMasker(brief.options), brief.options.timezone)
    loaded = load(ranges, partial(events.parse, rules=rules), task.scratch, workers=1, compression="zstd")
    loaded.files = task.keep_all(loaded.files)
    return loaded

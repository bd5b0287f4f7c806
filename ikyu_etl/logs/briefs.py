"""What each task on the logs is given, and how much work makes a task."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from daylake.engines import Pool
from daylake.ingest import group_by_size
from daylake.storage import open_folder
from ikyu_etl.masking import Masker
from ikyu_etl.settings import IkyuSettings

T = TypeVar("T")
TASK_BYTES, SMALL_TASK_BYTES = 100_000_000, 16_000_000


@dataclass(frozen=True)
class Brief:
    """The settings without their secrets, and one of two random halves of the masking key.

    Neither half says anything of the key. The other one lies in `folder` until the transaction ends.
    """

    options: IkyuSettings
    half: bytes
    folder: str
    erased: frozenset[str] = frozenset()

    @classmethod
    def write(cls, pool: Pool, options: IkyuSettings, masker: Masker) -> "Brief":
        """Leave one half of the key where the pool's tasks reach it, and return the brief with the other."""
        half, folder = secrets.token_bytes(len(masker.key)), pool.here.outbox or str(pool.here.scratch)
        open_folder(folder).write("half", _combine(half, masker.key))
        hidden = dict.fromkeys(["masking_key", "database", "warehouse"])
        return cls(options.model_copy(update=hidden), half, folder)

    def open_masker(self) -> Masker:
        """Put the key together again."""
        masker = Masker(_combine(self.half, open_folder(self.folder).read("half") or b""))
        masker.erased = self.erased
        return masker


def _combine(one: bytes, other: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(one, other, strict=True))


def share_out(items: Sequence[T], size: Callable[[T], int]) -> list[list[T]]:
    """Group the items into tasks, which are smaller where there would be too few to keep all cores busy."""
    limit = min(TASK_BYTES, max(SMALL_TASK_BYTES, sum(map(size, items)) // 8))
    return list(group_by_size(items, size, limit))

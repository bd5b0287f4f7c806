"""What each task on the logs is given."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass

from daylake.engines.pool import Pool
from daylake.ingest.logs.rules import LogRules
from daylake.storage.folders import open_folder

TASK_BYTES = 100_000_000


@dataclass(frozen=True)
class Brief:
    """The rules, and one of two random halves of the masking key.

    Neither half says anything of the key. The other one lies in `folder` until the transaction ends.
    """

    rules: LogRules
    half: bytes
    folder: str
    erased: Collection[str] = ()

    @classmethod
    def write(cls, pool: Pool, rules: LogRules, key: bytes) -> "Brief":
        """Leave one half of the key where the pool's tasks reach it, and return the brief with the other."""
        half, folder = secrets.token_bytes(len(key)), pool.here.outbox or str(pool.here.scratch)
        open_folder(folder).write("half", _combine(half, key))
        return cls(rules, half, folder)

    def read_key(self) -> bytes:
        """Put the key together again."""
        return _combine(self.half, open_folder(self.folder).read("half") or b"")


def _combine(one: bytes, other: bytes) -> bytes:
    return bytes(a ^ b for a, b in zip(one, other, strict=True))

"""Where the checksums of every log's lines are kept. Logs that were read together share a file."""

import hashlib
import time
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from daylake.ingest.logs.lines import Checksums
from daylake.ingest.logs.notes import Log, read_notes
from daylake.storage.ledger import Ledger
from daylake.storage.store import Store
from daylake.storage.transaction import open_transaction
from daylake.tables.declarations import Table

FOLDER = "log_checksums"


class ChecksumFiles:
    """The files of checksums in a store."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._map = lru_cache(maxsize=8)(self._map_file)

    def save(self, parts: Sequence[Checksums]) -> str:
        """Return the name of the file that holds the parts, one after another."""
        content = np.concatenate(parts).astype("<u4").tobytes()
        name = hashlib.sha256(content).hexdigest()[:24]
        self.store.folder.write(f"{FOLDER}/{name}", content)
        return name

    def load(self, log: Log) -> Checksums:
        """Return a checksum for each of the log's lines."""
        pieces = [(0, log.checksums, log.offset), *log.appended]
        ends = [*(start for start, *_ in log.appended), log.lines]
        parts = [
            self._map(name)[at : at + end - start]
            for (start, name, at), end in zip(pieces, ends, strict=True)
        ]
        return np.concatenate(parts) if log.appended else parts[0]

    def _map_file(self, name: str) -> Checksums:
        return np.memmap(self.store.folder.fetch([f"{FOLDER}/{name}"], self.store.cache)[0], "<u4", "r")

    def remove_unused(self, table: Table, keep_hours: int) -> None:
        """Delete the checksums that edited and copied logs left, once no kept version names them."""
        folder, cutoff = self.store.folder, time.time() - keep_hours * 3600
        with open_transaction(self.store, table) as transaction:
            used = {
                f"{FOLDER}/{name}"
                for ledger in folder.scan(f"{transaction.base.prefix}/_ledger")
                for log in read_notes(Ledger.parse(folder.read(ledger) or b"").notes).logs.values()
                for name in [log.checksums, *(piece[1] for piece in log.appended)]
            }
            folder.delete(
                [name for name, at in folder.scan(FOLDER).items() if name not in used and at < cutoff]
            )

"""What a pipeline does with its logs: land them, count their copies, and tidy up after them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from daylake.ingest.erasure_list import ErasureList
from daylake.ingest.logs.rules import LogRules
from daylake.ingest.sources import Reader
from daylake.storage.staging import Cluster
from daylake.storage.store import Store


class LogSource(LogRules):
    """A site's access logs, with the rules by which their lines become masked events."""

    def open(
        self, folder: str | Path, home: Path, key: bytes, erasures: ErasureList, cluster: Cluster | None
    ) -> Reader:
        """Return the reader of a folder or glob of logs. `key` is the masking key."""
        from daylake.ingest.logs.reader import LogReader

        return LogReader(self, folder, home, key, erasures, cluster)

    def tidy(self, store: Store, keep_hours: int) -> None:
        """Delete the checksums that edited and copied logs have left."""
        from daylake.ingest.logs.checksums import ChecksumFiles

        ChecksumFiles(store).remove_unused(self.table, keep_hours)

    @staticmethod
    def count(rows: int, stored: Mapping[str, Any]) -> tuple[int, int]:
        """Return the rows, and how many lines were left out as copies of others. It is a `Source.count`."""
        from daylake.ingest.logs.notes import read_notes

        notes, copies = read_notes(stored), dict[str, list[int]]()
        for name, file in notes.files.items():
            lines = max(0, notes.tracked[name].rows - notes.logs[file.log].forgotten)
            copies.setdefault(file.log, []).append(lines)
        repeats = sum(log.repeats for log in notes.logs.values())
        return rows, repeats + sum(sum(counts) - max(counts) for counts in copies.values())

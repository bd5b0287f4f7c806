"""The days on which a table has failed. The planner runs them apart, so that they hold up no others."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from daylake.home import lock, write_atomically
from daylake.tables import Table


@dataclass(frozen=True)
class Failures:
    root: Path
    pipeline: str

    @property
    def _file(self) -> Path:
        return self.root / "failures" / f"{self.pipeline}.json"

    def read(self) -> dict[str, set[date]]:
        stored = json.loads(self._file.read_bytes()) if self._file.exists() else {}
        return {name: set(map(date.fromisoformat, days)) for name, days in stored.items()}

    def read_days(self, table: Table) -> set[date]:
        return self.read().get(table.name, set())

    def update(self, table: Table, failed: Collection[date] = (), sound: Collection[date] = ()) -> None:
        if not failed and self.read_days(table).isdisjoint(sound):
            return
        with lock(self.root, f"{self.pipeline}.failures"):
            found = self.read() | {table.name: self.read_days(table).difference(sound).union(failed)}
            stored = {name: sorted(map(str, days)) for name, days in found.items() if days}
            write_atomically(self._file, json.dumps(stored).encode())

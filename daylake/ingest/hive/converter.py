"""Bringing the output up to date with the input. Only new or changed files are converted."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar

import pyarrow.parquet

from daylake.engines.pool import Pool, Spread
from daylake.engines.tasks import Task
from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.driver import Driver
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.typed import read_folders
from daylake.ingest.hive.columns import Declaration
from daylake.ingest.hive.csv_file import parse_csv
from daylake.ingest.hive.output import Entry, Manifest, Output
from daylake.ingest.hive.partitions import write_partitions
from daylake.ingest.listing import SourceFile
from daylake.ingest.parts import Parsed
from daylake.ingest.tracker import Tracker
from daylake.storage.folders import is_remote
from daylake.storage.store import Store


@dataclass(frozen=True)
class Conversion:
    """CSV files that are to become a folder of Hive-partitioned Parquet. It needs no DuckDB."""

    SECTION: ClassVar[str]
    """The section of the settings that messages name. A pipeline's subclass sets it."""
    USUAL_KEYS: ClassVar[Sequence[str]] = ()
    """Integer columns that become the partition keys if none are set."""

    input: str
    output: str
    types: Mapping[str, str] | None = None
    keys: Sequence[str] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of `Spelling`."""

    @property
    def spelling(self) -> Spelling:
        """How the files write their text, dates and numbers."""
        return Spelling(f"{self.SECTION}.{{}}", **self.settings)

    def list_inputs(self, home: Path) -> list[SourceFile]:
        """Return the input's files. Parquet files are never input, since the output may be among them."""
        files = SourceFile.find_all(self.input, f"{self.SECTION}.input", home)
        return [file for file in files if not file.name.endswith(".parquet") and "_daylake/" not in file.name]

    def _declare(self, manifest: Manifest, files: Iterable[SourceFile]) -> Declaration:
        """Return the types and partition keys to convert by.

        If none are set, `USUAL_KEYS` are the keys, provided that one of the first files has them all.
        """
        types = {name.lower(): kind for name, kind in (self.types or {}).items()}
        keys = [key.lower() for key in self.keys or ()]
        if self.keys is None or self.types is None:
            if manifest.keys is None:
                is_usual = any(self._has_usual_keys(file) for file in files)
            else:
                is_usual = all(key in manifest.types or key in manifest.keys for key in self.USUAL_KEYS)
            if is_usual and self.keys is None:
                keys = list(self.USUAL_KEYS)
            if is_usual:
                types = dict.fromkeys(self.USUAL_KEYS, "int") | types
        return Declaration(types, keys)

    def _has_usual_keys(self, file: SourceFile) -> bool:
        with suppress(BadFileError, OSError), file.borrow() as path:
            if layout := self.spelling.find_layout(path):
                return {name.lower() for name in layout.name_columns()} > set(self.USUAL_KEYS)
        return False

    def _plan(self, manifest: Manifest, home: Path) -> tuple[list[SourceFile], Declaration, Tracker]:
        files = self.list_inputs(home)
        declaration = self._declare(manifest, files[:20])
        rules = {"types": declaration.types, "partition_keys": declaration.keys, **self.spelling.list_rules()}
        return files, declaration, manifest.track(rules)

    def list_changed(self, manifest: Manifest, home: Path) -> list[str]:
        """Return the input files that are new or changed, by their stamps alone."""
        files, _, tracker = self._plan(manifest, home)
        # What an earlier format recorded has no meaning, and needs a look.
        records = tracker.records.items()
        known = {name: (one.stamp, one.rules) for name, one in records if one.meaning is not None}
        return [file.name for file in files if known.get(file.name) != (file.stamp(), tracker.rules)]

    def update(
        self,
        home: Path,
        spread: Spread | None = None,
        piece_bytes: int = Driver.piece_bytes,
        output: Output | None = None,
    ) -> Manifest:
        """Convert what is new or changed, into `output` if the caller holds it, and return the manifest.

        With `spread`, the work is done on a cluster, and large files are cut at about `piece_bytes`.
        """
        output = output or Output(self.output)
        with _open_pool(output, spread) as pool:
            before = output.read_manifest()
            files, declaration, tracker = self._plan(before, home)
            tracker.find_changes(pool, files, lambda name: str(read_folders(name)))
            driver = Driver(partial(parse_csv, declaration, self.spelling), self.spelling, piece_bytes)
            driver = write_partitions(driver, declaration.keys, self.spelling.name("partition_keys"))
            read = driver.land(pool, tracker, partial(self.list_inputs, home))
            tracker.require_rules_applied(self.spelling.name)
            entries = {name: entry for name, entry in before.entries.items() if name not in tracker.replaced}
            entries |= _make_entries(pool, {name: one for name, one in read.items() if one.rows}, declaration)
            found = {name for entry in entries.values() for name in entry.columns}
            if entries and (absent := [name for name in self.types or () if name.lower() not in found]):
                raise DaylakeError(
                    f"{self.SECTION}.types declares {absent[0]}, but no file has such a column."
                )
            keys = declaration.keys if entries else None
            after = Manifest(
                tracker.records, entries, declaration.types, keys, tracker.refused, before.revision
            )
            output.commit(before, after)
        return output.read_manifest()


@contextmanager
def _open_pool(output: Output, spread: Spread | None) -> Iterator[Pool]:
    """Yield a pool that keeps its files in the output's staging folder, which is empty before and after."""
    staging = f"{output.folder.url}/{output.staging}"
    output.tidy()
    try:
        with TemporaryDirectory() as root:
            # On the output's own disk, staging a file only renames it.
            scratch = Path(root if is_remote(staging) else f"{staging}/scratch")
            scratch.mkdir(parents=True, exist_ok=True)
            yield Pool(Task(Store(Path(root), output.folder.url), scratch, staging), spread)
    finally:
        output.tidy()


def _make_entries(pool: Pool, read: Mapping[str, Parsed], declaration: Declaration) -> dict[str, Entry]:
    """Stage the files' rejected rows, and describe what each file has become."""

    def make_entry(task: Task, name: str) -> Entry:
        parsed, rejects_file = read[name], None
        if parsed.rejects:
            pyarrow.parquet.write_table(parsed.tabulate_rejects(name), path := task.name_file())
            rejects_file = task.keep(path).rpartition("/")[2]
        files = [part.folder + part.path.rpartition("/")[2] for part in parsed.parts]
        declared = sorted(declaration.types.keys() & map(str.lower, parsed.columns))
        return Entry(files, parsed.rows, len(parsed.rejects), rejects_file, declared)

    return dict(zip(read, replace(pool, spread=None).map(make_entry, list(read)), strict=True))

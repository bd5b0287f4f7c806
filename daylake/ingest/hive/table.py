"""A folder of Hive-partitioned Parquet files as a table, which models and queries can read."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from daylake.ingest.hive.catalog import Catalog, crawl, describe_changes
from daylake.ingest.hive.output import Manifest, Output
from daylake.ingest.sources import name_some
from daylake.storage.folders import is_remote
from daylake.storage.leases import lease
from daylake.storage.snapshots import open_snapshot
from daylake.storage.store import Store
from daylake.tables.declarations import Column, Table, TableFiles, schema_of
from daylake.tables.types import is_nested


@dataclass(frozen=True)
class HiveTable:
    """A table whose files a conversion or another job writes. The store keeps only what a crawl found."""

    store: Store
    name: str
    description: str
    location: str | None = None
    """The folder or URL of its files. Unset, they are beside the store's tables."""
    foreign_types: Mapping[str, str] | None = None
    """Given only if another job writes the files, and so leaves no manifest: the partition keys' types."""

    @cached_property
    def output(self) -> Output:
        """The output that holds its files, for reading. Use `hold_output` to write."""
        url = self.location or f"{self.store.url}/{self.name.replace('.', '/')}"
        return Output(url if is_remote(url) else str(Path(url).expanduser().resolve()))

    @contextmanager
    def hold_output(self) -> Iterator[Output]:
        """Wait until no other run, on any host, works on the output, and yield it for writing."""
        root, output = self.store.root, self.output
        # daylake may have no right to write beside the output of another job.
        url = f"{output.folder.url}/{output.work}" if self.foreign_types is None else str(root)
        with lease(root, url, schema_of(self.name)) as require_turn:
            yield Output(output.url, require_turn)

    def read_manifest(self) -> Manifest:
        """Return what the conversion has recorded of its input."""
        return (
            self.output.read_manifest() if self.foreign_types is None else Manifest(types=self.foreign_types)
        )

    def read_catalog(self) -> Catalog:
        """Return the findings of the last crawl that was published."""
        stored = self.store.read_state(Catalog, self.name.partition(".")[2])
        return stored if stored and stored.location == self.output.url else Catalog(self.output.url)

    def is_settled(self) -> bool:
        """Return whether the last conversion took every file, ended in order, and has been crawled."""
        manifest = self.read_manifest()
        is_crawled = self.read_catalog().revision == manifest.revision
        return is_crawled and not manifest.refused and self.output.is_tidy()

    def explain(self, changed: Sequence[str]) -> list[str]:
        """Return the line of a plan for these new or changed files, if there are any."""
        line = f"{self.name}: {len(changed):,} files are new or changed: {name_some(changed)}"
        return [line] if changed else []

    def describe_conversion(self, before: Manifest) -> dict[str, Any]:
        """Return the UI's figures on what has been converted since `before`."""
        after = self.read_manifest()
        known = {file for entry in before.entries.values() for file in entry.files}
        new = [entry for entry in after.entries.values() if not known.issuperset(entry.files)]
        return {
            "dagster/row_count": sum(entry.rows for entry in after.entries.values()),
            "files": len(after.tracked.keys() | after.refused.keys()),
            "files refused": len(after.refused),
            "rejected rows": open_snapshot(self.store, self.declare()[1]),
            "files converted": len(new),
            "rows converted": sum(entry.rows for entry in new),
            "rows rejected": sum(entry.rejected for entry in new),
            "dagster/uri": self.output.url,
        }

    def crawl(self) -> Catalog:
        """Return the files, columns and partitions that the folder has now."""
        return crawl(self.output, self.read_manifest(), self.read_catalog())

    def publish(self, found: Catalog) -> dict[str, Any]:
        """Make a crawl's findings the table, and return the UI's figures on them."""
        changes = describe_changes(self.read_catalog(), found)
        self.store.write_state(self.name.partition(".")[2], found)
        figures = {"partitions": len(found.partitions), "columns": len(found.columns)}
        shown = {**changes, "dagster/row_count": found.rows, "preview": self._list_files(found), **figures}
        return shown if found.files else {}

    def declare(self) -> list[Table]:
        """Return the table, whose columns show only once it is located, and that of its rejected rows."""
        return [
            Table(self.name, self.description, (), locate=self._locate),
            replace(Table.of_rejects(schema_of(self.name)), locate=self._locate_rejected),
        ]

    def _list_files(self, catalog: Catalog) -> TableFiles:
        """Nested and binary columns, which only another job can write, are queried as text."""
        columns = [
            Column(name, "string" if is_nested(kind) or kind == "binary" else kind, "From the input.")
            for name, kind in catalog.columns.items()
        ]
        columns += [Column(name, kind, "A partition key.") for name, kind in catalog.keys.items()]
        table = Table(self.name, self.description, tuple(columns))
        paths = tuple(f"{self.output.url}/{file}" for file in catalog.files)
        return TableFiles(table, paths, None, tuple(catalog.keys), self.store.cache)

    def _locate(self) -> tuple[TableFiles, int]:
        manifest, catalog = self.read_manifest(), self.read_catalog()
        if self.foreign_types is None and catalog.revision != manifest.revision:
            # A run has stopped between the conversion and the crawl. Only committed files count.
            committed = [file for entry in manifest.entries.values() for file in entry.files]
            catalog = crawl(self.output, manifest, catalog, committed)
        return self._list_files(catalog), catalog.rows

    def _locate_rejected(self) -> tuple[TableFiles, int]:
        output, manifest = self.output, self.read_manifest()
        names = sorted(name for name in output.list_files(manifest) if name.startswith(f"{output.work}/"))
        paths = tuple(f"{output.folder.url}/{name}" for name in names)
        rows = sum(entry.rejected for entry in manifest.entries.values())
        return TableFiles(Table.of_rejects(schema_of(self.name)), paths, cache=self.store.cache), rows

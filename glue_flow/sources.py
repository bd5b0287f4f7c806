"""The flow's input and output as the settings name them, and reading what the output holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from daylake import Setup
from daylake.storage import is_remote, lease
from daylake.tables import TableFiles
from glue_flow import sample
from glue_flow.catalog import Catalog, crawl
from glue_flow.output import Manifest, Output
from glue_flow.settings import GlueSettings
from glue_flow.tables import REJECTED, declare_logs

if TYPE_CHECKING:
    from glue_flow.request import Request

CATALOG = "logs"


@dataclass(frozen=True)
class Places:
    setup: Setup
    options: GlueSettings

    @cached_property
    def output(self) -> Output:
        url = self.options.output or f"{self.setup.store.url}/glue/logs"
        return Output(url if is_remote(url) else str(Path(url).expanduser().resolve()))

    @contextmanager
    def hold_output(self) -> Iterator[Output]:
        """Wait until no other run, on any host, works on the output, and yield it for writing."""
        root, output = self.setup.store.root, self.output
        # daylake may have no right to write beside the output of a user's own job.
        url = str(root) if self.options.is_own_job else f"{output.folder.url}/{output.work}"
        with lease(root, url, "glue") as require_turn:
            yield Output(output.url, require_turn)

    @property
    def request(self) -> "Request":
        from glue_flow.request import Request

        options = self.options
        spelling = options.model_dump(include={"encoding", "date_order", "decimal_mark", "columns"})
        return Request(
            options.input or sample.INPUT, self.output.url, options.types, options.partition_keys, spelling
        )

    def read_catalog(self) -> Catalog:
        stored = self.setup.store.read_state(Catalog, CATALOG)
        return stored if stored and stored.location == self.output.url else Catalog(self.output.url)

    def read_manifest(self) -> Manifest:
        return (
            Manifest(types=self.options.types or {})
            if self.options.is_own_job
            else self.output.read_manifest()
        )

    def list_changed(self) -> list[str]:
        """The input files that are new or changed, by their stamps alone."""
        from glue_flow.converter import plan

        files, _, tracker = plan(self.request, self.read_manifest(), self.setup.settings.home)
        # What an earlier format recorded has no meaning, and needs a look.
        records = tracker.records.items()
        known = {name: (one.stamp, one.rules) for name, one in records if one.meaning is not None}
        return [file.name for file in files if known.get(file.name) != (file.stamp(), tracker.rules)]

    def locate_logs(self) -> tuple[TableFiles, int]:
        manifest, catalog = self.read_manifest(), self.read_catalog()
        if not self.options.is_own_job and catalog.revision != manifest.revision:
            # A run has stopped between the conversion and the crawl. Only committed files count.
            committed = [file for entry in manifest.entries.values() for file in entry.files]
            catalog = crawl(self.output, manifest, catalog, committed)
        paths = tuple(f"{self.output.url}/{file}" for file in catalog.files)
        return TableFiles(
            declare_logs(catalog), paths, None, tuple(catalog.keys), self.setup.store.cache
        ), catalog.rows

    def locate_rejected(self) -> tuple[TableFiles, int]:
        output, manifest = self.output, self.read_manifest()
        names = sorted(name for name in output.list_files(manifest) if name.startswith(f"{output.work}/"))
        paths = tuple(f"{output.folder.url}/{name}" for name in names)
        rows = sum(entry.rejected for entry in manifest.entries.values())
        return TableFiles(REJECTED, paths, cache=self.setup.store.cache), rows

"""The Glue flow, as daylake finds it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from daylake.days import Window
from daylake.errors import DaylakeError
from daylake.folders import is_remote
from daylake.home import lock
from daylake.pipeline import Pipeline, Status, TableStatus
from daylake.tables import Rows, Table
from glue_flow.catalog import Catalog, load_catalog
from glue_flow.output import Manifest, Output
from glue_flow.settings import GlueSettings
from glue_flow.tables import REJECTED, declare_logs

if TYPE_CHECKING:
    import dagster as dg

    from glue_flow.converter import Request

JOB = "demo_etl_job"


class Glue(Pipeline):
    name = "glue"
    section = GlueSettings
    position = 40

    @property
    def options(self) -> GlueSettings:
        return self.project.section(self.name, GlueSettings)

    @property
    def is_sample(self) -> bool:
        return not (self.options.input or self.options.job)

    @property
    def is_embedded(self) -> bool:
        return self.options.is_embedded

    @property
    def stored_tables(self) -> Sequence[Table]:
        return []

    @property
    def output(self) -> Output:
        url = self.options.output or str(self.root / "glue" / "logs")
        return Output(url if is_remote(url) else str(Path(url).expanduser().resolve()))

    @property
    def request(self) -> "Request":
        from glue_flow.converter import Request

        source = self.options.input or str(Path(__file__).with_name("csvlog.csv"))
        return Request(source, self.output.url, self.options.types, self.options.partition_keys)

    @property
    def catalog_file(self) -> Path:
        return self.root / "glue" / "catalog.json"

    def read_catalog(self) -> Catalog:
        return load_catalog(self.catalog_file, self.output.url)

    def read_manifest(self) -> Manifest:
        return (
            Manifest(types=self.options.types or {})
            if self.options.is_own_job
            else self.output.read_manifest()
        )

    @property
    def tables(self) -> Sequence[Table]:
        # The columns are read only for a query that names the table.
        return [declare_logs(Catalog()), REJECTED]

    def rows(self, table: Table, window: Window | None = None) -> Rows:
        output, manifest = self.output, self.read_manifest()
        if table is REJECTED:
            names = sorted(name for name in output.list_files(manifest) if name.startswith(f"{output.work}/"))
            return Rows(REJECTED, tuple(output.folder.fetch(names, self.settings.home / "cache")))
        catalog = self.read_catalog()
        if not self.options.is_own_job and catalog.revision != manifest.revision:
            from glue_flow.catalog import crawl

            # A run has stopped between the conversion and the crawl. Only committed files count.
            catalog = crawl(
                output, manifest, catalog, [file for e in manifest.entries.values() for file in e.files]
            )
        return self._read_files(catalog, list(catalog.files))

    def _read_files(self, catalog: Catalog, files: Sequence[str]) -> Rows:
        output = self.output
        paths = output.folder.fetch(
            [f"{output.table}/{file}" for file in files], self.settings.home / "cache"
        )
        return Rows(declare_logs(catalog), tuple(paths), hive_keys=tuple(catalog.keys))

    def find_latest(self) -> Rows | None:
        catalog = self.read_catalog()
        files = {name: catalog.files[name] for name in list(catalog.files)[-5:]}
        return self._read_files(replace(catalog, files=files), list(files)) if files else None

    def has_work(self) -> bool:
        """Whether a run could change anything. What happens in AWS is known only by running."""
        from glue_flow.converter import plan
        from glue_flow.inputs import list_inputs

        if not self.options.is_embedded:
            return True
        manifest = self.read_manifest()
        _, tasks = plan(self.request, manifest, list_inputs(self.request.input, self.settings.home))
        return (
            bool(tasks or manifest.refused)
            or not self.output.is_tidy()
            or self.read_catalog().revision != manifest.revision
        )

    def definitions(self) -> "dg.Definitions":
        from glue_flow.definitions import define

        return define(self)

    def run(self, window: Window | None) -> list[str]:
        """The flow has no days, so a range makes no difference."""
        if not self.has_work():
            return []
        from daylake.orchestration.runs import execute, open_instance

        with open_instance(self) as instance:
            return execute(self.definitions().resolve_job_def(JOB), instance, {}, {})

    def deploy(self) -> list[str]:
        from glue_flow.aws.deployment import deploy

        if not self.options.role:
            raise DaylakeError("Set glue.role, glue.job, glue.input and glue.output before deploying.")
        return deploy(self.options, self.request)

    def explain(self) -> list[str]:
        from glue_flow.converter import plan
        from glue_flow.inputs import list_inputs

        if self.options.is_own_job:
            return [f"glue.logs: the Glue job {self.options.job} would run"]
        _, tasks = plan(
            self.request, self.read_manifest(), list_inputs(self.request.input, self.settings.home)
        )
        names = ", ".join(task.name for task in tasks[:5])
        return [f"glue.logs: {len(tasks):,} files are new or changed, such as {names}"] if tasks else []

    def keep_up(self) -> str:
        """Only the embedded converter is known to be idle while this host holds the lock."""
        if not self.options.job:
            with lock(self.root, "glue"):
                self.output.tidy()
        return "glue: removed any abandoned staging."

    def status(self, look: bool = False) -> Status:
        manifest, catalog = self.read_manifest(), self.read_catalog()
        rows = sum(entry.rows for entry in manifest.entries.values())
        rejected = sum(entry.rejected for entry in manifest.entries.values())
        tables = [TableStatus("glue.logs", catalog.rows), TableStatus(REJECTED.name, rejected)]
        if self.options.is_own_job:
            return Status(tables)
        return Status(
            tables,
            [
                f"{rows + rejected:,} rows read = {rows:,} published + {rejected:,} rejected",
                f"{len(catalog.partitions):,} partitions in {self.output.url}",
            ],
        )

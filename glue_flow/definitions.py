"""The Glue flow: the conversion and the crawl, with AppFlow before them and Redshift after."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from daylake import DaylakeError, Flow, Pipeline, Plugin, Setup
from daylake.ingest import HiveTable
from daylake.tables import Window
from daylake.transform import LakeState
from glue_flow import sample
from glue_flow.settings import GlueSettings

if TYPE_CHECKING:
    from daylake.services import Aws
    from glue_flow.request import Request

APPFLOW = "The AppFlow flow that delivers the CSV files."
PARQUET = "The CSV files as Hive-partitioned Parquet. Only new or changed files are converted."
LOGS = "The input's rows, as the crawler found them in the Parquet output. Columns are text unless declared."
REDSHIFT = "The rows in Redshift, with partition columns. Changed partitions are replaced in one transaction."

Metadata = dict[str, Any]


class GlueFlow(Flow):
    """The flow of the steps that the settings ask for. Each step returns what the UI shows about it."""

    def __init__(self, setup: Setup, options: GlueSettings) -> None:
        super().__init__()
        self.setup, self.options = setup, options
        self.schedule, self.reads_files = options.schedule, not options.is_own_job
        foreign_types = (options.types or {}) if options.is_own_job else None
        self.logs = HiveTable(setup.store, "glue.logs", LOGS, options.output, foreign_types)
        if options.appflow:
            self.add_step("appflow", APPFLOW, "aws", self._deliver)
        self.add_step("parquet", PARQUET, "aws" if options.job else "parquet", self.convert)
        self.add_step("logs", LOGS, "aws" if options.crawler else "python", self._crawl)
        if options.redshift.database:
            self.add_step("redshift", REDSHIFT, "redshift", self._load)

    @cached_property
    def request(self) -> "Request":
        """The conversion that the settings describe."""
        from glue_flow.request import Request

        options, output = self.options, self.logs.output.url
        spelling = options.model_dump(include={"encoding", "date_order", "decimal_mark", "columns"})
        return Request(options.input or sample.INPUT, output, options.types, options.partition_keys, spelling)

    @cached_property
    def _aws(self) -> "Aws":
        from daylake.services import Aws

        return Aws(self.setup.store, self.options)

    def _deliver(self, days: Window) -> Metadata:
        return {"result": self._aws.run_appflow(str(self.options.appflow), "glue.appflow")}

    def convert(self, days: Window) -> Metadata:
        """Bring the Parquet files up to date, here or in a Glue job."""
        from glue_flow.request import ARGUMENT

        job, metadata = self.options.job, Metadata()
        with self.logs.hold_output() as output:
            if job and self.options.is_own_job:
                return dict(self._aws.run_script(job, self.options.pipes, "glue/parquet"))
            before = output.read_manifest()
            if job:
                metadata["Glue run"] = self._aws.run_job(job, {ARGUMENT: self.request.encode()}, output.tidy)
            else:
                self.request.update(self.setup.settings.home, output=output)
            return metadata | self.logs.describe_conversion(before)

    def _crawl(self, days: Window) -> Metadata:
        options, metadata = self.options, Metadata()
        with self.logs.hold_output():
            found = self.logs.crawl()
            if options.crawler:
                metadata["Glue crawl"] = self._aws.run_crawler(options.crawler)
            elif options.database and found.files:
                database, folders = self._aws.open_database(options.database), found.list_folders()
                database.register(
                    options.table, found.location, found.columns, found.keys, folders, "glue.table"
                )
            return metadata | self.logs.publish(found)

    def _load(self, days: Window) -> Metadata:
        from glue_flow.aws.redshift import RedshiftLoad

        with self.logs.hold_output():
            return {"partitions loaded": RedshiftLoad(self.logs, self.options, self._aws).run()}

    def _list_changed(self) -> list[str]:
        return self.request.list_changed(self.logs.read_manifest(), self.setup.settings.home)

    def is_due(self) -> bool:
        """Return whether a run has anything to do.

        A flow that uses AWS is always due, since what has happened there is known only by running.
        """
        return not self.options.is_embedded or bool(self._list_changed()) or not self.logs.is_settled()

    def explain(self, days: Window) -> list[str]:
        """Return which files a run would convert, or that the user's own job would run."""
        if self.options.is_own_job:
            return [f"glue.logs: the Glue job {self.options.job} would run"]
        return self.logs.explain(self._list_changed())

    def list_remarks(self, state: LakeState) -> list[str]:
        """Return how many partitions the output has and where, unless the user's own job writes it."""
        partitions = {path.rpartition("/")[0] for path in state.files("glue.logs").paths}
        return [f"{len(partitions):,} partitions in {self.logs.output.url}"] if self.reads_files else []

    def list_refusals(self) -> list[str]:
        """Return a sentence for each file that the last conversion refused."""
        return [f"{name} was refused: {cause}." for name, cause in self.logs.read_manifest().refused.items()]

    def count_duplicates(self) -> int:
        """Return the number of rows in the input files that are copies of others."""
        return self.logs.read_manifest().track().count_copied_rows()

    def forget(self, file: str) -> bool:
        """Take a file's rows out, and return whether it had any. The output of a user's job is left alone."""
        with self.logs.hold_output() as output:
            return not self.options.is_own_job and output.forget(file)

    def tidy(self) -> None:
        """Clear up after an interrupted conversion, unless a Glue job does the converting.

        Only the embedded converter is known to be idle while this host holds the output.
        """
        if not self.options.job:
            with self.logs.hold_output() as output:
                output.tidy()

    def deploy(self) -> list[str]:
        """Create or update the Glue job and any crawler, and return what was done."""
        from glue_flow.aws.deployment import deploy

        if not self.options.role:
            raise DaylakeError("Set glue.role, glue.job, glue.input and glue.output before deploying.")
        return deploy(self.options, self.request, self.logs, self._aws)


def declare(setup: Setup) -> Pipeline:
    """Return the pipeline, whose two tables are kept outside the store."""
    flow = GlueFlow(setup, options := setup.section("glue", GlueSettings))
    return Pipeline(
        "glue",
        "demo_etl_job",
        "Converts CSV to Parquet, then crawls it into a catalog.",
        options.is_embedded and not setup.settings.storage,
        tables=flow.logs.declare(),
        flow=flow,
        result="glue.logs",
    )


def _has_source(settings: Any) -> bool:
    return bool(settings.glue.input or settings.glue.job)


PLUGIN = Plugin("glue", GlueSettings, _has_source, declare, position=40)

"""The Glue flow's declarations: the conversion and the crawl, with AppFlow before and Redshift after."""

from dataclasses import replace
from functools import partial
from typing import Any

from daylake import DaylakeError, Flow, Pipeline, Plugin, Setup
from daylake.ingest import Tracker, name_some
from daylake.tables import Window
from daylake.transform import LakeState
from glue_flow import steps
from glue_flow.catalog import Catalog
from glue_flow.settings import GlueSettings
from glue_flow.sources import Places
from glue_flow.tables import DESCRIPTION, REJECTED, declare_logs

APPFLOW = "The AppFlow flow that delivers the CSV files."
PARQUET = "The CSV files as Hive-partitioned Parquet. Only new or changed files are converted."
REDSHIFT = "The rows in Redshift, with partition columns. Changed partitions are replaced in one transaction."


class GlueFlow(Flow):
    """The conversion and the crawl, with AppFlow before them and Redshift after them if these are set."""

    def __init__(self, places: Places) -> None:
        super().__init__()
        self.places, self.options = places, (options := places.options)
        self.schedule, self.reads_files = options.schedule, not options.is_own_job
        if options.appflow:
            self.add_step("appflow", APPFLOW, "aws", partial(steps.run_flow, places))
        self.add_step(
            "parquet", PARQUET, "aws" if options.job else "parquet", partial(steps.convert_files, places)
        )
        self.add_step(
            "logs", DESCRIPTION, "aws" if options.crawler else "python", partial(steps.crawl_output, places)
        )
        if options.redshift.database:
            self.add_step("redshift", REDSHIFT, "redshift", partial(steps.load_redshift, places))

    def is_due(self) -> bool:
        """What happens in AWS is known only by running."""
        if not self.options.is_embedded:
            return True
        places, manifest = self.places, self.places.read_manifest()
        is_crawled = places.read_catalog().revision == manifest.revision
        return bool(places.list_changed() or manifest.refused) or not (places.output.is_tidy() and is_crawled)

    def explain(self, days: Window) -> list[str]:
        if self.options.is_own_job:
            return [f"glue.logs: the Glue job {self.options.job} would run"]
        names = self.places.list_changed()
        return [f"glue.logs: {len(names):,} files are new or changed: {name_some(names)}"] if names else []

    def list_remarks(self, state: LakeState) -> list[str]:
        if self.options.is_own_job:
            return []
        partitions = {path.rpartition("/")[0] for path in state.files("glue.logs").paths}
        return [f"{len(partitions):,} partitions in {self.places.output.url}"]

    def list_refusals(self) -> list[str]:
        return [
            f"{name} was refused: {cause}." for name, cause in self.places.read_manifest().refused.items()
        ]

    def count_duplicates(self) -> int:
        return Tracker(self.places.read_manifest().tracked).count_copied_rows()

    def forget(self, file: str) -> bool:
        from glue_flow.converter import forget

        with self.places.hold_output() as output:
            return not self.options.is_own_job and forget(output, file)

    def tidy(self) -> None:
        """Only the embedded converter is known to be idle while this host holds the output."""
        if not self.options.job:
            with self.places.hold_output() as output:
                output.tidy()

    def deploy(self) -> list[str]:
        from glue_flow.aws.deployment import deploy

        if not self.options.role:
            raise DaylakeError("Set glue.role, glue.job, glue.input and glue.output before deploying.")
        return deploy(self.options, self.places.request)


def declare(setup: Setup) -> Pipeline:
    """Return the pipeline, whose two tables are kept outside the store."""
    options = setup.section("glue", GlueSettings)
    places = Places(setup, options)
    return Pipeline(
        "glue",
        "demo_etl_job",
        "Converts CSV to Parquet, then crawls it into a catalog.",
        options.is_embedded and not setup.settings.storage,
        tables=[
            replace(declare_logs(Catalog()), locate=places.locate_logs),
            replace(REJECTED, locate=places.locate_rejected),
        ],
        flow=GlueFlow(places),
        result="glue.logs",
    )


def _has_source(settings: Any) -> bool:
    return bool(settings.glue.input or settings.glue.job)


PLUGIN = Plugin("glue", GlueSettings, _has_source, declare, position=40)

"""The flow's assets: an optional AppFlow flow, the conversion, the crawl, and an optional Redshift load."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from daylake.home import lock, prepare
from daylake.orchestration.lake import explain_failures
from daylake.orchestration.metadata import describe_columns, describe_preview
from daylake.remote import Waiter
from glue_flow.catalog import crawl, describe_changes, save_catalog
from glue_flow.pipeline import Glue
from glue_flow.tables import DESCRIPTION, declare_logs

Result = dg.MaterializeResult[Any]


def define_assets(glue: Glue) -> list[dg.AssetsDefinition]:
    options = glue.options
    place: dict[str, Any] = {
        "key_prefix": "glue",
        "group_name": "glue",
        "tags": {"data": "sample"} if glue.is_sample else {},
    }

    def wait(context: dg.AssetExecutionContext) -> Waiter:
        return Waiter(glue.root, options.timeout_seconds, options.poll_seconds, context.log.info)

    def appflow(context: dg.AssetExecutionContext) -> Result:
        """The AppFlow flow that delivers the CSV files."""
        from glue_flow.aws.appflow import FlowRun

        with explain_failures():
            return dg.MaterializeResult(
                metadata={"result": wait(context).run(FlowRun(str(options.appflow))).message}
            )

    def parquet(context: dg.AssetExecutionContext) -> Result:
        """The CSV files as Hive-partitioned Parquet. Only new or changed files are converted."""
        from glue_flow.converter import update

        prepare(glue.settings.home)
        with explain_failures(), lock(glue.root, "glue"):
            before, metadata = glue.read_manifest(), dict[str, Any]()
            if options.job:
                from glue_flow.aws.jobs import GlueJob

                job = GlueJob(options.job, None if options.is_own_job else glue.request, context.log.info)
                try:
                    metadata["Glue run"] = dg.MetadataValue.url(wait(context).run(job).link)
                finally:
                    if job.has_ended and not options.is_own_job:
                        glue.output.tidy()
                after = glue.read_manifest()
            else:
                after = update(glue.request, glue.settings.home)
        known = {file for entry in before.entries.values() for file in entry.files}
        new = [entry for entry in after.entries.values() if not known.issuperset(entry.files)]
        if not options.is_own_job:
            metadata |= {"files converted": len(new), "rows converted": sum(entry.rows for entry in new)}
            metadata |= {
                "rows rejected": sum(entry.rejected for entry in new),
                "dagster/uri": glue.output.url,
            }
        return dg.MaterializeResult(metadata=metadata)

    def logs(context: dg.AssetExecutionContext) -> Result:
        with explain_failures(), lock(glue.root, "glue"):
            before = glue.read_catalog()
            after = crawl(glue.output, glue.read_manifest(), before)
            metadata: dict[str, Any] = {}
            if options.crawler:
                from glue_flow.aws.crawlers import Crawl

                metadata["Glue crawl"] = dg.MetadataValue.url(wait(context).run(Crawl(options.crawler)).link)
            elif options.database:
                from glue_flow.aws.registration import register

                register(after, options.database, options.table)
            changes = describe_changes(before, after)
            save_catalog(glue.catalog_file, after)
            if latest := glue.find_latest():
                metadata |= (
                    describe_columns(declare_logs(after)) | changes | {"dagster/row_count": after.rows}
                )
                metadata["preview"] = describe_preview(latest, glue.settings.memory_mb)
        return dg.MaterializeResult(metadata=metadata)

    def redshift(context: dg.AssetExecutionContext) -> Result:
        """The rows in Redshift, partition columns included.

        Changed partitions are replaced in one transaction.
        """
        from glue_flow.aws.redshift import load

        with explain_failures(), lock(glue.root, "glue"):
            partitions = load(
                glue.read_catalog(), options, wait(context), glue.root / "glue" / "redshift.json"
            )
        return dg.MaterializeResult(metadata={"partitions loaded": partitions})

    steps = [(appflow, "aws")] if options.appflow else []
    steps += [(parquet, "aws" if options.job else "parquet"), (logs, "aws" if options.crawler else "python")]
    steps += [(redshift, "redshift")] if options.redshift.database else []
    assets: list[dg.AssetsDefinition] = []
    for step, kind in steps:
        description = ("**Sample data.** " if glue.is_sample else "") + (step.__doc__ or DESCRIPTION)
        assets.append(dg.asset(step, deps=assets[-1:], description=description, kinds={kind}, **place))
    return assets


def define_source_check(glue: Glue, last: dg.AssetsDefinition) -> dg.AssetChecksDefinition:
    """A refused file fails the run only after the other files have reached the end of the flow."""
    spec = dg.AssetCheckSpec("source_accepted", asset=last.key, description="No input file was refused.")

    @dg.multi_asset_check(name="glue_checks", specs=[spec])
    def check() -> Iterator[dg.AssetCheckResult]:
        with explain_failures():
            refused = "\n\n".join(
                f"{name} was refused: {cause}." for name, cause in glue.read_manifest().refused.items()
            )
        yield dg.AssetCheckResult(passed=not refused, description=refused or None)
        if refused:
            raise dg.Failure(refused, allow_retries=False)

    return check

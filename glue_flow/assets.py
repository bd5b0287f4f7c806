"""The flow's assets: an optional AppFlow flow, the conversion, the crawl, and an optional Redshift load."""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from daylake.orchestration.lake import explain_failures
from daylake.remote import Waiter
from glue_flow import steps
from glue_flow.pipeline import Glue
from glue_flow.tables import DESCRIPTION

PARQUET = "The CSV files as Hive-partitioned Parquet. Only new or changed files are converted."
REDSHIFT = "The rows in Redshift, with partition columns. Changed partitions are replaced in one transaction."


def define_assets(glue: Glue) -> list[dg.AssetsDefinition]:
    """A chain of the assets that the settings ask for."""
    options, assets = glue.options, list[dg.AssetsDefinition]()

    def add(name: str, kind: str, step: Callable[[Glue, Waiter], steps.Metadata], description: str) -> None:
        @dg.asset(
            key=["glue", name],
            deps=assets[-1:],
            description=("**Sample data.** " if glue.is_sample else "") + description,
            group_name="glue",
            kinds={kind},
            tags={"data": "sample"} if glue.is_sample else {},
        )
        def run_step(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
            waiter = Waiter(glue.root, options.timeout_seconds, options.poll_seconds, context.log.info)
            with explain_failures():
                return dg.MaterializeResult(metadata=step(glue, waiter))

        assets.append(run_step)

    if options.appflow:
        add("appflow", "aws", steps.run_flow, "The AppFlow flow that delivers the CSV files.")
    add("parquet", "aws" if options.job else "parquet", steps.convert_files, PARQUET)
    add("logs", "aws" if options.crawler else "python", steps.crawl_output, DESCRIPTION)
    if options.redshift.database:
        add("redshift", "redshift", steps.load_redshift, REDSHIFT)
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

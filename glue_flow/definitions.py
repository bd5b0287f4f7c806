"""The Glue flow's declarations: the conversion and the crawl, with AppFlow before and Redshift after."""

from dataclasses import replace
from functools import partial
from typing import Any

from daylake import DaylakeError, Flow, Pipeline, Plugin, Setup, Step
from daylake.ingest import Tracker, Unwanted, name_some
from daylake.tables import NO_DAYS
from daylake.transform import Calendar, DueRun, LakeState, Status, TableStatus, describe_rows
from glue_flow import steps
from glue_flow.catalog import Catalog
from glue_flow.settings import GlueSettings
from glue_flow.sources import Places
from glue_flow.tables import DESCRIPTION, REJECTED, declare_logs

PARQUET = "The CSV files as Hive-partitioned Parquet. Only new or changed files are converted."
REDSHIFT = "The rows in Redshift, with partition columns. Changed partitions are replaced in one transaction."


def declare(setup: Setup) -> Pipeline:
    options = setup.section("glue", GlueSettings)
    places = Places(setup, options)
    chain = [
        (
            "appflow",
            "The AppFlow flow that delivers the CSV files.",
            "aws",
            options.appflow and steps.run_flow,
        ),
        ("parquet", PARQUET, "aws" if options.job else "parquet", steps.convert_files),
        ("logs", DESCRIPTION, "aws" if options.crawler else "python", steps.crawl_output),
        ("redshift", REDSHIFT, "redshift", options.redshift.database and steps.load_redshift),
    ]
    flow = Flow(
        [Step(name, text, kind, partial(run, places)) for name, text, kind, run in chain if callable(run)],
        partial(_find_due, places),
        partial(_explain, places),
        options.schedule,
        None if options.is_own_job else partial(_list_refusals, places),
    )
    return Pipeline(
        "glue",
        "demo_etl_job",
        "Converts CSV to Parquet, then crawls it into a catalog.",
        options.is_embedded and not setup.settings.storage,
        tables=[
            replace(declare_logs(Catalog()), locate=places.locate_logs),
            replace(REJECTED, locate=places.locate_rejected),
        ],
        flow=flow,
        result="glue.logs",
        report=partial(_report, places),
        forget=partial(_forget, places),
        tidy=partial(_tidy, places),
        deploy=partial(_deploy, places),
    )


def _find_due(places: Places, calendar: Calendar) -> list[DueRun]:
    """The flow has no days. What happens in AWS is known only by running."""
    if places.options.is_embedded:
        manifest = places.read_manifest()
        is_crawled = places.read_catalog().revision == manifest.revision
        if not (places.list_changed() or manifest.refused) and places.output.is_tidy() and is_crawled:
            return []
    return [DueRun(NO_DAYS, False, "")]


def _explain(places: Places, calendar: Calendar) -> list[str]:
    if places.options.is_own_job:
        return [f"glue.logs: the Glue job {places.options.job} would run"]
    names = places.list_changed()
    return [f"glue.logs: {len(names):,} files are new or changed: {name_some(names)}"] if names else []


def _list_refusals(places: Places) -> list[str]:
    return [f"{name} was refused: {cause}." for name, cause in places.read_manifest().refused.items()]


def _forget(places: Places, unwanted: Unwanted) -> bool:
    from glue_flow.converter import forget

    with places.hold_output() as output:
        return bool(unwanted.file and not places.options.is_own_job and forget(output, unwanted.file))


def _report(places: Places, state: LakeState) -> Status:
    rows, rejected = (state.ledger(name).rows for name in ("glue.logs", REJECTED.name))
    tables = [TableStatus("glue.logs", rows), TableStatus(REJECTED.name, rejected)]
    if places.options.is_own_job:
        return Status(tables)
    partitions = {path.rpartition("/")[0] for path in state.files("glue.logs").paths}
    remarks = [
        describe_rows(rows, 0, rejected, Tracker(places.read_manifest().tracked).count_copied_rows()),
        f"{len(partitions):,} partitions in {places.output.url}",
    ]
    return Status(tables, remarks)


def _tidy(places: Places) -> None:
    """Only the embedded converter is known to be idle while this host holds the output."""
    if not places.options.job:
        with places.hold_output() as output:
            output.tidy()


def _deploy(places: Places) -> list[str]:
    from glue_flow.aws.deployment import deploy

    if not places.options.role:
        raise DaylakeError("Set glue.role, glue.job, glue.input and glue.output before deploying.")
    return deploy(places.options, places.request)


def _has_source(settings: Any) -> bool:
    return bool(settings.glue.input or settings.glue.job)


PLUGIN = Plugin("glue", GlueSettings, _has_source, declare, position=40)

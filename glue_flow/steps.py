"""What each of the flow's assets does. Each returns what the UI shows about it."""

from typing import Any

import dagster as dg

from daylake.home import lock, prepare
from daylake.orchestration.metadata import describe_columns, describe_preview
from daylake.remote import Waiter
from glue_flow.catalog import crawl, describe_changes, save_catalog
from glue_flow.pipeline import Glue
from glue_flow.tables import declare_logs

Metadata = dict[str, Any]


def run_flow(glue: Glue, waiter: Waiter) -> Metadata:
    from glue_flow.aws.appflow import FlowRun

    return {"result": waiter.run(FlowRun(str(glue.options.appflow))).message}


def convert_files(glue: Glue, waiter: Waiter) -> Metadata:
    from glue_flow.converter import update

    prepare(glue.settings.home)
    with lock(glue.root, "glue"):
        before = glue.read_manifest()
        if glue.options.job:
            metadata, after = _run_job(glue, glue.options.job, waiter), glue.read_manifest()
        else:
            metadata, after = {}, update(glue.request, glue.settings.home)
    if glue.options.is_own_job:
        return metadata
    known = {file for entry in before.entries.values() for file in entry.files}
    new = [entry for entry in after.entries.values() if not known.issuperset(entry.files)]
    return metadata | {
        "files converted": len(new),
        "rows converted": sum(entry.rows for entry in new),
        "rows rejected": sum(entry.rejected for entry in new),
        "dagster/uri": glue.output.url,
    }


def _run_job(glue: Glue, name: str, waiter: Waiter) -> Metadata:
    from glue_flow.aws.jobs import GlueJob

    job = GlueJob(name, None if glue.options.is_own_job else glue.request, waiter.say)
    try:
        return {"Glue run": dg.MetadataValue.url(waiter.run(job).link)}
    finally:
        if job.has_ended and not glue.options.is_own_job:
            glue.output.tidy()


def crawl_output(glue: Glue, waiter: Waiter) -> Metadata:
    options, metadata = glue.options, Metadata()
    with lock(glue.root, "glue"):
        before = glue.read_catalog()
        after = crawl(glue.output, glue.read_manifest(), before)
        if options.crawler:
            from glue_flow.aws.crawlers import Crawl

            metadata["Glue crawl"] = dg.MetadataValue.url(waiter.run(Crawl(options.crawler)).link)
        elif options.database:
            from glue_flow.aws.registration import register

            register(after, options.database, options.table)
        changes = describe_changes(before, after)
        save_catalog(glue.catalog_file, after)
        if latest := glue.find_latest():
            metadata |= describe_columns(declare_logs(after)) | changes | {"dagster/row_count": after.rows}
            metadata["preview"] = describe_preview(latest, glue.settings.memory_mb)
    return metadata


def load_redshift(glue: Glue, waiter: Waiter) -> Metadata:
    from glue_flow.aws.redshift import load

    with lock(glue.root, "glue"):
        state = glue.root / "glue" / "redshift.json"
        return {"partitions loaded": load(glue.read_catalog(), glue.options, waiter, state)}

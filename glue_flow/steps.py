"""What each of the flow's assets does. Each returns what the UI shows about it."""

from dataclasses import replace
from typing import Any

from daylake.services import Waiter, run_with_pipes
from daylake.storage import open_snapshot
from daylake.tables import Window
from glue_flow.catalog import crawl, describe_changes
from glue_flow.output import Output
from glue_flow.sources import CATALOG, Places
from glue_flow.tables import REJECTED, declare_logs

Metadata = dict[str, Any]


def _open_waiter(glue: Places) -> Waiter:
    return Waiter(glue.setup.store, glue.options.timeout_seconds, glue.options.poll_seconds)


def run_flow(glue: Places, days: Window) -> Metadata:
    from glue_flow.aws.appflow import FlowRun

    return {"result": _open_waiter(glue).run(FlowRun(str(glue.options.appflow))).message}


def convert_files(glue: Places, days: Window) -> Metadata:
    from glue_flow.converter import update

    with glue.hold_output() as output:
        before = glue.read_manifest()
        if glue.options.job:
            metadata, after = _run_job(glue, glue.options.job, output), glue.read_manifest()
        else:
            metadata, after = {}, update(glue.request, glue.setup.settings.home, output=output)
    if glue.options.is_own_job:
        return metadata
    known = {file for entry in before.entries.values() for file in entry.files}
    new = [entry for entry in after.entries.values() if not known.issuperset(entry.files)]
    rejected = open_snapshot(glue.setup.store, replace(REJECTED, locate=glue.locate_rejected))
    return metadata | {
        "dagster/row_count": sum(entry.rows for entry in after.entries.values()),
        "files": len(after.tracked.keys() | after.refused.keys()),
        "files refused": len(after.refused),
        "rejected rows": rejected,
        "files converted": len(new),
        "rows converted": sum(entry.rows for entry in new),
        "rows rejected": sum(entry.rejected for entry in new),
        "dagster/uri": glue.output.url,
    }


def _run_job(glue: Places, name: str, output: Output) -> Metadata:
    from glue_flow.aws.jobs import GlueJob

    waiter = _open_waiter(glue)
    job = GlueJob(name, None if glue.options.is_own_job else glue.request, waiter.say)

    def run() -> Metadata:
        return {"Glue run": waiter.run(job).link}

    if glue.options.pipes:
        return dict(run_with_pipes("glue", glue.options.pipes, "glue/parquet", job.arguments, run))
    try:
        return run()
    finally:
        if job.has_ended and not glue.options.is_own_job:
            output.tidy()


def crawl_output(glue: Places, days: Window) -> Metadata:
    from daylake.transform import find_latest

    options, metadata = glue.options, Metadata()
    with glue.hold_output():
        before = glue.read_catalog()
        after = crawl(glue.output, glue.read_manifest(), before)
        if options.crawler:
            from glue_flow.aws.crawlers import Crawl

            metadata["Glue crawl"] = _open_waiter(glue).run(Crawl(options.crawler)).link
        elif options.database:
            from glue_flow.aws.registration import register

            register(after, options.database, options.table)
        changes = describe_changes(before, after)
        glue.setup.store.write_state(CATALOG, after)
        if after.files:
            preview = find_latest(
                open_snapshot(glue.setup.store, replace(declare_logs(after), locate=glue.locate_logs))
            )
            metadata |= changes | {"dagster/row_count": after.rows, "preview": preview}
            metadata |= {"partitions": len(after.partitions), "columns": len(after.columns)}
    return metadata


def load_redshift(glue: Places, days: Window) -> Metadata:
    from glue_flow.aws.redshift import load

    with glue.hold_output():
        return {"partitions loaded": load(glue.read_catalog(), glue.options, _open_waiter(glue))}

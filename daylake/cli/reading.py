"""The commands that change nothing: `query` and `status`."""

import sys
from enum import StrEnum
from typing import Annotated

import typer

from daylake.cli import output, terminal
from daylake.cli.options import Config, Names, Sample, open_project


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def query(
    context: typer.Context,
    sql: Annotated[str, typer.Argument(help="One SELECT, such as 'select * from stocks.gold'.")],
    style: Annotated[Format, typer.Option("--format")] = Format.TABLE,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Run read-only SQL over the tables."""
    from daylake.build.reading import run_query
    from daylake.project.reading import list_table_names, open_mentioned

    project = open_project(context, config, sample)
    printers = {
        Format.TABLE: output.print_table,
        Format.CSV: output.print_csv,
        Format.JSON: output.print_json,
    }
    tables = {name: snapshot.files() for name, snapshot in open_mentioned(project, sql).items()}
    with run_query(tables, sql, project.settings.memory_mb, lambda: list_table_names(project)) as cursor:
        batches = iter(lambda: cursor.fetchmany(10_000), [])
        printers[style]([column[0] for column in cursor.description], (r for rows in batches for r in rows))
    if project.is_sample:
        print("Sample data" + ("." if sample else ": no source is set."), file=sys.stderr)


def status(
    context: typer.Context, names: Names = None, sample: Sample = False, config: Config = None
) -> None:
    """Show each table's days built, missing and stale, and its rows."""
    from daylake.project.status import foresee, read_pipeline_status

    project = open_project(context, config, sample)
    pipelines = project.select(names or ())
    state, foreseen = foresee(project, pipelines, unread_too=False)
    for pipeline in pipelines:
        found = read_pipeline_status(project, pipeline, state, foreseen)
        print(f"{terminal.title(project, pipeline.name)}\n")
        terminal.print_status(found, [*found.remarks, *found.overdue, *found.problems])

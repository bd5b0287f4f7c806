"""The commands that change nothing: `query`, `status`, `history` and `export`."""

import json
import sys
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from daylake.cli import output, terminal
from daylake.cli.options import AsOf, Config, Env, Names, Sample, open_project
from daylake.errors import DaylakeError
from daylake.tables.declarations import schema_of


class Format(StrEnum):
    """The formats in which rows are printed."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


Style = Annotated[Format, typer.Option("--format")]


def query(
    context: typer.Context,
    sql: Annotated[str, typer.Argument(help="One SELECT, such as 'select * from stocks.gold'.")],
    style: Style = Format.TABLE,
    as_of: AsOf = None,
    env: Env = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Run read-only SQL over the tables."""
    from daylake.project.reading import list_table_names, open_mentioned
    from daylake.transform.reading import run_query

    project = open_project(context, config, sample, env=env)
    tables, memory_mb = open_mentioned(project, sql, as_of), project.settings.memory_mb
    with run_query(tables, sql, memory_mb, lambda: [*list_table_names(project), *project.views]) as cursor:
        batches = iter(lambda: cursor.fetchmany(10_000), [])
        output.PRINTERS[style](
            [column[0] for column in cursor.description], (r for rows in batches for r in rows)
        )
    if project.is_sample:
        print("Sample data" + ("." if sample else ": no source is set."), file=sys.stderr)


def status(
    context: typer.Context,
    names: Names = None,
    style: Style = Format.TABLE,
    check: Annotated[
        bool, typer.Option("--check", help="Fail if anything is refused, failed, stale or overdue.")
    ] = False,
    env: Env = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Show each table's days built, missing and stale, and its rows."""
    from daylake.project.environments import describe_environments
    from daylake.project.leftovers import list_leftovers
    from daylake.project.status import foresee, read_pipeline_status

    if style is Format.CSV:
        raise DaylakeError("The status comes as a table or as json.")
    # A monitor in the wrong folder must not be content with the samples.
    project = open_project(context, config, sample, writes=check, env=env)
    terminal.with_progress(lambda: project.compile_dbt(early=True))
    pipelines = project.select(names or ())
    state, foreseen = foresee(project, pipelines, unread_too=check)
    found = {one.name: read_pipeline_status(project, one, state, foreseen) for one in pipelines}
    faults = [fault for one in found.values() for fault in one.faults]
    leftovers = {
        name: one.describe()
        for name, one in list_leftovers(project).items()
        if not names or schema_of(name) in names
    }
    environments = describe_environments(project.store.base or project.store)
    if style is Format.JSON:
        listed = [{"name": name, "ok": not one.faults, **asdict(one)} for name, one in found.items()]
        report = {"ok": not faults, "sample": project.is_sample, "pipelines": listed, "left_over": leftovers}
        print(json.dumps(report | {"environments": environments}, indent=2))
    for name, one in found.items() if style is Format.TABLE else ():
        print(f"{terminal.title(project, name)}\n")
        terminal.print_status(one, [*one.remarks, *one.overdue, *one.problems])
    for line in [*leftovers.values(), *environments.values()] if style is Format.TABLE else ():
        print(output.printable(line))
    if check and faults:
        raise DaylakeError(" ".join(faults))


def history(
    context: typer.Context,
    table: Annotated[str, typer.Argument(help="Such as stocks.gold.")],
    style: Style = Format.TABLE,
    env: Env = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Show a table's versions: when, which days, and from which file or setting."""
    from daylake.project.history import Version, list_versions

    output.PRINTERS[style](
        Version._fields, list(list_versions(open_project(context, config, sample, env=env), table))
    )


def export(
    context: typer.Context,
    table: Annotated[str, typer.Argument(help="Such as stocks.gold.")],
    file: Annotated[Path, typer.Argument(help="It ends in .parquet, .csv or .xlsx.")],
    first: Annotated[str | None, typer.Option("--from", metavar="DAY", help="From this day.")] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="DAY", help="Up to this day.")] = None,
    as_of: AsOf = None,
    env: Env = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Write a table to a file."""
    from daylake.project.reading import find_rows
    from daylake.transform.files import write_file

    project = open_project(context, config, sample, writes=True, env=env)
    files = find_rows(project, table, first, last, as_of)
    if files.table.is_view:
        raise DaylakeError(f"{table} is a view. Export a table that reads it, or use `query --format csv`.")
    if not files.table.columns:
        raise DaylakeError(f"{table} has not been built yet.")
    print(f"Wrote {write_file(files, file.expanduser(), project.settings.memory_mb):,} rows to {file}.")

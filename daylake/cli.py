"""The `daylake` command. Each command imports what it needs, so that `--help` and `query` start fast."""

import gc
import io
import os
import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from daylake import output, terminal
from daylake.days import parse_window
from daylake.errors import DaylakeError

if TYPE_CHECKING:
    from daylake.pipeline import Pipeline

app = typer.Typer(
    help="Daily Dagster pipelines on Delta tables.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Names = Annotated[list[str] | None, typer.Argument(help="Pipelines. None means all.", show_default=False)]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


@app.command()
def run(
    names: Names = None,
    first: Annotated[str | None, typer.Option("--from", metavar="DAY", help="Rebuild from this day.")] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="DAY", help="Rebuild up to this day.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be built, and why.")
    ] = False,
) -> None:
    """Build what is missing or stale, or rebuild a range of days."""
    from daylake.project import Project

    window = parse_window(first, last) if first or last else None
    project = Project.load()
    chosen = {pipeline.name for pipeline in project.select(names or ())}
    needed = {name for pipeline in project.select(chosen) for name in pipeline.needs}
    if dry_run:
        for pipeline in project.select(chosen | needed):
            lines = pipeline.explain()
            if window and pipeline.name in chosen:
                lines.insert(0, f"{first or 'the first day'} to {last or 'the last day'}: asked for")
            print(terminal.title(pipeline), *map(output.printable, lines or ["Nothing to do."]), sep="\n  ")
        return
    problems = []
    for pipeline in project.pipelines.values():
        if pipeline.name in chosen:
            problems += _attempt(pipeline, partial(pipeline.run, window), shown=True)
        elif pipeline.name in needed:
            problems += _attempt(pipeline, partial(pipeline.run, None))
        elif chosen & set(pipeline.needs):
            problems += _attempt(pipeline, pipeline.follow)
    if problems:
        raise typer.Exit(1)
    print("See the assets and runs with `daylake dev`, or read a table with `daylake query`.")


def _attempt(pipeline: "Pipeline", work: Callable[[], list[str]], shown: bool = False) -> list[str]:
    started = time.monotonic()
    try:
        with terminal.show_progress():
            problems = work()
        if shown:
            outcome = "finished with errors" if problems else "done"
            print(f"{terminal.title(pipeline)}: {outcome} after {time.monotonic() - started:.1f} s\n")
            terminal.print_status(pipeline)
            terminal.print_result(pipeline)
    except DaylakeError as error:
        problems = [str(error)]
    for problem in problems:
        terminal.print_error(problem)
    if problems and pipeline.settings.alerts.is_on:
        _alert(pipeline, problems)
    return problems


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def dev(context: typer.Context) -> None:
    """Open the Dagster UI with the home's lasting instance. Further flags go to `dagster dev`."""
    from daylake.daily import DailyPipeline
    from daylake.intake import Intake
    from daylake.orchestration.instance import find_dagster_home
    from daylake.project import Project

    project = Project.load()
    for pipeline in project.pipelines.values():
        if isinstance(pipeline, DailyPipeline) and not pipeline.is_sample:
            try:
                with terminal.show_progress():
                    Intake(pipeline).land(pipeline.built, None)
            except DaylakeError as error:
                if pipeline.known_span() is None:
                    raise
                terminal.print_error(str(error))
    os.environ["DAGSTER_HOME"] = str(find_dagster_home(project.settings.home))
    # The advice to use `dg dev` is of no use here: that needs a project laid out its own way.
    command = [sys.executable, "-W", "ignore:Function `dev_command`", "-m", "dagster", "dev"]
    command += ["-m", "daylake.definitions", "--host", "127.0.0.1"]
    os.execv(sys.executable, [*command, *context.args])


@app.command()
def query(
    sql: Annotated[str, typer.Argument(help="One SELECT, such as 'select * from stocks.gold'.")],
    style: Annotated[Format, typer.Option("--format")] = Format.TABLE,
) -> None:
    """Run read-only SQL over the tables."""
    from daylake.project import Project
    from daylake.query import find_mentioned, run_query

    project = Project.load()
    printers = {
        Format.TABLE: output.print_table,
        Format.CSV: output.print_csv,
        Format.JSON: output.print_json,
    }
    with run_query(project, sql) as cursor:
        batches = iter(lambda: cursor.fetchmany(10_000), [])
        printers[style]([column[0] for column in cursor.description], (r for rows in batches for r in rows))
    if samples := sorted(
        {pipeline.name for pipeline, _ in find_mentioned(project, sql) if pipeline.is_sample}
    ):
        print(f"Sample data: no source is set for {', '.join(samples)}.", file=sys.stderr)


@app.command()
def status(names: Names = None) -> None:
    """Show each table's days built, missing and stale, and its rows."""
    from daylake.project import Project

    for pipeline in Project.load().select(names or ()):
        print(f"{terminal.title(pipeline)}\n")
        terminal.print_status(pipeline, look=True)


@app.command()
def init() -> None:
    """Write a commented daylake.toml in the current folder."""
    from daylake.project import find_settings_model
    from daylake.settings.listing import render_template
    from daylake.settings.loading import FILE

    if FILE.exists():
        raise DaylakeError(f"{FILE} exists already. Move it away to get a fresh one.")
    FILE.write_text(render_template(find_settings_model()), "utf-8")
    print(f"Wrote {FILE}. Set a source in it, then use `daylake run`.")


@app.command()
def erase(
    user_id: Annotated[str, typer.Argument(help="The id that the source database and logs use.")],
) -> None:
    """Remove one person from every table, old version and warehouse, for good."""
    from daylake.project import Project

    if not user_id.strip():
        raise DaylakeError("The user id is empty.")
    for pipeline in Project.load().pipelines.values():
        with terminal.show_progress():
            receipt = pipeline.erase(user_id)
        if receipt:
            print(terminal.title(pipeline), *receipt, sep="\n")


@app.command()
def upkeep() -> None:
    """Compact files and remove old versions now, as the nightly job does."""
    from daylake.project import Project

    for pipeline in Project.load().pipelines.values():
        print(pipeline.keep_up())


@app.command()
def rollback(
    table: Annotated[str, typer.Argument(help="Such as stocks.landed.")],
    version: Annotated[int | None, typer.Argument(help="Leave it out to list the versions.", min=0)] = None,
) -> None:
    """Put a table back to an earlier version."""
    from daylake.project import Project
    from daylake.upkeep import list_versions, roll_back

    tables = {
        t.name: (pipeline.store, t)
        for pipeline in Project.load().pipelines.values()
        for t in pipeline.stored_tables
    }
    if table not in tables:
        raise DaylakeError(f"There is no table {table!r} with versions. Those are: {', '.join(tables)}.")
    if version is None:
        output.print_table(["version", "time", "rows written", "days"], list_versions(*tables[table]))
    else:
        roll_back(*tables[table], version)
        print(f"{table} is as it was in version {version}. `daylake run` brings the other tables in line.")


@app.command()
def deploy(name: Annotated[str, typer.Argument(help="A pipeline with parts that run in a cloud.")]) -> None:
    """Create or update a pipeline's jobs in the cloud."""
    from daylake.project import Project

    (pipeline,) = Project.load().select([name])
    print(*pipeline.deploy(), sep="\n")


def _alert(pipeline: "Pipeline", problems: Sequence[str]) -> None:
    """The daemon alerts only on runs that it launched, and may not be running at all."""
    from daylake.alerts import Alert, send

    try:
        send(
            Alert(f"{pipeline.name} failed", "\n".join(problems), "/runs"),
            pipeline.settings.alerts,
            pipeline.settings.home,
        )
    except DaylakeError as error:
        terminal.print_error(str(error))


def main() -> None:
    # A run keeps objects for every event, which the collector would otherwise scan again and again.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        app()
    except (DaylakeError, OSError, sqlite3.OperationalError) as error:
        terminal.print_error(str(error))
        sys.exit(1)

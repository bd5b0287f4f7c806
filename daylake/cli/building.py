"""The commands that build: `run` and `dev`."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from daylake.cli import output, terminal
from daylake.cli.options import Config, Env, Sample, open_project
from daylake.tables.days import parse_window
from daylake.tables.declarations import schema_of

if TYPE_CHECKING:
    from daylake.project.loading import Project
    from daylake.project.plans import Plan


def run(
    context: typer.Context,
    names: Annotated[
        list[str] | None,
        typer.Argument(help="Pipelines, schemas, or tables such as stocks.gold.", show_default="all"),
    ] = None,
    first: Annotated[str | None, typer.Option("--from", metavar="DAY", help="Rebuild from this day.")] = None,
    last: Annotated[str | None, typer.Option("--to", metavar="DAY", help="Rebuild up to this day.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Rebuild what is named, whatever its state.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only say what would be built, and why.")
    ] = False,
    accept_deletions: Annotated[
        bool, typer.Option("--accept-deletions", help="Let through a loss of rows that was refused.")
    ] = False,
    take_exports: Annotated[
        bool, typer.Option("--take-exports", help="Take over the targets that another lake has written.")
    ] = False,
    env: Env = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Build what is missing or stale, or rebuild a range of days."""
    from daylake.cli.runs import carry_out, print_outcome
    from daylake.project.plans import Selection, plan

    window = parse_window(first, last) if first or last else None
    project = open_project(context, config, sample, not dry_run, env, creates=True)
    terminal.with_progress(lambda: project.compile_dbt(early=True))
    asked = tuple(map(str.lower, names or ()))
    planned = plan(project, Selection(asked, window, force, accept_deletions, take_exports))
    if dry_run:
        _explain(project, planned, f"{first or 'the first day'} to {last or 'the last day'}: asked for")
    elif print_outcome(project, planned, carry_out(project, planned), "." in "".join(names or ())):
        print("See the assets and runs with `daylake dev`, or read a table with `daylake query`.")
    else:
        raise typer.Exit(1)


def _explain(project: "Project", planned: "Plan", asked: str) -> None:
    from daylake.project.status import explain, foresee
    from daylake.storage.ledger import load_declaration

    goals = {name: goal for name, goal in {**planned.steps, **planned.tables}.items() if goal.days != "stale"}
    pipelines = project.select({schema_of(name) for name in goals})
    state, foreseen = foresee(project, pipelines, unread_too=True)
    for pipeline in pipelines:
        own = [goal for name, goal in goals.items() if name.startswith(f"{pipeline.name}.")]
        lines = [asked] if any(goal.force for goal in own) else []
        # A line that is about a table starts with its name.
        others = tuple(f"{name}:" for name in state.graph.tables if name not in goals and not pipeline.flow)
        lines += [line for line in explain(project, pipeline, state, foreseen) if not line.startswith(others)]
        title = terminal.title(project, pipeline.name)
        print(title, *map(output.printable, lines or ["Nothing to do."]), sep="\n  ")
    # SQL can be bound only once the columns of its sources are known.
    unread = [name for name in foreseen if state.ledger(name).declared]
    columns = {name: load_declaration(name, state.ledger(name).declared or {}) for name in unread}
    broken = [one for name, one in project.foresee_broken(columns).items() if name in goals or one.audit]
    for one in broken:
        terminal.print_error(str(one))
    if broken:
        raise typer.Exit(1)


def dev(context: typer.Context, env: Env = None, sample: Sample = False, config: Config = None) -> None:
    """Open the Dagster UI with the home's lasting instance. Further flags go to `dagster dev`."""
    from daylake.cli import pages
    from daylake.orchestration.compat import OWN_DAEMON
    from daylake.orchestration.definitions import SAMPLE_VARIABLE
    from daylake.orchestration.instance import find_dagster_home, open_instance
    from daylake.orchestration.location import Location
    from daylake.orchestration.sync import catch_up
    from daylake.project.applying import apply
    from daylake.project.plans import Plan
    from daylake.settings import PREFIX
    from daylake.settings.loading import CONFIG_VARIABLE

    project = open_project(context, config, sample, env=env, creates=True)
    # The partitions follow from the sources' rows.
    sources = () if project.is_sample else tuple(project.graph.sources)
    for event in terminal.with_progress(lambda: list(apply(project, Plan(sources)))):
        for error in event.errors:
            terminal.print_error(str(error))
    terminal.with_progress(project.compile_dbt)
    with open_instance(project) as instance:
        catch_up(instance, Location(project))
        os.environ.update({"DAGSTER_HOME": str(find_dagster_home(project)), OWN_DAEMON: "1"})
    os.environ.update({SAMPLE_VARIABLE: "1"} if sample else {})
    os.environ.update({f"{PREFIX}ENV": env} if env else {})
    os.environ.update({CONFIG_VARIABLE: str(project.config)} if project.config else {})
    for served in filter(None, (pipeline.pages for pipeline in project.pipelines.values())):
        pages.start(*served)
    # The advice to use `dg dev` is of no use here: that needs a project laid out its own way.
    command = [sys.executable, "-W", "ignore:Function `dev_command`", "-m", "dagster", "dev"]
    command += ["-m", "daylake.definitions", "--host", "127.0.0.1"]
    os.execv(sys.executable, [*command, *context.args])

"""The commands that look after a project."""

import sys
from functools import partial
from typing import Annotated

import typer

from daylake.cli import output, terminal
from daylake.cli.options import Config, Sample, open_production
from daylake.errors import DaylakeError


def forget(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A pipeline, or a schema of your models.")],
    file: Annotated[str | None, typer.Option(help="Its path, or the end of its path.")] = None,
    ticker: Annotated[str | None, typer.Option(help="For stocks.")] = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Take the rows of one file or ticker out of every table."""
    from daylake.cli.runs import carry_out
    from daylake.ingest.sources import Unwanted
    from daylake.project.landing import forget_rows
    from daylake.project.plans import plan_corrections

    if bool(file) == bool(ticker):
        raise DaylakeError("Give either --file or --ticker.")
    project = open_production(context, config, sample)
    (pipeline,) = project.select([name])
    forget_rows(project, pipeline, Unwanted(file, ticker))
    project.follow_columns(source.table.name for source in pipeline.sources)
    outcome = carry_out(project, plan_corrections(project, [table.name for table in pipeline.tables], [name]))
    print(f"{file or ticker} is forgotten. If the source still has it, it comes back when that file changes.")
    if problems := outcome.list_problems():
        raise DaylakeError(" ".join(problems))


def erase(
    context: typer.Context,
    user_id: Annotated[
        str, typer.Argument(help="The id in the database and logs. With - it is read from stdin.")
    ],
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Remove one person from every table, old version and warehouse, for good."""
    from daylake.orchestration.instance import clean_own_history
    from daylake.project import erasure

    user_id = sys.stdin.readline() if user_id == "-" else user_id
    if not user_id.strip():
        raise DaylakeError("The user id is empty.")
    project = open_production(context, config, sample)
    masking = [source for source in project.graph.sources.values() if source.find_person]
    if any(source.erase for source in project.graph.sources.values()):
        work = partial(erasure.erase_from_sources, project, user_id, clean_own_history)
        print("your own sources", *terminal.with_progress(work), sep="\n")
    elif not masking:
        raise DaylakeError("No source with personal columns is set, so nobody was erased.")
    for source in masking:
        receipt = terminal.with_progress(partial(erasure.erase, project, source, user_id, clean_own_history))
        print(terminal.title(project, source.table.schema), *receipt, sep="\n")


def upkeep(context: typer.Context, sample: Sample = False, config: Config = None) -> None:
    """Compact files and remove old versions and runs now, as the nightly job does."""
    from daylake.project.upkeep import keep_up

    print(*keep_up(project := open_production(context, config, sample)), sep="\n")
    if (project.store.root / "dagster").exists():
        from daylake.orchestration.instance import open_instance, prune_own_runs

        with open_instance(project) as instance:
            print(*prune_own_runs(instance, project), sep="\n")


def rollback(
    context: typer.Context,
    table: Annotated[str, typer.Argument(help="Such as stocks.landed.")],
    version: Annotated[int | None, typer.Argument(help="Leave it out to list the versions.", min=0)] = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Put a landed table back to an earlier version."""
    from daylake.project.history import Version, list_versions, roll_back

    project = open_production(context, config, sample, writes=version is not None)
    if version is None:
        output.print_table(Version._fields, list_versions(project, table))
    else:
        roll_back(project, table, version)
        print(f"{table} is as it was in version {version}. `daylake run` brings the other tables in line.")
        print("That run also reads the source again, so first correct or remove what was wrong there.")


def deploy(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="A pipeline with parts that run in a cloud.")],
    config: Config = None,
) -> None:
    """Create or update a pipeline's jobs in the cloud."""
    (pipeline,) = open_production(context, config, False, writes=False).select([name])
    if not pipeline.flow or not (done := pipeline.flow.deploy()):
        raise DaylakeError(f"{name} has nothing to deploy.")
    print(*done, sep="\n")

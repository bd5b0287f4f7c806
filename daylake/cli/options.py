"""The options that several commands share, and the project that they name."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from daylake.errors import DaylakeError

if TYPE_CHECKING:
    from daylake.project.loading import Project

Names = Annotated[
    list[str] | None,
    typer.Argument(help="Pipelines, or schemas of your models. None means all.", show_default=False),
]
Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="The settings. Else daylake.toml, here or in a parent folder."
    ),
]
Sample = Annotated[
    bool, typer.Option("--sample", help="Work on the samples, which never meet your own data.")
]
Env = Annotated[
    str | None,
    typer.Option("--env", metavar="NAME", help="Work in this environment, which never changes production."),
]
AsOf = Annotated[
    str | None,
    typer.Option("--as-of", metavar="TIME", help="The rows as they were then. With no offset it is in UTC."),
]


def open_project(
    context: typer.Context,
    config: Path | None,
    sample: bool,
    writes: bool = False,
    env: str | None = None,
    creates: bool = False,
) -> "Project":
    """Load the project. `--config` may stand before the command's name too.

    Unless the command `creates` an environment, one that was never used is refused, as it may be a typo.
    """
    from daylake.project.loading import load_project

    project = load_project(config or context.obj, sample or None, env)
    if project.store.base and not creates and not project.store.root.exists():
        name = project.settings.env
        raise DaylakeError(f"There is no environment {name}. `daylake run --env {name}` makes it.")
    if writes and project.is_sample and not sample:
        where = (
            f"in {project.config}"
            if project.config
            else "and there is no daylake.toml here or in a parent folder"
        )
        raise DaylakeError(
            f"No source is set {where}. Set one, name the settings with --config, "
            "or use --sample for the samples."
        )
    return project


def open_production(
    context: typer.Context, config: Path | None, sample: bool, writes: bool = True
) -> "Project":
    """Load the project for a command that has no meaning in an environment."""
    project = open_project(context, config, sample, writes, creates=True)
    if project.store.base:
        raise DaylakeError("This command works on production. Unset DAYLAKE_ENV, or the setting env.")
    return project

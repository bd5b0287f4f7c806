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
AsOf = Annotated[
    str | None,
    typer.Option("--as-of", metavar="TIME", help="The rows as they were then. With no offset it is in UTC."),
]


def open_project(
    context: typer.Context, config: Path | None, sample: bool, writes: bool = False
) -> "Project":
    """`--config` may stand before the command's name too."""
    from daylake.project.loading import load_project

    project = load_project(config or context.obj, sample or None)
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

"""The `daylake` command. Each command imports what it needs, so that `--help` and `query` start fast."""

import io
import sqlite3
import sys
from typing import Annotated

import typer

from daylake.cli import adding, building, changing, keeping, reading, starting, terminal
from daylake.cli.options import Config
from daylake.cli.signals import exit_on_signal
from daylake.errors import DaylakeError

app = typer.Typer(
    help="Daily Dagster pipelines on Delta tables.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"daylake {version('daylake')}")
        raise typer.Exit


Version = Annotated[
    bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
]


@app.callback()
def _take_config(context: typer.Context, config: Config = None, version: Version = False) -> None:
    context.obj = config


app.command()(building.run)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(building.dev)
for command in (
    changing.check,
    changing.test,
    changing.diff,
    reading.query,
    reading.status,
    reading.history,
    reading.export,
    starting.init,
    adding.add,
    keeping.forget,
    keeping.erase,
    keeping.upkeep,
    keeping.rollback,
    keeping.deploy,
):
    app.command()(command)


def main() -> None:
    """Run the command. A user's mistake or a system error is printed without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with exit_on_signal():
            app()
    except (DaylakeError, OSError, sqlite3.OperationalError) as error:
        terminal.print_error(str(error))
        sys.exit(1)

"""The `daylake` command. Each command imports what it needs, so that `--help` and `query` start fast."""

import atexit
import io
import os
import sqlite3
import sys
from contextlib import suppress

import typer

from daylake.cli import adding, building, keeping, reading, terminal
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


@app.callback()
def _take_config(context: typer.Context, config: Config = None) -> None:
    context.obj = config


app.command()(building.run)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(building.dev)
for command in (
    reading.query,
    reading.status,
    reading.history,
    reading.export,
    keeping.init,
    adding.add,
    keeping.forget,
    keeping.erase,
    keeping.upkeep,
    keeping.rollback,
    keeping.deploy,
):
    app.command()(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with exit_on_signal():
            app()
    except (DaylakeError, OSError, sqlite3.OperationalError) as error:
        terminal.print_error(str(error))
        sys.exit(1)


def run_program() -> None:
    """`main`, without the fifth of a second in which Python would take apart all that it has imported."""
    status: list[int] = []

    # Registered first, so it runs after every other exit handler.
    @atexit.register
    def leave() -> None:
        with suppress(OSError):
            sys.stdout.flush()
            sys.stderr.flush()
            if status:
                os._exit(status[0])

    try:
        main()
    except SystemExit as stop:
        status += [stop.code] if isinstance(stop.code, int) else []
        raise

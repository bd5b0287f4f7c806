"""The commands for changing a model safely: `check`, `test` and `diff`."""

import re
from enum import StrEnum
from itertools import zip_longest
from typing import TYPE_CHECKING, Annotated

import typer

from daylake.cli import output, terminal
from daylake.cli.options import Config, Env, Sample, open_project
from daylake.errors import DaylakeError
from daylake.tables.values import to_text

if TYPE_CHECKING:
    from daylake.project.unit_tests import Tested


class DiffFormat(StrEnum):
    """The formats in which `daylake diff` prints."""

    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


def check(context: typer.Context, sample: Sample = False, config: Config = None) -> None:
    """Load and bind every model, audit and test. It publishes nothing, and fails on a broken one."""
    from daylake.project import checking
    from daylake.storage.environments import CHECK

    project = open_project(context, config, sample, writes=True).in_environment(CHECK)
    problems = terminal.with_progress(lambda: checking.check(project))
    for problem in problems:
        terminal.print_error(problem)
    if problems:
        raise typer.Exit(1)
    print(f"{len(project.files.models):,} models and {len(project.files.audits):,} audits are sound.")


def test(
    context: typer.Context,
    names: Annotated[
        list[str] | None, typer.Argument(help="Schemas, models or tests.", show_default="all")
    ] = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Run the unit tests in models/<schema>/tests/. They need no data."""
    from daylake.project.unit_tests import run_tests

    results = list(run_tests(open_project(context, config, sample), names or ()))
    if names and not results:
        raise DaylakeError(f"There is no test of {', '.join(names)}.")
    failed = [one for one in results if not one.has_passed]
    for one in failed:
        _print_failure(one)
    print(f"Tests: {len(results) - len(failed):,} passed, {len(failed):,} failed.")
    if failed:
        raise typer.Exit(1)


def _print_failure(tested: "Tested") -> None:
    """Show the rows that were expected beside those that came, and mark the ones that differ."""
    print(output.printable(f"{tested.name} ({tested.file}) failed. {tested.error}".strip()), end="\n\n")
    if tested.account:
        print(*map(output.printable, re.sub(r"\x1b\[[\d;]*m", "", tested.account).splitlines()), sep="\n")
    elif not tested.error:
        width, differing = len(tested.columns), zip_longest(tested.lacking, tested.surplus)
        rows = [["", *_show(row, width), "|", *_show(row, width)] for row in tested.matched]
        rows += [["!", *_show(one, width), "|", *_show(other, width)] for one, other in differing]
        headings = [[f"{side} {tested.columns[0]}", *tested.columns[1:]] for side in ("expected", "got")]
        output.print_table(["", *headings[0], "|", *headings[1]], rows)
        print()


def _show(row: tuple[object, ...] | None, width: int) -> list[str]:
    return ["null" if value is None else to_text(value) for value in row] if row else [""] * width


def diff(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(help="Schemas or tables.", show_default="all")] = None,
    style: Annotated[DiffFormat, typer.Option("--format")] = DiffFormat.TEXT,
    env: Env = None,
    sample: Sample = False,
    config: Config = None,
) -> None:
    """Show what the next run would do to each table's columns, rows and totals. It publishes nothing."""
    from daylake.cli.diff_output import print_diff
    from daylake.project import diffs
    from daylake.storage.environments import DIFF

    project = open_project(context, config, sample, writes=True, env=env, creates=True)
    project = project if project.store.base else project.in_environment(DIFF)
    found = terminal.with_progress(lambda: diffs.diff(project, [*map(str.lower, names or ())]))
    print_diff(found, style)
    if found.has_failed:
        raise typer.Exit(1)

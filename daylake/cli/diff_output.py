"""A diff as text, Markdown or JSON."""

import re
from collections.abc import Sequence
from typing import Any

from daylake.cli import output
from daylake.project.diffs import Diff, TableDiff
from daylake.tables.days import describe
from daylake.tables.values import to_text
from daylake.transform.differences import Difference, Example

CELL_CHARACTERS = 60


class _Text:
    """Prints the parts of a diff for a terminal."""

    def quote(self, text: str) -> str:
        return output.printable(text)

    def heading(self, text: str) -> None:
        print(f"{text}\n{'=' * len(text)}\n")

    def table(self, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        output.print_table(names, rows)
        print()


class _Markdown(_Text):
    """Puts users' text into code spans, where it can be no link, image, mention or markup."""

    def quote(self, text: str) -> str:
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence} {output.printable(text)} {fence}" if text else ""

    def heading(self, text: str) -> None:
        print(f"### {self.quote(text)}\n")

    def table(self, names: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        # Even in a code span a bar ends its cell, and a backslash before it could undo its escape.
        lines = [[self.quote(to_text(cell).replace("|", "\uff5c")) for cell in row] for row in [names, *rows]]
        lines.insert(1, ["---"] * len(names))
        print(*(f"| {' | '.join(line)} |" for line in lines), sep="\n", end="\n\n")


def print_diff(found: Diff, style: str) -> None:
    """Print the diff in one of the three formats."""
    if style == "json":
        tables = [*map(_dump, found.tables)]
        print(output.to_json({**vars(found), "ok": not found.has_failed, "tables": tables}))
        return
    page = _Markdown() if style == "markdown" else _Text()
    for table in found.tables:
        _print_table(page, table)
    if found.same:
        print(f"Built again, with the same rows: {page.quote(', '.join(found.same))}.\n")
    for remark in [*found.remarks, *(f"Error: {error}" for error in found.errors)]:
        print(page.quote(remark), end="\n\n")
    count = sum(bool(one.difference.days or one.difference.columns) for one in found.tables)
    print(f"The next run would change {count:,} table{'s' * (count != 1)}. Nothing was published.")


def _print_table(page: _Text, table: TableDiff) -> None:
    found = table.difference
    page.heading(table.table)
    if found.days or found.columns:
        print(_describe_rows(page, found), end="\n\n")
    if found.columns:
        rows = [(name, old or "(none)", new or "(none)") for name, (old, new) in found.columns.items()]
        page.table(["column", "type before", "type after"], rows)
    if names := list({**found.totals, **found.changed_values}):
        totals = [found.totals.get(name, (None, None)) for name in names]
        figures = [
            (name, found.changed_values.get(name), *pair) for name, pair in zip(names, totals, strict=True)
        ]
        page.table(["column", "values changed", "total before", "total after"], figures)
    if found.examples:
        names = list(
            dict.fromkeys(
                name for one in found.examples for name in {**(one.before or {}), **(one.after or {})}
            )
        )
        page.table(
            ["example", *names],
            [[one.change, *(_show(one, name) for name in names)] for one in found.examples],
        )
    if table.passed:
        print(f"Audits passed: {page.quote(', '.join(table.passed))}.\n")
    for line in [*(f"Warning: {one}" for one in table.warnings), *(f"Error: {one}" for one in table.errors)]:
        print(page.quote(line), end="\n\n")


def _describe_rows(page: _Text, found: Difference) -> str:
    changed = f" and {found.changed:,} changed, by {page.quote(', '.join(found.key))}" if found.key else ""
    days = f" Days touched: {describe(found.days, 8)}." if found.is_dated and found.days else ""
    return (
        f"{found.rows.before:,} rows before and {found.rows.after:,} after: "
        f"{found.added:,} added{',' if changed else ' and'} {found.removed:,} removed{changed}.{days}"
    )


def _show(example: Example, name: str) -> str:
    sides = [side[name] for side in (example.before, example.after) if side and name in side]
    texts = ("null" if value is None else to_text(value) for value in sides)
    shortened = (
        text[:CELL_CHARACTERS] + "…" * (len(text) > CELL_CHARACTERS) for text in dict.fromkeys(texts)
    )
    return " -> ".join(shortened)


def _dump(table: TableDiff) -> dict[str, Any]:
    found = table.difference
    return {
        "table": table.table,
        **{name: value for name, value in vars(found).items() if name != "is_dated"},
        "rows": found.rows._asdict(),
        "columns": {name: pair._asdict() for name, pair in found.columns.items()},
        "days": found.days if found.is_dated else [],
        "totals": {name: pair._asdict() for name, pair in found.totals.items()},
        "examples": [one._asdict() for one in found.examples],
        "audits": {"passed": table.passed, "warnings": table.warnings},
        "errors": table.errors,
    }

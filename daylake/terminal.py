"""What the commands show of a pipeline: its progress, status, latest rows and errors."""

import logging
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from daylake import output

if TYPE_CHECKING:
    from daylake.pipeline import Pipeline


def title(pipeline: "Pipeline") -> str:
    return f"{pipeline.name} (sample data)" if pipeline.is_sample else pipeline.name


def print_status(pipeline: "Pipeline", look: bool = False) -> None:
    found = pipeline.status(look)
    rows: Sequence[Sequence[object]] = [(t.table, t.built, t.missing, t.stale, t.rows) for t in found.tables]
    output.print_table(["table", "days built", "missing", "stale", "rows"], rows)
    print("".join(f"\n{output.printable(remark)}" for remark in found.remarks), end="\n\n")


def print_result(pipeline: "Pipeline") -> None:
    from daylake.query import preview

    if latest := pipeline.find_latest():
        table = latest.table
        names, rows = preview(latest, pipeline.settings.memory_mb, most=5)
        if rows:
            print(f"From {table.name}:\n")
            output.print_table(names[:8], [row[:8] for row in rows])
            print()


def print_error(message: str) -> None:
    sys.stdout.flush()
    print(f"Error: {output.printable(' '.join(message.splitlines()))}", file=sys.stderr)


@contextmanager
def show_progress() -> Iterator[None]:
    """A live line on a terminal. Elsewhere a line every few seconds, so that quick work prints none."""
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    logger = logging.getLogger("daylake")

    class Progress(logging.Handler):
        shown = time.monotonic()

        def emit(self, record: logging.LogRecord) -> None:
            message = output.printable(record.getMessage())
            spinner.update(Text(message))
            overdue = not console.is_terminal and time.monotonic() - self.shown > 3
            if overdue or record.levelno >= logging.WARNING:
                self.shown = time.monotonic()
                console.print(Text(message), soft_wrap=True)

    handler = Progress()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with console.status("Starting") as spinner:
            yield
    finally:
        logger.removeHandler(handler)

"""What the commands show of a pipeline: its progress, status, latest rows and errors."""

import logging
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypeVar

from daylake.cli import output

if TYPE_CHECKING:
    from daylake.project.loading import Project
    from daylake.storage.snapshots import Snapshot
    from daylake.transform.status import Status

T = TypeVar("T")


def title(project: "Project", name: str) -> str:
    """Return a pipeline's name for a heading, with its environment and a mark for sample data."""
    place = f" in {project.settings.env}" if project.store.base else ""
    return f"{name}{place} (sample data)" if project.is_sample else f"{name}{place}"


def print_status(status: "Status", notes: Sequence[str]) -> None:
    """Print the table of each table's days and rows, and then the notes."""
    if status.tables:
        rows = [(t.table, t.built, t.missing, t.stale, t.rows) for t in status.tables]
        output.print_table(["table", "days built", "missing", "stale", "rows"], rows)
    print("".join(f"\n{output.printable(note)}" for note in notes), end="\n\n")


def print_latest(snapshot: "Snapshot", memory_mb: int) -> None:
    """Print up to five of a table's latest rows, in its first eight columns."""
    from daylake.transform.reading import find_latest, preview

    names, rows = preview(find_latest(snapshot), memory_mb, limit=5)
    if rows:
        print(f"From {snapshot.table.name}:\n")
        output.print_table(names[:8], [row[:8] for row in rows])
        print()


def print_error(message: str) -> None:
    """Print an error on one line to stderr."""
    sys.stdout.flush()
    print(f"Error: {output.printable(' '.join(message.splitlines()))}", file=sys.stderr)


def with_progress(work: Callable[[], T]) -> T:
    """Call `work`, show what it logs as progress, and return its result.

    A terminal gets one live line. Elsewhere a line is printed every few seconds, so quick work prints none.
    """
    logger, spinner = logging.getLogger("daylake"), None
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.status import Status as Spinner
        from rich.text import Text

        spinner = Spinner("Starting", console=Console(stderr=True, soft_wrap=True))

    class Progress(logging.Handler):
        shown, is_counting = time.monotonic(), False

        def emit(self, record: logging.LogRecord) -> None:
            # Once a run counts its tables, that count is all the progress that it shows.
            self.is_counting |= hasattr(record, "is_count")
            if self.is_counting and not hasattr(record, "is_count") and record.levelno < logging.WARNING:
                return
            message = output.printable(record.getMessage())
            if spinner:
                spinner.update(Text(message))
            overdue = not (spinner or self.is_counting) and time.monotonic() - self.shown > 3
            if overdue or record.levelno >= logging.WARNING:
                self.shown = time.monotonic()
                print(message, file=sys.stderr)

    handler = Progress()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        with spinner or nullcontext():
            return work()
    finally:
        logger.removeHandler(handler)

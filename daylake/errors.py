"""Failures that a user can act on. They are shown as a message, with no traceback."""

import traceback
from collections.abc import Collection
from datetime import date
from pathlib import Path
from typing import Any

REDACTED = "The text of this error was removed, as it may have quoted a personal value."


class DaylakeError(Exception):
    """A fault that the user can mend. Its message says what was wrong, where, and what to do."""


class TransientError(DaylakeError):
    """A service is busy, throttling or out of reach. Trying again later may work."""


class ConflictError(TransientError):
    """Another host committed to the table first. Building again from its commit is safe."""


class MemoryLimitError(DaylakeError):
    """A query needed more than `memory_mb`. It may fit once nothing runs beside it."""


class BadFileError(DaylakeError):
    """One file is unreadable, ambiguous or mostly bad. Other files are still published."""


class QuotingError(DaylakeError):
    """A failure whose message ends in the words of an engine or a library, which may quote a row's values."""

    def __init__(self, summary: str, quote: str = "") -> None:
        super().__init__(summary, quote)
        self.summary, self.quote = summary, quote

    def __str__(self) -> str:
        return f"{self.summary}: {self.quote}" if self.quote else self.summary


class BadDaysError(DaylakeError):
    """A table cannot be built for these days. Its other days can."""

    def __init__(self, message: str, days: Collection[date]) -> None:
        super().__init__(message)
        self.days = frozenset(days)

    def __reduce__(self) -> tuple[Any, ...]:
        """An error on an executor is pickled, which would otherwise pass only the message to `__init__`."""
        return Exception.__new__, (type(self), *self.args), vars(self)


class AuditError(BadDaysError):
    """Staged rows broke a blocking audit, so they were not published."""

    def __init__(self, audit: str, message: str, days: Collection[date]) -> None:
        super().__init__(message, days)
        self.audit = audit


def explain_exception(error: BaseException, path: Path | None = None) -> tuple[str, str]:
    """Say what went wrong: first the exception's place and kind, then its own text.

    The place is the last line that ran in `path`, or with no path the file and line that raised it.
    """
    if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
        # DuckDB puts this in place of what a signal's handler raised. The run is to end, not one table.
        raise error
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    line = error.lineno if isinstance(error, SyntaxError) else lines[-1] if lines else None
    place = f"line {line}: " if line else ""
    if path is None:
        place = f"{frames[-1].filename}, line {frames[-1].lineno}: "
    if isinstance(error, DaylakeError):
        return f"{place}{error}", ""
    return f"{place}{type(error).__name__}", error.msg if isinstance(error, SyntaxError) else str(error)


def to_failure(error: Exception, name: str, is_personal: bool = False) -> DaylakeError:
    """Return any exception as a failure of the named table, copy or step, so that the others can go on."""
    if isinstance(error, DaylakeError):
        return error
    cause, quote = explain_exception(error)
    if is_personal and not isinstance(error, OSError):
        quote = "its text is left out, as it may quote a personal value"
    return QuotingError(f"{name} failed. {cause}", quote)

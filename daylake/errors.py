"""Failures that a user can act on. They are shown as a message, with no traceback."""

from collections.abc import Collection
from datetime import date
from typing import Any

REDACTED = "The text of this error was removed, as it may have quoted a personal value."


class DaylakeError(Exception):
    """The message says what was wrong, where, and what to do."""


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

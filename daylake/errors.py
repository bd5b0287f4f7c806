"""Failures that a user can act on. They are shown as a message, with no traceback."""

from datetime import date


class DaylakeError(Exception):
    """The message says what was wrong, where, and what to do."""


class BadFileError(DaylakeError):
    """One file is unreadable, ambiguous or mostly bad. Other files are still published."""


class ConflictError(DaylakeError):
    """Another host committed to the table first. Building again from its commit is safe."""


class AuditError(DaylakeError):
    """Staged rows broke a blocking audit, so nothing was published."""

    def __init__(self, audit: str, message: str, days: set[date]) -> None:
        super().__init__(message)
        self.audit, self.days = audit, days

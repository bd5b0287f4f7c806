"""The one policy on rows that cannot be used, and on rows that a source would take away."""

from typing import NamedTuple

from daylake.errors import DaylakeError

MAX_DELETED_SHARE, FEW_ROWS = 0.1, 10


class Reject(NamedTuple):
    """A row that could not be used, and why."""

    line: int
    reason: str


def require_few_deletions(what: str, deleted: int, held: int, is_emptied: bool) -> None:
    if (deleted >= FEW_ROWS and deleted > MAX_DELETED_SHARE * held) or (is_emptied and held):
        raise DaylakeError(
            f"{what} would delete {deleted:,} of the {held:,} rows that it gave before, so nothing was "
            "changed. If they are meant to go, use `daylake run --accept-deletions`."
        )

"""The one policy on rows that cannot be used, and on rows that a source would take away."""

from collections.abc import Sequence
from typing import NamedTuple

from daylake.errors import BadFileError, DaylakeError

MAX_DELETED_SHARE, FEW_ROWS = 0.1, 10


class Reject(NamedTuple):
    """A row that could not be used, and why."""

    line: int
    reason: str


def refuse_mostly_bad(bad: int, count: int, first: Reject) -> BadFileError:
    return BadFileError(
        f"{bad:,} of its {count:,} rows are bad; the first is line {first.line}: {first.reason}"
    )


def require_mostly_valid(rejects: Sequence[Reject], valid: int) -> None:
    """A bad row is rejected alone. Where most are bad, the file is not what it is taken for."""
    if len(rejects) > valid:
        raise refuse_mostly_bad(len(rejects), len(rejects) + valid, min(rejects))


def require_few_deletions(what: str, deleted: int, held: int, is_emptied: bool) -> None:
    if (deleted >= FEW_ROWS and deleted > MAX_DELETED_SHARE * held) or (is_emptied and held):
        raise DaylakeError(
            f"{what} would delete {deleted:,} of the {held:,} rows that it gave before, so nothing was "
            "changed. If they are meant to go, use `daylake run --accept-deletions`."
        )

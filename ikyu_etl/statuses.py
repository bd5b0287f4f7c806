"""What a booking's status in the source means for revenue."""

import re
from collections.abc import Mapping

_KNOWN = {
    "confirmed": "confirmed confirm booked paid checkedin checkin checkedout checkout completed "
    "complete stayed "
    "inhouse 確定 予約確定 宿泊済 宿泊済み",
    "cancelled": "cancelled canceled cancel refunded noshow expired declined キャンセル 取消",
    "pending": "pending tentative unconfirmed 仮予約",
}


def _squeeze(status: str) -> str:
    return re.sub(r"[\W_]", "", status.casefold()) or status


def interpret(status: str, own: Mapping[str, str]) -> str | None:
    """Return `confirmed`, `cancelled` or `pending` for a status in any spelling, or None if it is unknown.

    The user's `own` meanings come first.
    """
    meanings = {word: meaning for meaning, words in _KNOWN.items() for word in words.split()}
    return own.get(status) or (meanings | {_squeeze(word): one for word, one in own.items()}).get(
        _squeeze(status)
    )

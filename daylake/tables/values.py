"""A table's values as text."""

import re
from datetime import UTC, date, datetime, time

FORMULA = re.compile(r"^(?:[=@\t\r]|[+-][\d.]*[^\d.])")
"""Text that a spreadsheet would run."""


def to_text(value: object) -> str:
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)

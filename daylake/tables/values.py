"""A table's values as text."""

import json
import re
from datetime import UTC, date, datetime, time

FORMULA = re.compile(r"^(?:[=@\t\r]|[+-][\d.]*[^\d.])")
"""Text that a spreadsheet would run."""


def to_text(value: object) -> str:
    """Return a value as text: times in ISO format, nested values as JSON, and None as an empty string."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, dict | list):
        return json.dumps(_to_plain(value), ensure_ascii=False, default=to_text)
    return "" if value is None else str(value)


def _to_plain(value: object) -> object:
    """Return the value with every map's keys as text, since JSON allows no other type of key."""
    if isinstance(value, dict):
        return {to_text(key): _to_plain(one) for key, one in value.items()}
    return [*map(_to_plain, value)] if isinstance(value, list) else value

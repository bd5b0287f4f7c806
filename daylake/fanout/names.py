"""Ids are data. These are the names that stand for them in Dagster and on disk."""

import hashlib
import re
from datetime import date

# Dagster gives | , [ ] and ... a meaning in keys. A dot between two letters is harmless, as in BRK.B.
_SPECIAL = re.compile(r"[^\w.-]|(?<!\w)\.|\.(?!\w)")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def partition_key(day: date, id: str) -> str:
    """Return the partition key of an id on a day. Special characters are escaped, and a long id is cut."""
    text = _SPECIAL.sub(lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), id)
    return f"{day}_{text if len(text) <= 100 else f'{text[:80]}~{_digest(id)}'}"


def file_name(id: str) -> str:
    """Return a safe file name for an id. Its digest keeps ids apart where a file system ignores case."""
    readable = re.sub(r"[^\w-]", "_", id)[:40]
    return f"{readable}-{_digest(id)}"

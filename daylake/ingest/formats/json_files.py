"""JSON Lines, or one JSON array, as batches of rows."""

import re
from pathlib import Path

from daylake.errors import BadFileError
from daylake.ingest.formats.streams import PARQUET, read_start
from daylake.ingest.formats.text import read_head
from daylake.ingest.formats.values import Spelling

_START = re.compile(r'\s*(\[\s*)?\{\s*(\}|"(?:[^"\\]|\\.)*"\s*:)|\s*\[\s*\]\s*$')


def is_json(path: Path, spelling: Spelling) -> bool:
    """Say whether a file starts as JSON Lines or an array of objects does, whatever its name."""
    if read_start(path).startswith((PARQUET, b"PK")):
        return False
    try:
        return bool(_START.match(read_head(path, spelling, 65_536, strict=False)[0]))
    except BadFileError:
        return False

"""Listing and reading the files of models and macros."""

import re
from pathlib import Path

from daylake.errors import DaylakeError

MAX_FILE_BYTES = 1_000_000


def list_visible(folder: Path, pattern: str) -> list[Path]:
    """Return the files that match, without hidden ones and those that editors leave behind."""
    depth = len(folder.parts)
    visible = (
        path for path in folder.glob(pattern) if all(part[0] not in "._#~" for part in path.parts[depth:])
    )
    return sorted(filter(Path.is_file, visible), key=lambda path: path.parts)


def read_text(path: Path) -> str:
    """Return the text of a SQL file, with plain line ends."""
    content = path.read_bytes()
    try:
        text = content.decode("utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError:
        raise DaylakeError("it is not UTF-8 text") from None
    return re.sub("\r\n?", "\n", text)

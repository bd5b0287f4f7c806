"""A file's encoding: that of its BOM, UTF-8, or the one that a setting names."""

import codecs
import io
import math
from collections.abc import Callable
from pathlib import Path

import charset_normalizer

from daylake.errors import BadFileError
from daylake.ingest.formats.streams import MAX_LINE_BYTES, open_bytes

HEAD_BYTES = 4_000_000


def decode_head(head: bytes, encoding: str) -> str | None:
    """Return the text, or None if it is not in this encoding. The last character may be cut in two."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeError:
        return None


def guess_encoding(text: bytes) -> str | None:
    """Return the likelier of CP932 and CP1252, or None if the text is in neither."""
    # Tables do not read like prose, so no encoding is ruled out for looking messy.
    lines = text[: text.rfind(b"\n") + 1] or text
    found = charset_normalizer.from_bytes(lines, cp_isolation=["cp932", "cp1252"], threshold=math.inf).best()
    return found.encoding if found else None


def find_line(path: Path, encoding: str, test: Callable[[str], bool]) -> tuple[int, str] | None:
    """Return the number and text of the first line that passes the test, if any does.

    Bytes that are not text in this encoding are given as surrogates.
    """
    with open_bytes(path) as stream:
        errors = "replace" if encoding.startswith(("utf_16", "utf_32")) else "surrogateescape"
        text = io.TextIOWrapper(stream, encoding, errors)
        lines = enumerate(iter(lambda: text.readline(2 * MAX_LINE_BYTES), ""), 1)
        return next(((number, line) for number, line in lines if test(line)), None)


def refuse_encoding(path: Path, encoding: str, setting: str) -> BadFileError:
    """Return the error for a file that is not in this encoding. It names the line, and the setting."""
    found = find_line(path, encoding, lambda line: line != line.encode(errors="replace").decode())
    guess = found and encoding == "utf_8" and guess_encoding(found[1].encode(errors="surrogateescape"))
    advice = f', perhaps to "{guess}"' if guess else ""
    return BadFileError(
        f"{f'line {found[0]}' if found else 'it'} is not {encoding.replace('_', '-').upper()} text; "
        f"save the file as UTF-8, or set {setting}{advice}"
    )

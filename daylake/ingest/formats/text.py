"""A file's encoding: that of its BOM, UTF-8, or the one that a setting names."""

import codecs
import io
import math
from collections.abc import Callable
from pathlib import Path

import charset_normalizer

from daylake.errors import BadFileError
from daylake.ingest.formats.streams import MAX_LINE_BYTES, open_bytes
from daylake.ingest.formats.values import Spelling

HEAD_BYTES = 4_000_000
_BOMS = {
    codecs.BOM_UTF32_LE: "utf_32",
    codecs.BOM_UTF16_LE: "utf_16",
    codecs.BOM_UTF16_BE: "utf_16",
    codecs.BOM_UTF8: "utf_8",
}


def read_head(path: Path, spelling: Spelling, size: int = HEAD_BYTES, strict: bool = True) -> tuple[str, str]:
    """The text that the file starts with, and its encoding."""
    with open_bytes(path) as stream:
        head = stream.read(size)
    encoding = next((name for mark, name in _BOMS.items() if head.startswith(mark)), None)
    if encoding is None:
        # One folder may hold UTF-8 files beside those that the setting is for.
        is_utf8 = _decode(head, "utf_8") is not None and b"\0" not in head[:1000]
        other = None if is_utf8 else spelling.encoding or (_guess(head) if spelling.guesses else None)
        encoding = other or (spelling.encoding if head.isascii() and len(head) == size else None) or "utf_8"
    text = _decode(head, encoding) if strict else head.decode(encoding, "replace")
    if text is None:
        raise refuse_encoding(path, encoding, spelling)
    if text[:1000].count("\0") > 5:
        raise BadFileError(f"it is not text; if it is UTF-16 with no BOM, set {spelling.name('encoding')}")
    return text.removeprefix("\ufeff"), encoding


def _decode(head: bytes, encoding: str) -> str | None:
    """The last character may be cut in two."""
    try:
        return codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeError:
        return None


def _guess(text: bytes) -> str | None:
    # Tables do not read like prose, so no encoding is ruled out for looking messy.
    lines = text[: text.rfind(b"\n") + 1] or text
    found = charset_normalizer.from_bytes(lines, cp_isolation=["cp932", "cp1252"], threshold=math.inf).best()
    return found.encoding if found else None


def find_line(path: Path, encoding: str, test: Callable[[str], bool]) -> tuple[int, str] | None:
    """The number and text of the first line that passes the test. Bytes that are no text are surrogates."""
    with open_bytes(path) as stream:
        errors = "replace" if encoding.startswith(("utf_16", "utf_32")) else "surrogateescape"
        text = io.TextIOWrapper(stream, encoding, errors)
        lines = enumerate(iter(lambda: text.readline(2 * MAX_LINE_BYTES), ""), 1)
        return next(((number, line) for number, line in lines if test(line)), None)


def refuse_encoding(path: Path, encoding: str, spelling: Spelling) -> BadFileError:
    found = find_line(path, encoding, lambda line: line != line.encode(errors="replace").decode())
    guess = found and encoding == "utf_8" and _guess(found[1].encode(errors="surrogateescape"))
    advice = f', perhaps to "{guess}"' if guess else ""
    return BadFileError(
        f"{f'line {found[0]}' if found else 'it'} is not {encoding.replace('_', '-').upper()} text; "
        f"save the file as UTF-8, or set {spelling.name('encoding')}{advice}"
    )

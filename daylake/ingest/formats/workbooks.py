"""An .xlsx workbook's table as CSV, so that the one reader serves it too."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from datetime import datetime, time
from functools import lru_cache
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from daylake.errors import BadFileError
from daylake.ingest.formats.limits import require_little_text

MAX_CELLS = 20_000_000
"""In the rectangle from A1 to a sheet's last cell, which the library holds in memory whole."""


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if not any(name.startswith("xl/") for name in archive.namelist()):
            raise BadFileError("it is a zip archive, not a table; unpack it first")
        require_little_text(sum(member.file_size for member in archive.infolist()))
        # A text is stored once, however many cells have it, but the library copies it to each.
        shared = b"".join(archive.read(name) for name in archive.namelist() if "sharedstr" in name.lower())
        lengths, size = [*map(len, re.split(rb"<(?:\w+:)?si\b", shared)[1:])], 0
        for name in archive.namelist():
            xml = archive.read(name)
            uses = Counter(map(int, re.findall(rb""" t=["']s["'][^>]*>\s*<(?:\w+:)?v>(\d{1,12})""", xml)))
            size += sum(lengths[at] * cells for at, cells in uses.items() if at < len(lengths))
            require_little_text(size)
            rows = max(map(int, re.findall(rb""" r=["'][A-Z]*(\d{1,12})""", xml)), default=0)
            letters = max(
                {b"", *re.findall(rb""" r=["']([A-Z]{2,12})""", xml)}, key=lambda found: (len(found), found)
            )
            columns = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters))) or 16
            if rows * columns > MAX_CELLS:
                raise BadFileError(
                    f"a sheet spans more than the limit of {MAX_CELLS:,} cells; save it as CSV"
                )


def _to_text(value: object) -> object:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e18:
        return int(value)
    return value.date() if isinstance(value, datetime) and value.time() == time() else value


@lru_cache(maxsize=8)
def read_workbook(path: Path, changed_at: int) -> bytes:
    """Return the workbook's table as CSV, with a line for each row of the sheet.

    `changed_at` is only part of the cache's key, so that a changed file is read again.
    """
    try:
        _check_size(path)
        with path.open("rb") as stream, CalamineWorkbook.from_filelike(stream) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in workbook.sheet_names
            }
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        OSError,
        NotImplementedError,
        RuntimeError,
        ValueError,
        CalamineError,
    ):
        raise BadFileError("it is a workbook that is cut off or damaged") from None
    filled = [name for name, rows in sheets.items() if rows]
    tables = [
        name for name in filled if sum(len(row) - row.count("") > 1 for row in sheets[name][:100]) > 1
    ] or filled
    if len(tables) > 1:
        raise BadFileError(
            f"it has several sheets with tables ({', '.join(tables[:5])}); save each as a file of its own"
        )
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(_to_text, row) for name in tables for row in sheets[name]
    )
    return text.getvalue().encode()

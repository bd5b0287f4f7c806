"""Suggesting the types, day and key of some files, from all of their rows."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError, DaylakeError
from daylake.ingest.declarations import file_source
from daylake.ingest.formats.contract import Batch, Input
from daylake.ingest.formats.json_files import is_json
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.streams import PARQUET, read_start
from daylake.ingest.listing import SourceFile
from daylake.ingest.parsers import FileParser

_DATE = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d?[ -]\pL{3,9}[ -]\d{4})"
_TIMES = {"date": _DATE, "timestamp": rf"{_DATE}([t ]\d\d?:\d\d.*)?"}
_FORMS = {
    **_TIMES,
    "boolean": "true|false",
    "bigint": r"0|-?[1-9]\d{0,18}",
    "decimal(18,2)": r"-?[$€£¥]?((0|[1-9]\d{0,15})([.,]\d\d?)?|[1-9]\d{0,2}([,.]\d{3})+[.,]\d\d?)",
    "double": r"-?(0|[1-9]\d{0,14})([.,]\d+)?(e[+-]?\d+)?",
}
"""What every value of a type looks like, with the narrowest type first. No number has a leading zero."""
_CODE = re.compile(r"(^|_)(zip|zipcode|postcode|phone|code|sku|version)$")
_NO_DAY = re.compile(r"birth|born|dob|expir|due|until")


@dataclass(frozen=True)
class Suggestion:
    """The arguments of a `file_source`. Columns that `types` leaves out are text, or have their own type."""

    types: Mapping[str, str]
    day: str | None
    key: str | None
    doubts: Sequence[str]
    """The columns that look like dates or numbers, but could not be read as such."""


def suggest_source(files: Sequence[SourceFile], table: str) -> Suggestion:
    """Return what all the rows bear out, so that the suggested source rejects none and merges none."""
    forms: dict[str, dict[str, str]] = {}
    ids: defaultdict[str, list[pa.Array]] = defaultdict(list)
    filled: defaultdict[str, int] = defaultdict(int)
    times: dict[str, str] = {}
    rows = rejects = 0
    for batch, has_types in _read(files, {}):
        rows, rejects = rows + len(batch.rows), rejects + len(batch.rejects)
        for name, values in zip(batch.rows.column_names, batch.rows.columns, strict=True):
            filled[name] += len(values) - values.null_count
            if pa.types.is_string(values.type):
                fitting = _FORMS if not has_types and not _CODE.search(name) else _TIMES
                filled[name] -= pc.equal(values, "").true_count
                forms[name] = _narrow(forms.get(name, fitting), values.filter(pc.not_equal(values, "")))
            elif pa.types.is_date(values.type) or pa.types.is_timestamp(values.type):
                times[name] = "date" if pa.types.is_date(values.type) else "timestamp"
            elif values.null_count < len(values):
                forms[name] = {}
            is_id = name in ("id", "uuid", f"{table.removesuffix('s')}_id")
            if is_id and not pa.types.is_nested(values.type):
                ids[name].append(values.cast(pa.string()))
    if not rows:
        raise DaylakeError("The files have no rows yet, so there is nothing to suggest a source from.")
    likely = {name: next(iter(kinds)) for name, kinds in forms.items() if kinds and filled[name]}
    types = likely
    if not _reads_cleanly(files, types, rejects):
        types = {name: kind for name, kind in likely.items() if _reads_cleanly(files, {name: kind}, rejects)}
    dated = (name for name, kind in (times | types).items() if kind in _TIMES)
    days = [name for name in dated if filled[name] == rows and not _NO_DAY.search(name)]
    keys = (name for name in ids if filled[name] == rows == len(pa.chunked_array(ids[name]).unique()))
    day = min(days, key=lambda name: name not in ("day", "date"), default=None)
    return Suggestion(types, day, next(keys, None), [name for name in likely if name not in types])


def _narrow(forms: Mapping[str, str], texts: pa.Array) -> dict[str, str]:
    distinct = texts.unique() if forms else texts
    return {
        kind: form
        for kind, form in forms.items()
        if not pc.match_substring_regex(distinct, f"(?i)^({form})$").false_count
    }


def _reads_cleanly(files: Sequence[SourceFile], types: Mapping[str, str], rejects: int) -> bool:
    try:
        return not types or sum(len(batch.rejects) for batch, _ in _read(files, types)) == rejects
    except DaylakeError:
        return False


def _read(files: Sequence[SourceFile], types: Mapping[str, str]) -> Iterator[tuple[Batch, bool]]:
    """Yield the batches as a run would read them, each with whether its format has types of its own."""
    spelling = Spelling("{} in a file_source that you write yourself")
    for file in files:
        parser = FileParser(file_source("", types=types), spelling, file.prefix)
        with file.borrow() as path:
            try:
                has_types = read_start(path).startswith(PARQUET) or is_json(path, spelling)
                yield from ((batch, has_types) for batch in parser(Input(file.name, path)))
            except BadFileError as error:
                raise DaylakeError(f"{file.name} cannot be read: {error}.") from None

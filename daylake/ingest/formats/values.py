"""Cells as values of a declared type, in the ways that people write them."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.ingest.formats.casts import cast_all, drop_blanks, has_text
from daylake.ingest.formats.dates import Order, choose_order, find_unordered, parse_dates
from daylake.ingest.formats.layout import Spelling
from daylake.ingest.formats.numbers import ABSENT, NO_TEXT, Clues, Mark, choose_marks, normalize_numbers

_TYPES = {
    "string": pa.string(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us", "UTC"),
}
_TRUE, _FALSE = ["true", "t", "yes", "y", "1", "on"], ["false", "f", "no", "n", "0", "off"]
_CLOCK = (
    r"(?i)^(?P<day>.*?)(?:(?:t|,? +)(?P<clock>\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?)"
    r" ?(?P<half>[ap]\.?m\.?)? ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?$"
)
_DOUBT = r"[,，．]|\.\d{3}\."
"""What shows that a point may not be the decimal mark."""
_INSTANT = _TYPES["timestamp"]

Columns = Mapping[str, pa.Array]
Whole = Callable[[], Iterable[Columns]]


@dataclass(frozen=True)
class Values:
    """One column's typed values, with a mark on the cells that did not fit the type."""

    values: pa.Array
    bad: pa.Array | None = None
    """True where the cell holds something that is neither a value nor a mark for absence."""


def arrow_type(name: str) -> pa.DataType:
    """Return the Arrow type for a declared type such as `bigint` or `decimal(18,2)`."""
    return _TYPES.get(name) or pa.decimal128(*map(int, re.findall(r"\d+", name)))


def name_arrow_type(kind: pa.DataType) -> str | None:
    """Return the name by which an Arrow type is declared, or None if it has none."""
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return next((name for name, found in _TYPES.items() if found == kind), None)


def is_number(kind: str) -> bool:
    """Return whether a declared type is numeric."""
    return kind in ("int", "bigint", "double") or kind.startswith("decimal")


class Converter:
    """Gives the text columns of one file their types, with one reading of each for the whole file.

    `whole` goes through the file once more. It is called only when a batch could be read in two ways.
    """

    def __init__(
        self,
        types: Mapping[str, str],
        spelling: Spelling,
        clues: Clues,
        whole: Whole,
    ) -> None:
        whole_numbers = [name for name, kind in types.items() if kind in ("int", "bigint")]
        self.types, self.spelling, self.whole = types, spelling, whole
        self.clues = replace(clues, counts={*clues.counts, *whole_numbers})
        self.readings: dict[str, str] = {}
        """By column, the decimal mark or date order that values have depended on so far."""
        self._marks: dict[str, Mark] | None = None
        self._orders: dict[str, Order] = {}

    @property
    def has_judged(self) -> bool:
        """Whether any cell's value has depended on the other cells of the file."""
        return self._marks is not None or bool(self._orders)

    def convert(self, columns: Columns) -> dict[str, Values]:
        """Return the values of one batch. Columns with no type stay as they are."""
        converted = {name: Values(texts) for name, texts in columns.items()}
        numbers = {name: texts for name, texts in columns.items() if is_number(self.types.get(name, ""))}
        with self._hide_examples(numbers, "decimal_mark"):
            converted |= self._convert_numbers(numbers)
        for name, texts in columns.items():
            if self.types.get(name) in ("day", "date", "timestamp", "boolean"):
                with self._hide_examples([name], "date_order"):
                    converted[name] = self._convert_other(name, texts)
        return converted

    @contextmanager
    def _hide_examples(self, names: Iterable[str], key: str) -> Iterator[None]:
        """Where one of the columns is personal, refuse an ambiguous file without quoting a cell."""
        try:
            yield
        except BadFileError as error:
            if set(names).isdisjoint(self.spelling.personal) or self.spelling.name(key) not in str(error):
                raise
            advice = f"set {self.spelling.name(key)}"
            raise BadFileError(f"the values of {', '.join(names)} are ambiguous; {advice}") from None

    def _convert_numbers(self, columns: Columns) -> dict[str, Values]:
        plain = {name: _convert_plainly(texts, self.types[name]) for name, texts in columns.items()}
        dotted = [name for name, texts in columns.items() if has_text(texts, ".")]
        if self._marks is None and not self.spelling.decimal_mark:
            odd = [pa.array([], pa.string()), *(columns[name] for name in columns if not plain[name])]
            is_doubtful = (
                self.clues.delimiter != ","
                or self.clues.custom == ","
                or set(dotted) & set(self.clues.counts)
            )
            if (dotted and is_doubtful) or pc.match_substring_regex(pa.concat_arrays(odd), _DOUBT).true_count:
                self._choose_marks(list(columns))
            else:
                self.readings |= dict.fromkeys(dotted, ".")
        converted, by_mark = {}, dict[Mark, dict[str, pa.Array]]()
        for name, texts in columns.items():
            mark = self.spelling.decimal_mark or (self._marks or {}).get(name, ".")
            if (values := plain[name]) and (mark == "." or name not in dotted):
                converted[name] = values
            else:
                by_mark.setdefault(mark, {})[name] = texts
        for mark, alike in by_mark.items():
            # The columns go through as one array, since preparing a pattern costs more than using it.
            found = normalize_numbers(pa.concat_arrays([*alike.values()]), mark, self.clues.multipliers)
            for at, (name, texts) in enumerate(alike.items()):
                numbers, is_present = (one.slice(at * len(texts), len(texts)) for one in found)
                converted[name] = _judge(_cast_numbers(numbers, self.types[name]), is_present)
        return converted

    def _choose_marks(self, names: Sequence[str]) -> None:
        setting = self.spelling.name("decimal_mark")
        batches = ({name: batch[name] for name in names} for batch in self.whole())
        self._marks = choose_marks(batches, self.clues, setting)
        for name, mark in self._marks.items():
            if self.readings.setdefault(name, mark) != mark:
                raise BadFileError(f'its column {name} changes its decimal mark; set {setting} to "." or ","')

    def _convert_other(self, name: str, texts: pa.Array) -> Values:
        kind, texts = self.types[name], drop_blanks(texts)
        with suppress(pa.ArrowInvalid):
            return Values(cast_all(texts, arrow_type("date" if kind == "day" else kind)))
        if kind in ("day", "timestamp"):
            with suppress(pa.ArrowInvalid):
                return Values(cast_all(texts, _INSTANT))
            with suppress(pa.ArrowInvalid):
                return Values(_settle(cast_all(texts, pa.timestamp("us")).cast(_INSTANT), kind))
        encoded = texts.dictionary_encode()
        distinct = pc.utf8_trim_whitespace(encoded.dictionary)
        words = pc.utf8_lower(distinct)
        distinct = pc.if_else(pc.is_in(words, pa.array(ABSENT)), NO_TEXT, distinct)
        if kind == "boolean":
            known = pc.is_in(words, pa.array([*_TRUE, *_FALSE]))
            values = pc.if_else(known, pc.is_in(words, pa.array(_TRUE)), pa.scalar(None, pa.bool_()))
        elif kind == "date":
            values = self._read_dates(name, distinct)
        else:
            values = _read_instants(distinct, kind, lambda days: self._read_dates(name, days))
        return _judge(values.take(encoded.indices), distinct.is_valid().take(encoded.indices))

    def _read_dates(self, name: str, texts: pa.Array) -> pa.Array:
        if name not in self._orders and len(find_unordered(texts)):
            order, unordered = self.spelling.date_order, self._unordered[name]
            if self.clues.dots_put_day_first and order == "month_first" and "." in unordered[0].as_py():
                order = None
            self._orders[name] = choose_order(unordered, order, self.spelling.name("date_order"))
            self.readings[name] = self._orders[name]
        is_past = self.types[name] == "day" or name == self.spelling.day
        return parse_dates(texts, self._orders.get(name, "day_first"), is_past)

    @cached_property
    def _unordered(self) -> Columns:
        dated = [name for name, kind in self.types.items() if kind in ("day", "date", "timestamp")]
        found = dict.fromkeys(dated, pa.array([], pa.string()))
        for batch in self.whole():
            for name in batch.keys() & found.keys():
                found[name] = pa.concat_arrays([found[name], find_unordered(batch[name].unique())]).unique()
        return found


def _convert_plainly(texts: pa.Array, kind: str) -> Values | None:
    """Return the numbers if all are written as a program writes them, and else None."""
    try:
        values = cast_all(drop_blanks(texts), arrow_type(kind))
    except pa.ArrowInvalid:
        return None
    return None if kind == "double" and pc.is_finite(values).false_count else Values(values)


def _cast_numbers(texts: pa.Array, kind: str) -> pa.Array:
    exact = _cast_distinct(texts, pa.decimal128(38, 0)) if kind in ("int", "bigint") else texts
    values = _cast_distinct(exact, arrow_type(kind))
    return pc.if_else(pc.is_finite(values), values, None) if kind == "double" else values


def _read_instants(texts: pa.Array, kind: str, read_dates: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Read each text as a date in any known form, followed by a clock time, or as a Unix time.

    A time with no offset is in UTC.
    """
    parts = pc.extract_regex(pc.replace_substring_regex(texts, r"時(\d\d)分$", r":\1"), _CLOCK)
    day, clock, half, zone = (pc.struct_field(parts, name) for name in ("day", "clock", "half", "zone"))
    # A time that is not understood, such as one in EST, must not become midnight.
    day = pc.if_else(pc.match_substring_regex(day, r"[ Tt,][\d０-９]{1,2}[:：時]"), NO_TEXT, day)
    days = read_dates(day).cast(pa.string())
    clock = pc.replace_substring_regex(pc.if_else(pc.equal(clock, ""), "0:00", clock), r"^(\d):", r"0\1:")
    clock = pc.replace_substring_regex(pc.replace_substring(clock, ",", "."), r"(\.\d{6})\d+", r"\1")
    clock = pc.if_else(pc.equal(half, ""), clock, pc.replace_substring_regex(clock, "^12", "00"))
    offset = pc.replace_substring_regex(zone, r"(?i)^(z|utc|gmt|)$", "Z")
    instants = _cast_what_fits(pc.binary_join_element_wise(days, "T", clock, offset, ""), _INSTANT)
    is_afternoon = pc.and_(pc.starts_with(pc.utf8_lower(half), "p"), pc.less(clock, "12"))
    instants = pc.add(instants, pc.multiply(is_afternoon.cast(pa.int64()), 12 * 3600).cast(pa.duration("s")))
    epoch = pc.if_else(pc.match_substring_regex(texts, r"^\d{9,10}$|^\d{12,13}$"), texts, NO_TEXT)
    epoch = epoch.cast(pa.int64())
    micros = pc.multiply(epoch, pc.if_else(pc.less(epoch, 10**10), 10**6, 10**3))
    is_zoned = pc.not_equal(zone.filter(instants.is_valid()), "").true_count or micros.is_valid().true_count
    return pc.coalesce(micros.cast(_INSTANT), instants) if is_zoned else _settle(instants, kind)


def _settle(instants: pa.Array, kind: str) -> pa.Array:
    """Return the instants as dates, if they are a source's day and all of them are at midnight."""
    if kind != "day" or pc.not_equal(instants, pc.floor_temporal(instants, unit="day")).true_count:
        return instants
    return instants.cast(pa.date32())


def _judge(values: pa.Array, is_present: pa.Array) -> Values:
    bad = pc.and_(is_present.fill_null(False), values.is_null())
    return Values(values, bad if bad.true_count else None)


def _cast_distinct(values: pa.Array, target: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return cast_all(values, target)
    encoded = values.dictionary_encode()
    return _cast_what_fits(encoded.dictionary, target).take(encoded.indices)


def _cast_what_fits(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Cast the values, with null for each that does not fit.

    Arrow fails a whole array for one bad value, so the array is halved until the bad ones stand alone.
    """
    with suppress(pa.ArrowInvalid):
        return cast_all(values, target)
    if len(values) == 1:
        return pa.nulls(1, target)
    half = len(values) // 2
    return pa.concat_arrays([_cast_what_fits(values[:half], target), _cast_what_fits(values[half:], target)])


def explain_bad_cells(
    texts: Mapping[str, pa.Array],
    converted: Mapping[str, Values],
    types: Mapping[str, str],
    personal: Sequence[str] = (),
) -> dict[int, str]:
    """Return, for each bad row, a reason that names its first cell that does not fit its type."""
    reasons: dict[int, str] = {}
    for name, found in converted.items():
        places: Sequence[int] = [] if found.bad is None else pc.indices_nonzero(found.bad).to_pylist()
        for at in places:
            quoted = "" if name in personal else f" is {texts[name][at].as_py()[:40]!r}, which"
            kind = "date" if types[name] == "day" else types[name]
            reasons.setdefault(at, f"{name}{quoted} does not fit {kind}")
    return reasons

"""Cells as values of a declared type, in the ways that people write them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from daylake.errors import BadFileError
from daylake.ingest.formats.casts import cast_all
from daylake.ingest.formats.dates import Order, parse_dates
from daylake.ingest.formats.numbers import ABSENT, Clues, Mark, normalize_numbers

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
    r" ?(?P<half>[ap]m)? ?(?P<zone>z|utc|[+-]\d\d(?::?\d\d)?)?)?$"
)


@dataclass(frozen=True)
class Spelling:
    """What the user has said of a source's text. Whatever is unset, each file decides."""

    setting: str
    """How messages name one of these settings, with `{}` for its own name."""
    encoding: str | None = None
    date_order: Order | None = None
    decimal_mark: Mark | None = None
    columns: Sequence[str] = ()
    """The names for files that have no header."""
    guesses: bool = False
    """Whether the encoding may be guessed, which is safe only where a wrong one cannot match the header."""
    personal: Sequence[str] = ()
    """The columns whose values no message may quote."""

    def name(self, key: str) -> str:
        return self.setting.format(key)

    def list_rules(self) -> dict[str, object]:
        keys = ("encoding", "date_order", "decimal_mark", "columns")
        return {key: value for key in keys if (value := getattr(self, key))}


@dataclass(frozen=True)
class Values:
    values: pa.Array
    bad: pa.Array | None = None
    """True where the cell holds something that is neither a value nor a mark for absence."""


def arrow_type(name: str) -> pa.DataType:
    return _TYPES.get(name) or pa.decimal128(*map(int, re.findall(r"\d+", name)))


def name_arrow_type(kind: pa.DataType) -> str | None:
    if pa.types.is_decimal(kind):
        return f"decimal({kind.precision},{kind.scale})"
    return next((name for name, found in _TYPES.items() if found == kind), None)


def is_number(kind: str) -> bool:
    return kind in ("int", "bigint", "double") or kind.startswith("decimal")


def convert_columns(
    columns: Mapping[str, pa.Array], types: Mapping[str, str], spelling: Spelling, clues: Clues
) -> dict[str, Values]:
    """Columns of one file. Those with no type stay as they are."""
    converted = {name: Values(texts) for name, texts in columns.items()}
    numbers = {name: texts for name, texts in columns.items() if is_number(types.get(name, ""))}
    if numbers:
        with _hide_examples(numbers, spelling, "decimal_mark"):
            converted |= _convert_numbers(numbers, types, spelling, clues)
    for name, texts in columns.items():
        if (kind := types.get(name, "string")) in ("date", "timestamp", "boolean"):
            with _hide_examples([name], spelling, "date_order"):
                converted[name] = _convert_other(texts, kind, spelling)
    return converted


@contextmanager
def _hide_examples(names: Iterable[str], spelling: Spelling, key: str) -> Iterator[None]:
    """Where one of the columns is personal, refuse an ambiguous file without quoting a cell."""
    try:
        yield
    except BadFileError:
        if set(names).isdisjoint(spelling.personal):
            raise
        raise BadFileError(
            f"the values of {', '.join(names)} are ambiguous; set {spelling.name(key)}"
        ) from None


def convert_plainly(
    columns: Mapping[str, pa.Array], types: Mapping[str, str], spelling: Spelling, clues: Clues
) -> dict[str, Values] | None:
    """Numbers as a program writes them, so that no row's reading depends on another. Else None."""
    if not clues.expects_point(spelling.decimal_mark):
        return None
    try:
        plain = {
            name: cast_all(_drop_blanks(texts), pa.int64()).cast(arrow_type(types[name]), safe=False)
            if name in clues.counts
            else cast_all(_drop_blanks(texts), arrow_type(types[name]))
            for name, texts in columns.items()
        }
    except pa.ArrowInvalid:
        return None
    if any(
        pa.types.is_floating(values.type) and pc.is_finite(values).false_count for values in plain.values()
    ):
        return None
    return {name: Values(values) for name, values in plain.items()}


def _convert_numbers(
    columns: Mapping[str, pa.Array], types: Mapping[str, str], spelling: Spelling, clues: Clues
) -> dict[str, Values]:
    if (plain := convert_plainly(columns, types, spelling, clues)) is not None:
        return plain
    whole = {name for name in columns if types[name] in ("int", "bigint")}
    found = normalize_numbers(
        columns,
        whole.union(clues.counts),
        clues,
        spelling.decimal_mark,
        spelling.name("decimal_mark"),
    )
    converted = {}
    for name, (texts, is_present) in found.items():
        target = arrow_type(types[name])
        values = _cast_distinct(
            _cast_distinct(texts, pa.decimal128(38, 0)) if name in whole else texts, target
        )
        if pa.types.is_floating(target):
            values = pc.if_else(pc.is_finite(values), values, pa.scalar(None, target))
        converted[name] = _judge(values, is_present)
    return converted


def _convert_other(texts: pa.Array, kind: str, spelling: Spelling) -> Values:
    with suppress(pa.ArrowInvalid):
        return Values(cast_all(_drop_blanks(texts), arrow_type(kind)))
    encoded = texts.dictionary_encode()
    distinct = pc.utf8_trim_whitespace(encoded.dictionary)
    words = pc.utf8_lower(distinct)
    distinct = pc.if_else(pc.is_in(words, pa.array(ABSENT)), pa.scalar(None, pa.string()), distinct)
    if kind == "boolean":
        known = pc.is_in(words, pa.array([*_TRUE, *_FALSE]))
        values = pc.if_else(known, pc.is_in(words, pa.array(_TRUE)), pa.scalar(None, pa.bool_()))
    elif kind == "date":
        values = _read_dates(distinct, spelling)
    else:
        values = _read_instants(distinct, spelling)
    return _judge(values.take(encoded.indices), distinct.is_valid().take(encoded.indices))


def _read_dates(texts: pa.Array, spelling: Spelling) -> pa.Array:
    return parse_dates(texts.fill_null(""), spelling.date_order, spelling.name("date_order"))


def _read_instants(texts: pa.Array, spelling: Spelling) -> pa.Array:
    """A day as any date is written, then a clock time. One with no offset is in UTC."""
    target = arrow_type("timestamp")
    with suppress(pa.ArrowInvalid):
        return cast_all(texts, pa.timestamp("us")).cast(target)
    parts = pc.extract_regex(texts.fill_null(""), _CLOCK)
    day, clock, half, zone = (pc.struct_field(parts, name) for name in ("day", "clock", "half", "zone"))
    clock = pc.replace_substring_regex(pc.if_else(pc.equal(clock, ""), "0:00", clock), r"^(\d):", r"0\1:")
    clock = pc.replace_substring_regex(pc.replace_substring(clock, ",", "."), r"(\.\d{6})\d+", r"\1")
    clock = pc.if_else(pc.equal(half, ""), clock, pc.replace_substring_regex(clock, "^12", "00"))
    zone = pc.replace_substring_regex(zone, r"(?i)^(z|utc|)$", "Z")
    days = _read_dates(day, spelling).cast(pa.string())
    instants = _cast_what_fits(pc.binary_join_element_wise(days, "T", clock, zone, ""), target)
    afternoon = pc.multiply(pc.equal(pc.utf8_lower(half), "pm").cast(pa.int64()), 12 * 3600).cast(
        pa.duration("s")
    )
    epoch = pc.if_else(
        pc.match_substring_regex(texts, r"^\d{9,10}$|^\d{12,13}$"), texts, pa.scalar(None, pa.string())
    ).cast(pa.int64())
    micros = pc.multiply(epoch, pc.if_else(pc.less(epoch, 10**10), 10**6, 10**3))
    return pc.coalesce(micros.cast(target), pc.add(instants, afternoon))


def _drop_blanks(texts: pa.Array) -> pa.Array:
    blank = pc.equal(texts, "")
    return pc.if_else(blank, pa.scalar(None, pa.string()), texts) if blank.true_count else texts


def _judge(values: pa.Array, is_present: pa.Array) -> Values:
    bad = pc.and_(is_present.fill_null(False), values.is_null())
    return Values(values, bad if bad.true_count else None)


def _cast_distinct(values: pa.Array, target: pa.DataType) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return values.cast(target)
    encoded = values.dictionary_encode()
    return _cast_what_fits(encoded.dictionary, target).take(encoded.indices)


def _cast_what_fits(values: pa.Array, target: pa.DataType) -> pa.Array:
    """Arrow fails a whole array for one bad value, so halve it until the bad ones stand alone."""
    with suppress(pa.ArrowInvalid):
        return values.cast(target)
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
    """By row, the first cell that does not fit its type."""
    reasons: dict[int, str] = {}
    for name, found in converted.items():
        places: Sequence[int] = [] if found.bad is None else pc.indices_nonzero(found.bad).to_pylist()
        for at in places:
            quoted = "" if name in personal else f" is {texts[name][at].as_py()[:40]!r}, which"
            reasons.setdefault(at, f"{name}{quoted} does not fit {types[name]}")
    return reasons

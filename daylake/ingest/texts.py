"""A column that other programs have written in any type and spelling, read as ids, times or amounts."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc

from daylake.ingest.database_values import write_text
from daylake.ingest.formats.numbers import Clues, choose_marks, normalize_numbers
from daylake.ingest.formats.times import read_times
from daylake.storage.migrations import list_old_spellings

EARLIEST_TIME = datetime(2000, 1, 1, tzinfo=UTC)
CLOCK_SKEW = timedelta(minutes=10)
_NOBODY = r"(?i)^(|-|null|none|nan|nil|undefined|n/a|\\n|<na>|\(null\)|\(not set\)|0{8}(-?0{4}){3}-?0{12})$"
_UUID = r"(?i)^\{?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\}?$"


@dataclass(frozen=True)
class Times:
    """The instants that some texts stand for. Each is null where its text is no time."""

    instants: pa.Array
    is_zoned: pa.Array
    """Which of them were written with their zone."""
    zone: str

    @property
    def days(self) -> pa.Array:
        """The day in `zone` that each falls on."""
        return pc.local_timestamp(self.instants.cast(pa.timestamp("us", self.zone))).cast(pa.date32())

    def find_early(self, earliest: datetime = EARLIEST_TIME) -> pa.Array:
        """Return which of them are too early to be true."""
        return pc.less(self.instants, earliest)

    def find_future(self) -> pa.Array:
        """Return which of them lie further ahead than a wrong clock explains."""
        return pc.greater(self.instants, find_latest_time())


@dataclass(frozen=True)
class Texts:
    """A column of text from a database or a log, which can be read as ids, times or amounts."""

    values: pa.Array

    @classmethod
    def of(cls, values: pa.Array) -> "Texts":
        """Return a column of any type as trimmed text, since drivers give any type for the same value."""
        kind = values.type
        if pa.types.is_binary(kind) or pa.types.is_floating(kind) or pa.types.is_nested(kind):
            values = pa.array(map(write_text, values.to_pylist()), pa.string())
        text = pc.utf8_trim_whitespace(pc.replace_substring(values.cast(pa.string()), "\0", ""))
        is_absent = pc.or_(pc.equal(text, ""), pc.starts_with(text, "0000-00-00"))
        return cls(pc.if_else(is_absent, pa.scalar(None, pa.string()), text))

    def read_ids(self) -> pa.Array:
        """Return one spelling of each id, whichever program has written it.

        42.0 is 42, a UUID has no case or braces, and a null marker is nobody. 007 is still not 7.
        """
        ids = self.values
        if not pc.match_substring_regex(ids, rf"{_NOBODY}|{_UUID}|\.0+$").true_count:
            return ids
        ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.0+$", r"\1")
        ids = pc.if_else(pc.match_substring_regex(ids, _UUID), pc.ascii_lower(pc.ascii_trim(ids, "{}")), ids)
        return pc.if_else(pc.match_substring_regex(ids, _NOBODY), pa.scalar(None, pa.string()), ids)

    def list_spellings(self) -> list[str]:
        """Return every spelling under which rows may have these ids. A null marker has none."""
        pairs = zip(self.values.to_pylist(), self.read_ids().to_pylist(), strict=True)
        return sorted({one for given, id in pairs if id for one in (given, id, *list_old_spellings(id))})

    def read_times(self, zone: str) -> Times:
        """Return the instants. A time that is written with no zone is in `zone`."""
        return Times(*read_times(self.values, zone), zone)

    def read_amounts(self, name: str, setting: str) -> pa.Array:
        """Return plain numbers as text, for amounts such as $1,234.50. Errors use the two names."""
        if not pc.match_substring_regex(self.values, r"[^\d.eE+-]").true_count:
            return self.values
        marks = choose_marks([{name: self.values}], Clues(",", custom="."), setting)
        return normalize_numbers(self.values, marks.get(name, "."))[0]


def find_latest_time() -> datetime:
    """Return the time after which a row is taken to lie in the future."""
    return datetime.now(UTC) + CLOCK_SKEW

"""What the landed events' ledger remembers of the logs and their files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from daylake.ingest import Tracked
from daylake.storage import dump_records, load_records, upgrade_log_notes


class Log(NamedTuple):
    first: str
    """A keyed hash of the first line of data."""
    first_length: int
    checksums: str
    """The name under which its lines' checksums are kept, from `offset` on."""
    lines: int
    terminated: bool
    records: int = 0
    """The lines that are neither header nor blank, of which `bad` were rejected."""
    bad: int = 0
    days: Sequence[str] = ()
    """The first and last day of its events."""
    offset: int = 0
    appended: Sequence[Sequence[Any]] = ()
    """For each time it grew: the first new line's index, and the name and offset of the new checksums."""
    span: Sequence[int] = ()
    """Its first and last time, in microseconds."""
    clocks: Sequence[str] = ()
    """Whether its times are `zoned`, `local`, or both."""
    shares: Sequence[str] = ()
    """The logs that had already given `repeats` of its lines."""
    repeats: int = 0
    file: str = ""
    """The name that it last had."""

    @property
    def whole_lines(self) -> int:
        return self.lines if self.terminated else self.lines - 1


class LogFile(NamedTuple):
    log: str
    position: Sequence[int] = ()
    """Where to go on reading once it has grown."""


@dataclass(frozen=True)
class LogNotes:
    logs: Mapping[str, Log]
    tracked: Mapping[str, Tracked]
    """The files in the source. Their rows are their lines of data."""
    files: Mapping[str, LogFile]
    """Those of them that have such lines."""
    rules: str | None
    """The settings of the last landing, in whose zone all the rows are."""

    def dump(self) -> dict[str, Any]:
        return {
            "format": 2,
            "logs": dump_records(self.logs),
            "tracked": dump_records(self.tracked),
            "files": dump_records(self.files),
            "rules": self.rules,
        }


def read_notes(notes: Mapping[str, Any]) -> LogNotes:
    notes = upgrade_log_notes(notes)
    return LogNotes(
        load_records(Log, notes["logs"]),
        load_records(Tracked, notes["tracked"]),
        load_records(LogFile, notes["files"]),
        notes["rules"],
    )

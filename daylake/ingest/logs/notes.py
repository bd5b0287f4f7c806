"""What the landed events' ledger remembers of the logs and their files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from daylake.ingest.tracker import Change, Tracked
from daylake.storage.migrations import upgrade_log_notes
from daylake.storage.records import dump_records, load_records


class Log(NamedTuple):
    """A sequence of lines, whichever files have held it."""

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
    forgotten: int = 0
    """How many of its first lines `daylake forget` has taken out. They are never read again."""

    @property
    def is_forgotten(self) -> bool:
        """Whether `daylake forget` has taken out all of its lines."""
        return 0 < self.lines == self.forgotten

    def empty(self, forgotten: int) -> "Log":
        """Return the log as it is when none of its lines has been counted."""
        return Log(*self[:5], offset=self.offset, appended=self.appended, file=self.file, forgotten=forgotten)

    @property
    def whole_lines(self) -> int:
        """The number of its lines, without a last one that has no line break."""
        return self.lines if self.terminated else self.lines - 1


class LogFile(NamedTuple):
    """A file in the source that has lines of data."""

    log: str
    position: Sequence[int] = ()
    """Where to go on reading once it has grown."""


@dataclass(frozen=True)
class LogNotes:
    """The logs, those that have gone included, and the files that hold them now."""

    logs: Mapping[str, Log]
    tracked: Mapping[str, Tracked]
    """The files in the source. Their rows are their lines of data."""
    files: Mapping[str, LogFile]
    """Those of them that have such lines."""
    rules: str | None
    """The settings of the last landing, in whose zone all the rows are."""

    def find_logs(self, file: str) -> set[str]:
        """Return the log that this file is, or else those that it was. Forgotten ones are left out."""
        present = {one.log for one in self.files.values()}
        former = {name for name, log in self.logs.items() if file in (log.file, name)} - present
        found = {self.files[file].log} if file in self.files else former
        return {name for name in found if not self.logs[name].is_forgotten}

    def omits(self, change: Change) -> bool:
        """Return whether the file is unchanged and has no log, as format 2 marked a forgotten one."""
        was = self.tracked.get(change.file.name)
        return bool(was and was.stamp == change.record.stamp and change.file.name not in self.files)

    def dump(self) -> dict[str, Any]:
        """Return the notes as the ledger stores them."""
        return {
            "format": 2,
            "logs": dump_records(self.logs),
            "tracked": dump_records(self.tracked),
            "files": dump_records(self.files),
            "rules": self.rules,
        }


def read_notes(notes: Mapping[str, Any]) -> LogNotes:
    """Read a ledger's notes, of any format."""
    notes = upgrade_log_notes(notes)
    return LogNotes(
        load_records(Log, notes["logs"]),
        load_records(Tracked, notes["tracked"]),
        load_records(LogFile, notes["files"]),
        notes["rules"],
    )
